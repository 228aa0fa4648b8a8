"""Works out how a run ended, or that it has not, from the store alone. Writes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol.layout import CANCELLED, COMPACTED, PLAN, GroupFiles, run_folder
from accelbench_provider.protocol.ledger import Ledger, LedgerHistory
from accelbench_provider.results.repository import list_run_ids, open_run, run_time
from accelbench_provider.results.storage.exclusions import why_excluded
from accelbench_provider.results.storage.import_layout import is_imported
from accelbench_provider.results.storage.unplanned import UNPLANNED, expected_groups, unplanned_in
from accelbench_provider.stores import Store

State = Literal["running", "abandoned", "cancelled", "failed", "passed", "skipped", "imported"]
# A run takes the first of these that any of its targets has.
_PRECEDENCE: tuple[State, ...] = ("running", "abandoned", "cancelled", "failed", "passed")

# An unfinished target is abandoned this many seconds after its last machine expired. Teardown may
# go on for three hours.
ABANDONED_AFTER = 6 * 3600.0
# Seconds for which `collect` may still be at work after teardown has finished.
COLLECT_GRACE = 1800.0


@dataclass(frozen=True)
class TargetStatus:
    target: str
    state: State
    detail: str
    # US dollars at list price, for the machines that have been seen to be gone.
    cost: float = 0.0
    emulated: bool = False
    # Each names a file that could not be read.
    problems: tuple[str, ...] = ()
    # Whether its `plan` failed in a way that Airflow retries.
    may_retry: bool = False


@dataclass(frozen=True)
class RunStatus:
    """A run's outcome: that of its targets' `plan` and `verdict` tasks taken together."""

    fleet: str
    run: str
    # ISO 8601, in UTC. None if the folder's name is not a run's id.
    time: str | None
    state: State
    detail: str
    targets: tuple[TargetStatus, ...]
    cost: float
    emulated: bool
    # Why the run is excluded from history, if it is.
    excluded: str | None
    problems: tuple[str, ...]
    # Whether a target may still plan, and so rent. `state` does not cover such a target.
    may_plan: bool = False


def run_ids(store: Store, fleet: str) -> list[str]:
    """List a fleet's runs, oldest first, with those in which no target got a plan."""
    return sorted({*list_run_ids(store, fleet), *store.folders(f"{UNPLANNED}/{fleet}")})


def run_status(store: Store, fleet: str, run: str, now: float) -> RunStatus:
    """Return a run's outcome. A target whose files are damaged counts as failed."""
    targets = [] if is_imported(fleet, run) else _target_statuses(store, fleet, run, now)
    state, detail = _combined(targets)
    if is_imported(fleet, run):
        state, detail = "imported", ""
    elif not targets and not is_being_planned(store, fleet, run, now):
        state = "cancelled" if _is_cancelled(store, fleet, run) else "abandoned"
    yet_to_plan = max(expected_groups(store, fleet, run) - len(targets), 0)
    may_plan = yet_to_plan > 0 or any(target.may_retry for target in targets)
    if may_plan and _is_cancelled(store, fleet, run):
        state, may_plan = "cancelled" if state in ("passed", "skipped") else state, False
    elif yet_to_plan and targets:
        detail = f"{yet_to_plan} of {yet_to_plan + len(targets)} targets yet to plan; {detail}"
    started = run_time(run)
    return RunStatus(
        fleet=fleet,
        run=run,
        time=started.isoformat() if started else None,
        state=state,
        detail=detail,
        targets=tuple(targets),
        cost=sum(target.cost for target in targets),
        emulated=any(target.emulated for target in targets),
        excluded=why_excluded(store, fleet, run),
        problems=tuple(problem for target in targets for problem in target.problems),
        may_plan=may_plan,
    )


def is_being_planned(store: Store, fleet: str, run: str, now: float) -> bool:
    """Tell whether `plan` may still be at work on a run in which no target has a folder yet."""
    folder = run_folder(fleet, run)
    written = {info.name: info.modified for info in store.walk(folder)}
    is_recent = now < max(written.values(), default=0) + ABANDONED_AFTER
    return is_recent and f"{folder}/{CANCELLED}" not in written


def unfinished_state(
    files: GroupFiles, history: LedgerHistory, now: float
) -> Literal["running", "abandoned"] | None:
    """Return the state of a planned target that is not yet torn down and collected, or None."""
    is_closed = "closed" in history.notes
    if is_closed and COMPACTED in files.paths(""):
        return None
    written = max((info.modified for info in files.walk("ledger") or files.walk()), default=0)
    if is_closed:
        return "running" if now < written + COLLECT_GRACE else None
    expires = max((entry.attempt.expires for entry in history.this_round), default=written)
    return "running" if now < expires + ABANDONED_AFTER else "abandoned"


def _is_cancelled(store: Store, fleet: str, run: str) -> bool:
    return store.read(f"{run_folder(fleet, run)}/{CANCELLED}") is not None


def _target_statuses(store: Store, fleet: str, run: str, now: float) -> list[TargetStatus]:
    found = {
        target: TargetStatus(
            target,
            "skipped" if why.is_skipped else "failed",
            why.detail if why.is_skipped else f"plan failed: {why.detail}",
            may_retry=why.may_retry,
        )
        for target, why in unplanned_in(store, fleet, run).items()
    }
    for files in open_run(store, fleet, run):
        try:
            if planned := _planned_status(files, now):
                found[files.target] = planned
            else:
                found.setdefault(files.target, TargetStatus(files.target, "cancelled", "no plan"))
        except FormatError as error:
            found[files.target] = TargetStatus(
                files.target, "failed", str(error), problems=(str(error),)
            )
    return [found[target] for target in sorted(found)]


def _planned_status(files: GroupFiles, now: float) -> TargetStatus | None:
    """Return a target's status, or None if it was cancelled before it had a plan."""
    from accelbench_provider.results.judgement import judge

    history = Ledger(files).read()
    if not history.entries and "cancelled" in history.notes and files.read(PLAN) is None:
        return None
    emulated = files.plan().emulated
    cost = sum(entry.usage.cost for entry in history.entries if entry.usage)
    if unfinished := unfinished_state(files, history, now):
        detail = _activity(history) if unfinished == "running" else "its teardown never finished"
        return TargetStatus(files.target, unfinished, detail, cost, emulated)
    judgement = judge(files, final=True)
    if not judgement.problems:
        return TargetStatus(files.target, "passed", judgement.summary, cost, emulated)
    # A target that was only keeping a failed machine had failed before it was cancelled.
    if "cancelled" in history.notes and "holding" not in history.notes:
        return TargetStatus(files.target, "cancelled", judgement.summary, cost, emulated)
    cause = judgement.problems[0].partition("\n")[0]
    detail = cause if cause == judgement.summary else f"{judgement.summary}; {cause}"
    problems = judgement.run_problems if judgement.has_bad_data and not files.plan().contest else ()
    return TargetStatus(files.target, "failed", detail, cost, emulated, problems)


def _activity(history: LedgerHistory) -> str:
    if "closed" in history.notes:
        return "collecting"
    if {"closing", "cancelled"} & history.notes:
        return "tearing down"
    if "holding" in history.notes:
        return "holding a failed machine"
    live = [entry for entry in history.this_round if entry.ending is None]
    return f"attempt {live[-1].attempt.number} is under way" if live else "no machine at present"


def _combined(targets: Sequence[TargetStatus]) -> tuple[State, str]:
    """Return a run's state, and the detail of the first target that accounts for it."""
    if not targets:
        return "running", "no target has a plan"
    states = {target.state for target in targets}
    state: State = next((state for state in _PRECEDENCE if state in states), "skipped")
    first, *others = (target for target in targets if target.state == state)
    if state == "passed" and others:
        return state, f"on {len(others) + 1} targets"
    more = f" (and {len(others)} more)" if others else ""
    return state, f"{first.target}{more}: {first.detail}"
