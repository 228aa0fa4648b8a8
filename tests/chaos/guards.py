"""Abandons each kind of resource in each phase, with each combination of guards switched on."""

import contextlib
from dataclasses import dataclass, replace
from unittest import mock

from accelbench_provider.emulator import Assumptions
from accelbench_provider.emulator.gke.pools import NodePool
from accelbench_provider.provisioners.gcp.gke import jobs as gke_jobs
from tests.chaos.machines import Behaviour
from tests.chaos.scenarios import ASSUMPTIONS, EC2, KINDS, SSH_HOST, TPU_POOL, Scenario, TargetSetup
from tests.chaos.simulation import Simulation

TEARDOWN, OWN_DEADLINE, REAPER = GUARDS = ("teardown", "own deadline", "reaper")
COLUMNS = {
    "All three": set(GUARDS),
    **{f"No {off}": set(GUARDS) - {off} for off in GUARDS},
    **{f"Only {on}": {on} for on in GUARDS},
}
# A Job on an existing TPU pool ends as it does on any other.
RESOURCES = (*KINDS, TPU_POOL, EC2, SSH_HOST)
# By the expiry, after it, or not within the simulation's 30 hours.
ON_TIME, LATE, NEVER = ANSWERS = ("on time", "late", "never")

# Airflow stops once it has asked for the machine. Teardown comes when the phase has been reached.
_ABANDONED_AT, _TEARDOWN_AFTER = 30, 400
_LONG, _SHORT = ((400, "ok"), (400, "ok")), ((30, "ok"),)
_DEFAULTS = {name: getattr(Assumptions(), name) for name in ASSUMPTIONS}
_BOTH_EXTREMES = (_DEFAULTS, {name: not value for name, value in _DEFAULTS.items()})


@dataclass(frozen=True)
class Row:
    kind: str
    phase: str
    # For each of COLUMNS: when billing stopped, and when the resource was deleted.
    billing: dict
    deletion: dict


def _target_setup(kind, capacity="on-demand"):
    return TargetSetup(kind, (capacity,), hosts=2 if kind == TPU_POOL else 1)


def phases(kind):
    """Return, for each phase, the changes to a scenario that keep a resource in it."""
    queue = {"TPU VM": "stuck_queue", "existing pool": "unschedulable"}.get(kind, "stockout")
    makes_pool = kind in ("new node pool", TPU_POOL)
    flexible = {"targets": (_target_setup(kind, "flex-start"),)} if makes_pool else {}
    found = {"queued": {"faults": ((queue, None),), **flexible}}
    if kind == SSH_HOST:
        found = {"queued": {"host_taken_for": 10**6}}
    elif kind == EC2:
        found = {"request failed": {"faults": (("late_stockout", None),)}}
    elif kind == "TPU VM" or makes_pool:
        found["request failed"] = {"faults": (("stockout", None),)}
    loss = ("rebooted", "reboots") if kind == SSH_HOST else ("preempted", "is preempted")
    return found | {
        "never boots": {"behaviours": (Behaviour("never boots"),)},
        "measuring": {},
        "hung": {"behaviours": (Behaviour("hangs", 60),)},
        loss[0]: {"behaviours": (Behaviour(loss[1], 120),)},
        "finished": {"work": _SHORT},
        "failed, held": {"behaviours": (Behaviour("fails", 10),), "hold": 1800},
    }


def measure(kind, phase, guards):
    """Return when billing stops and the resource goes, at worst, under opposite assumptions."""
    events = [("run is marked failed", 0), ("airflow restarts", _TEARDOWN_AFTER)]
    events = events if TEARDOWN in guards else [("airflow dies", 0)]
    scenario = Scenario(
        targets=(_target_setup(kind),),
        own_deadline=OWN_DEADLINE in guards,
        work=_LONG,
        events=tuple((_ABANDONED_AT, *event) for event in events),
        reaper_phase=0.9 if REAPER in guards else None,
    )
    scenario = replace(scenario, **phases(kind)[phase])
    answers = []
    for side in _BOTH_EXTREMES:
        # A stockout that fails the operation is released by `provision`, before any guard is due.
        assumptions = side | {
            "self_deletion": OWN_DEADLINE in guards,
            "stockout_fails_operation": False,
        }
        with contextlib.nullcontext() if OWN_DEADLINE in guards else _gke_never_ends():
            answers.append(_answers(Simulation(replace(scenario, assumptions=assumptions)).run()))
    return tuple(ANSWERS[max(each)] for each in zip(*answers, strict=True))


def _answers(simulation):
    audit = simulation.audit
    if simulation.error:
        raise simulation.error
    # Else the row would be of another phase than it says.
    assert all(simulation.has_fired(name) for name, _ in simulation.scenario.faults)
    assert all(
        simulation.seen[f"a machine {behaviour.kind}"]
        for behaviour in simulation.scenario.behaviours
    )
    (expiry,) = audit.expiries.values()
    is_billed = any(item.machines for item in audit.items)
    billing = 2 if is_billed else int(audit.last_billed > expiry)
    return billing, 2 if audit.items else int(audit.last_present > expiry)


@contextlib.contextmanager
def _gke_never_ends():
    def endless(*arguments, job_for=gke_jobs.job_for):
        job = job_for(*arguments)
        del job["spec"]["activeDeadlineSeconds"], job["spec"]["ttlSecondsAfterFinished"]
        return job

    with (
        mock.patch.object(gke_jobs, "job_for", endless),
        mock.patch.object(NodePool, "can_shrink", return_value=False),
    ):
        yield


CASES = [(kind, phase) for kind in RESOURCES for phase in phases(kind)]


def row(case):
    answers = {column: measure(*case, guards) for column, guards in COLUMNS.items()}
    billing, deletion = ({column: pair[n] for column, pair in answers.items()} for n in (0, 1))
    return Row(*case, billing, deletion)


def _with(guard):
    return [column for column, guards in COLUMNS.items() if guard in guards]


def _deadline_alone_deletes(row):
    if row.kind in ("TPU VM", "new node pool", TPU_POOL) or row.phase == "rebooted":
        return NEVER
    return ON_TIME if row.kind in (EC2, SSH_HOST) else LATE


# The sentences of docs/guards.md, each with its check of one row.
CONCLUSIONS = {
    "With teardown, billing stops and everything is deleted by the expiry.": lambda row: all(
        row.billing[column] == row.deletion[column] == ON_TIME for column in _with(TEARDOWN)
    ),
    "With the deadline, billing stops by the expiry.": lambda row: all(
        row.billing[column] == ON_TIME for column in _with(OWN_DEADLINE)
    ),
    "The deadline alone can leave a queued resource, an empty pool or a rebooted host's files, "
    "and removes Jobs late.": lambda row: (
        row.deletion["Only own deadline"] == _deadline_alone_deletes(row)
    ),
    "With the reaper, everything is deleted in the end.": lambda row: all(
        row.deletion[column] != NEVER for column in _with(REAPER)
    ),
    "The reaper alone stops billing late only for a machine that hangs or never boots.": (
        lambda row: (
            row.billing["Only reaper"]
            == (LATE if row.phase in ("hung", "never boots") else ON_TIME)
        )
    ),
}


def refuted(row):
    return [sentence for sentence, holds in CONCLUSIONS.items() if not holds(row)]


def table(rows):
    lines = [f"| Resource | Phase | {' | '.join(COLUMNS)} |", "|---" * (len(COLUMNS) + 2) + "|"]
    for each in rows:
        cells = (f"{each.billing[column]} / {each.deletion[column]}" for column in COLUMNS)
        lines.append(f"| {each.kind} | {each.phase} | {' | '.join(cells)} |")
    return "\n".join(lines)
