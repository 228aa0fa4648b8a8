"""What a seed stands for: a fleet, a reading of the clouds, and all that goes wrong."""

import dataclasses
import random
from dataclasses import dataclass, field

from accelbench_provider.emulator import Readings
from accelbench_provider.runner.__main__ import FIRST_READ_TIMEOUT
from tests.chaos.machines import Fate

KINDS = ("TPU VM", "new node pool", "existing pool", "Autopilot")
TPU_POOL, EXISTING_TPU_POOL, EC2, SSH_HOST = OTHER_KINDS = (
    *("TPU node pool", "existing TPU pool", "EC2 instance", "SSH host"),
)
# The seeds from here on draw the other kinds.
OTHER_SEEDS = 1_000_000
READINGS = tuple(reading.name for reading in dataclasses.fields(Readings))

_DISTURBANCES = ("unavailable", "rate_limit", "lost_reply", "timeout", "late arrival")
_DISTURBANCES += ("garbled_reply", "stall")
_DEATHS = ("crash before", "crash after", "freeze before", "freeze after")
_SHORTAGES = ("stockout", "quota", "stuck_queue")
_LASTING = (*_SHORTAGES, "zero_quota", "unpullable_image", "unschedulable", "no_guest_attributes")
_LASTING += ("zone_refusal",)
_BLOWS = ("airflow dies", "airflow restarts", "task is cleared", "run is marked failed")
STOPS = ("run is marked failed", "command is interrupted")
STORE_TROUBLES = ("unreachable", "full", "read-only")


@dataclass(frozen=True)
class Rental:
    """One target of the fleet."""

    kind: str
    capacity: tuple = ("on-demand",)
    zones: int = 1
    shards: int = 1
    # Of a TPU slice.
    hosts: int = 1


@dataclass(frozen=True)
class Scenario:
    rentals: tuple
    # The seconds that each experiment takes, and `ok`, `failed`, or `kills` for its machine.
    work: tuple = ((90, "ok"), (90, "ok"))
    readings: dict = field(default_factory=dict)
    hold: int = 0
    # max_cost: 0 is the least that `plan` accepts, and 1 pays for each shard's longest attempt.
    budget: float | None = None
    # With no budget: whether the fleet has the default one, or `max_cost: none`.
    has_default_cost: bool = False
    max_machines: int | None = None
    deferrable: bool = True
    # Each is a name in the emulator's `Faults`, and how often it strikes: None for ever.
    faults: tuple = ()
    fates: tuple = ()
    # By (counter, number), as the switchboard takes them.
    mishaps: dict = field(default_factory=dict)
    # Each is a start, a length, and the roles that cannot reach the store.
    outages: tuple = ()
    # One of STORE_TROUBLES. A store that is full or read-only can still be read.
    store_trouble: str = "unreachable"
    # A start, a length, and `zone` or a service: what gives no answer all that while.
    blackout: tuple = ()
    # Each is a time, one of _BLOWS, and for a restart how long Airflow stays down.
    blows: tuple = ()
    has_neighbours: bool = False
    # For how long EC2 lists no new instance, and for how long another run has the SSH host.
    listing_lag: int = 40
    host_taken_for: int = 0
    # Whether an instance and a host's keeper end their own runs. Google's is in `readings`.
    own_end: bool = True
    # How far through its period the reaper is at the start. None switches it off.
    reaper_phase: float | None = 0.5
    # If not, the targets have been removed from their fleet, and the store must lead it to them.
    reaper_knows_targets: bool = False
    # Whether all that goes wrong is bounded and recoverable, so that the run must be green.
    must_succeed: bool = False


def draw(seed):
    dice = random.Random(seed)
    gentle = dice.random() < 0.5
    kinds = _kinds(dice) if seed < OTHER_SEEDS else _other_kinds(dice)
    rentals = tuple(_rental(dice, kind) for kind in kinds)
    machines = sum(rental.shards for rental in rentals)
    statuses = ["ok"] if gentle else ["ok"] * 14 + ["failed", "failed", "kills"]
    count = dice.randint(2, 4) + max(rental.shards for rental in rentals) // 3
    scenario = Scenario(
        rentals=rentals,
        work=tuple((dice.randint(30, 150), dice.choice(statuses)) for _ in range(count)),
        # From dice of their own, so that a new reading changes no seed's story.
        readings={name: random.Random(f"{seed}/{name}").random() < 0.5 for name in READINGS},
        hold=dice.choice((0, 0, 0, 600, 1800)),
        budget=dice.choice((None, 1.0, 3.0) if gentle else (None, 0.0, 0.0, 0.2, 1.0)),
        max_machines=dice.choice((None, dice.randint(1, machines))),
        deferrable=dice.random() < 0.8,
        faults=_faults(dice, gentle),
        fates=_fates(dice, gentle),
        mishaps=_mishaps(dice, gentle),
        outages=_outages(dice, gentle),
        blows=_blows(dice, gentle),
        has_neighbours=dice.random() < 0.3,
        # Mostly early, while there is a run for it to race.
        reaper_phase=dice.random() ** 2,
        reaper_knows_targets=dice.random() < 0.5,
        blackout=_blackout(dice, gentle),
        has_default_cost=seed % 3 > 0,
    )
    if not gentle and dice.random() < 0.25:
        scenario = _stopped_without_a_store(dice, scenario)
    if seed >= OTHER_SEEDS:
        scenario = _with_their_troubles(dice, gentle, scenario)
    # Together, these two can outlast a starting runner's patience with the store.
    is_cut_off = any(fate.kind == "is cut off" for fate in scenario.fates)
    is_out = any("machine" in roles for *_, roles in scenario.outages)
    return dataclasses.replace(scenario, must_succeed=gentle and not (is_cut_off and is_out))


def _stopped_without_a_store(dice, scenario):
    """Someone stops the run, and the store fails for hours from about then."""
    time = dice.randint(30, 500)
    outage = (max(time + dice.randint(-200, 20), 1), 6000, ("task", "reaper"))
    return dataclasses.replace(
        scenario,
        # Long enough that a machine which nobody stops is still there to be caught.
        work=tuple((280, status) for _, status in scenario.work),
        blows=((time, dice.choice(STOPS), 0),),
        outages=(outage,),
        store_trouble=dice.choice(STORE_TROUBLES),
        blackout=(),
    )


def _kinds(dice):
    kind = dice.choice((KINDS[0], KINDS[0], KINDS[1], KINDS[1], KINDS[2], KINDS[3]))
    return [kind] if dice.random() < 0.85 else [kind, dice.choice(KINDS)]


def _other_kinds(dice):
    """A second target writes to the same kind of bucket. Two SSH targets share one host."""
    kind = dice.choice((TPU_POOL, TPU_POOL, EXISTING_TPU_POOL, EC2, EC2, EC2, SSH_HOST, SSH_HOST))
    seconds = {EC2: (EC2, SSH_HOST), SSH_HOST: (SSH_HOST, SSH_HOST, EC2, KINDS[0])}
    second = dice.choice(seconds.get(kind, (*KINDS[:2], TPU_POOL)))
    return [kind] if dice.random() < 0.8 else [kind, second]


def _with_their_troubles(dice, gentle, scenario):
    kind, faults, fates = scenario.rentals[0].kind, scenario.faults, scenario.fates
    blackout = scenario.blackout
    if blackout and kind in (EC2, SSH_HOST):
        blackout = (*blackout[:2], "ec2" if kind == EC2 else "ssh")
    # Two kinds of shortage together can outlast the queue's limit.
    is_short = any(name in _SHORTAGES for name, _ in faults)
    if kind == EC2 and dice.random() < 0.2 and not (gentle and is_short):
        faults += (("late_stockout", dice.randint(1, 2)),)
    # What preempts a spot instance is a failure of any other's hardware, and counts as a death.
    is_death = any(r.kind == EC2 and r.capacity != ("spot",) for r in scenario.rentals)
    if kind == SSH_HOST or (gentle and is_death):
        fates = tuple(fate for fate in fates if fate.kind != "is preempted")
    return dataclasses.replace(
        scenario,
        faults=faults,
        fates=fates,
        blackout=blackout,
        listing_lag=dice.choice((0, 5, 40, 300)),
        host_taken_for=dice.choice((0, 0, 200, 600 if gentle else 5000)),
    )


def _rental(dice, kind):
    if kind == SSH_HOST:
        return Rental(kind)
    capacities = [("on-demand",), ("spot",), ("spot", "on-demand")]
    own = {KINDS[0]: "preemptible", KINDS[1]: "flex-start", TPU_POOL: "flex-start"}
    capacities += [(own[kind],)] if kind in own else []
    is_existing = kind.startswith("existing")
    several_hosts = {"TPU VM": 0.15, TPU_POOL: 0.5, EXISTING_TPU_POOL: 0.5}.get(kind)
    return Rental(
        kind,
        capacity=("on-demand",) if is_existing else dice.choice(capacities),
        zones=1 if is_existing else dice.randint(1, 2),
        shards=dice.choice((1, 1, 1, 1, 2, 3)),
        hosts=2 if several_hosts and dice.random() < several_hosts else 1,
    )


def _faults(dice, gentle):
    faults = []
    if dice.random() < 0.3:
        # A queue that is stuck in the only place there is can only be waited out.
        faults.append((dice.choice(_SHORTAGES[:2] if gentle else _SHORTAGES), dice.randint(1, 2)))
    for name in ("busy_cluster", "unavailable", "lost_reply", "unreachable_zone", "quota_conflict"):
        if dice.random() < 0.08:
            faults.append((name, dice.randint(1, 2)))
    if dice.random() < 0.15:
        faults.append(("slow_delete", 1 if gentle else dice.randint(1, 3)))
    if not gentle and dice.random() < 0.15:
        faults.append((dice.choice(_LASTING), None))
    return tuple(faults)


def _fates(dice, gentle):
    # Two deaths that are not preemptions rightly get an experiment recorded as failed.
    deaths = ["reboots", "hangs", "is cut off"]
    kinds = ["is healthy", "is preempted", "is preempted"]
    kinds += [dice.choice(deaths)] if gentle else [*deaths, "fails", "never boots"]
    count = dice.choice((0, 1, 1, 2, 3))
    chosen = dice.sample(kinds, count) if gentle else dice.choices(kinds, k=count)
    return tuple(Fate(kind, dice.randint(1, 240), dice.choice((100, 900))) for kind in chosen)


def _mishaps(dice, gentle):
    mishaps = {}
    kinds = _DISTURBANCES + _DEATHS + (() if gentle else ("permission_denied", "unknown_error"))
    for _ in range(dice.randint(0, 3 if gentle else 6)):
        counter, most = dice.choice([("task changes", 14)] * 2 + [("task calls", 160)])
        kind = dice.choice(kinds)
        seconds = dice.randint(5, 90) if kind == "late arrival" else dice.randint(20, 900)
        mishaps[counter, dice.randint(1, most)] = kind, seconds
    if dice.random() < 0.3:
        counter, most = dice.choice([("reaper changes", 2), ("reaper calls", 20)])
        kind = dice.choice(_DISTURBANCES + _DEATHS)
        seconds = dice.randint(30, 90 if kind == "late arrival" else 600)
        mishaps[counter, dice.randint(1, most)] = kind, seconds
    return mishaps


def _outages(dice, gentle):
    if dice.random() >= 0.2:
        return ()
    roles = dice.choice((("task", "reaper"), ("machine",), ("task", "reaper", "machine")))
    # A runner that is starting gives up on a store that it cannot read at all.
    outlasted = min(int(FIRST_READ_TIMEOUT), 420) if "machine" in roles else 1500
    return ((dice.randint(0, 600), dice.randint(30, outlasted if gentle else 3000), roles),)


def _blackout(dice, gentle):
    if dice.random() >= 0.08:
        return ()
    length = dice.randint(30, 200) if gentle else dice.choice((600, 8000))
    return dice.randint(0, 400), length, dice.choice(("kubernetes", "zone"))


def _blows(dice, gentle):
    kinds = _BLOWS[1:3] if gentle else (*_BLOWS, _BLOWS[0])
    count = dice.choice((0, 0, 1) if gentle else (0, 1, 1, 2))
    times = sorted(dice.randint(1, 800) for _ in range(count))
    longest = 400 if gentle else 9000
    return tuple((time, dice.choice(kinds), dice.randint(30, longest)) for time in times)
