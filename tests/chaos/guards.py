"""The table of guards: each resource, abandoned in each phase, with some guards switched off."""

import contextlib
from dataclasses import replace
from unittest import mock

from accelbench_provider.emulator import Readings
from accelbench_provider.emulator.gke.pools import Pool
from accelbench_provider.provisioners.gcp import gke_jobs
from tests.chaos.machines import Fate
from tests.chaos.scenarios import EC2, KINDS, READINGS, SSH_HOST, TPU_POOL, Rental, Scenario
from tests.chaos.simulation import Simulation

TEARDOWN, OWN_END, REAPER = GUARDS = ("teardown", "own end", "reaper")
COLUMNS = {
    "All three": set(GUARDS),
    **{f"No {off}": set(GUARDS) - {off} for off in GUARDS},
    **{f"Only {on}": {on} for on in GUARDS},
}
# A Job on an existing TPU pool ends as it does on any other.
RESOURCES = (*KINDS, TPU_POOL, EC2, SSH_HOST)
ANSWERS = ("yes", "late", "**no**")

# Airflow stops once it has asked for the machine. Teardown comes when the phase has been reached.
_ABANDONED_AT, _TEARDOWN_AFTER = 30, 400
_LONG, _SHORT = ((400, "ok"), (400, "ok")), ((30, "ok"),)
_USUAL = {name: getattr(Readings(), name) for name in READINGS}
_SIDES = (_USUAL, {name: not value for name, value in _USUAL.items()})


def _rental(kind, capacity="on-demand"):
    return Rental(kind, (capacity,), hosts=2 if kind == TPU_POOL else 1)


def phases(kind):
    """What keeps a resource in each phase, as changes to a scenario."""
    queue = {"TPU VM": "stuck_queue", "existing pool": "unschedulable"}.get(kind, "stockout")
    makes_pool = kind in ("new node pool", TPU_POOL)
    flexible = {"rentals": (_rental(kind, "flex-start"),)} if makes_pool else {}
    found = {"queued": {"faults": ((queue, None),), **flexible}}
    if kind == SSH_HOST:
        found = {"queued": {"host_taken_for": 10**6}}
    elif kind == EC2:
        found = {"request failed": {"faults": (("late_stockout", None),)}}
    elif kind == "TPU VM" or makes_pool:
        found["request failed"] = {"faults": (("stockout", None),)}
    loss = ("rebooted", "reboots") if kind == SSH_HOST else ("preempted", "is preempted")
    return found | {
        "never boots": {"fates": (Fate("never boots"),)},
        "measuring": {},
        "hung": {"fates": (Fate("hangs", 60),)},
        loss[0]: {"fates": (Fate(loss[1], 120),)},
        "finished": {"work": _SHORT},
        "failed, held": {"fates": (Fate("fails", 10),), "hold": 1800},
    }


def measure(kind, phase, guards):
    """Whether billing stops and whether the resource goes: each the worse of two readings."""
    blows = [("run is marked failed", 0), ("airflow restarts", _TEARDOWN_AFTER)]
    blows = blows if TEARDOWN in guards else [("airflow dies", 0)]
    scenario = Scenario(
        rentals=(_rental(kind),),
        own_end=OWN_END in guards,
        work=_LONG,
        blows=tuple((_ABANDONED_AT, *blow) for blow in blows),
        reaper_phase=0.9 if REAPER in guards else None,
    )
    scenario = replace(scenario, **phases(kind)[phase])
    answers = []
    for side in _SIDES:
        # A stockout that fails the operation is released by `provision`, before any guard is due.
        readings = side | {"self_deletion": OWN_END in guards, "stockout_fails_operation": False}
        with contextlib.nullcontext() if OWN_END in guards else _gke_never_ends():
            answers.append(_answers(Simulation(replace(scenario, readings=readings)).run()))
    return tuple(
        ANSWERS[max(each)] + "†" * (min(each) != max(each)) for each in zip(*answers, strict=True)
    )


def _answers(simulation):
    audit = simulation.audit
    if simulation.error:
        raise simulation.error
    # Else the row would be of another phase than it says.
    assert all(simulation.has_struck(name) for name, _ in simulation.scenario.faults)
    assert all(simulation.seen[f"a machine {fate.kind}"] for fate in simulation.scenario.fates)
    (expiry,) = audit.expiries.values()
    is_billed = any(thing.machines for thing in audit.things)
    billing = 2 if is_billed else int(audit.last_billed > expiry)
    return billing, 2 if audit.things else int(audit.last_present > expiry)


@contextlib.contextmanager
def _gke_never_ends():
    def endless(*arguments, job_for=gke_jobs.job_for):
        job = job_for(*arguments)
        del job["spec"]["activeDeadlineSeconds"], job["spec"]["ttlSecondsAfterFinished"]
        return job

    with (
        mock.patch.object(gke_jobs, "job_for", endless),
        mock.patch.object(Pool, "can_shrink", return_value=False),
    ):
        yield


def rows(kind):
    lines = []
    for phase in phases(kind):
        cells = (" / ".join(measure(kind, phase, guards)) for guards in COLUMNS.values())
        lines.append(f"| {kind} | {phase} | {' | '.join(cells)} |")
    return lines


def table(each=map):
    head = [f"| Resource | Phase | {' | '.join(COLUMNS)} |", "|---" * (len(COLUMNS) + 2) + "|"]
    return "\n".join(head + [line for lines in each(rows, RESOURCES) for line in lines])
