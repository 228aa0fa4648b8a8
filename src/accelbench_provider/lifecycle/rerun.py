"""Measures again what a finished group failed or never ran, as a new round of the same run."""

from __future__ import annotations

import contextlib
import threading
import uuid
from collections.abc import Sequence
from dataclasses import replace

from accelbench_provider.errors import SpecError, StoreError
from accelbench_provider.lifecycle.budget import FleetLimits
from accelbench_provider.lifecycle.foreground import tear_down
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.lifecycle.reservations import GroupSpending, Reservations
from accelbench_provider.lifecycle.run_reconciler import RunReconciler
from accelbench_provider.lifecycle.steps import GiveUp, Wait, WatchState
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import LIMITS, GroupFiles, finished_keys
from accelbench_provider.protocol.ledger import Ledger, round_path
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import parse_target


class AlreadyRestarted(SpecError):
    """Another `rerun`, or a cleared task, opened the group's next round first."""


def left_to_measure(files: GroupFiles) -> list[str]:
    """Name the experiments that a new round would run, once for each process."""
    plan = files.plan()
    finished = finished_keys(files.outcomes(), Ledger(files).read().round + 1)
    names = [e.name for e in plan.experiments() if e.key not in finished]
    return names if plan.is_resolved else [*names, "the benchmarks that were never listed"]


def limits_of(files: GroupFiles, given: Settings, fallback: Settings) -> FleetLimits:
    """Return the limits under which a group last ran, with the `max_cost` of `given` if it has one.

    Raises `SpecError` if a machine costs money, and its limit is neither stored nor given.
    """
    stored = files.get(LIMITS, FleetLimits)
    if given.max_cost is not None:
        machines = (stored or FleetLimits.of(fallback)).max_machines
        return replace(FleetLimits.of(given), max_machines=machines)
    if stored is None and parse_target(files.plan().target_spec).hourly_price:
        raise SpecError("the run did not store its max_cost. Give it with --max-cost.")
    return stored or FleetLimits.of(fallback)


def restore_spending(groups: Sequence[GroupFiles], now: float) -> None:
    """Count what a run has spent against its `max_cost`, even if its reservations are forgotten."""
    accounts = []
    for files in groups:
        plan, entries = files.plan(), Ledger(files).read().entries
        seconds = sum(entry.usage.billed for entry in entries if entry.usage)
        spent = parse_target(plan.target_spec).hourly_price * seconds / 3600
        accounts.append(GroupSpending(files.run, files.target, plan.cost_share, spent, closed=True))
    Reservations(groups[0], lambda: now).restore(accounts)


def rerun_group(context: ReconcilerContext, cancelled: threading.Event) -> list[str]:
    """Open a closed group's next round, run it and tear it down. Return what went wrong.

    Setting `cancelled` stops the measuring, but not the teardown. Raises `AlreadyRestarted`.
    """
    files, now = context.scope.files, context.clock()
    plan, history = files.plan(), Ledger(files).read()
    watch = WatchState(now, round=history.round + 1)
    # The detail is unique, so that of two commands only one opens the round.
    opened = Marker(now, f"rerun {uuid.uuid4().hex}")
    if "closed" not in history.notes or not files.put(round_path(watch.round, "opened"), opened):
        raise AlreadyRestarted("another `rerun` or a cleared task is measuring it. Wait for that.")
    try:
        files.replace(LIMITS, codec.encode(context.limits))
        reason = _measure(context, plan, watch, cancelled)
    finally:
        left = tear_down(TeardownReconciler(context), should_stop=lambda: False)
    return [problem for problem in (reason, left) if problem]


def _measure(
    context: ReconcilerContext, plan: Plan, watch: WatchState, cancelled: threading.Event
) -> str | None:
    reconciler, logged = RunReconciler(context, plan, "finished", watch), ""
    while not cancelled.is_set():
        pause = reconciler.advance()
        if not isinstance(pause, Wait):
            return pause.reason if isinstance(pause, GiveUp) else None
        if pause.reason not in (logged, "measuring"):
            context.log(f"Waiting: {(logged := pause.reason)}")
        cancelled.wait(
            max(min(context.provisioner.poll_interval, pause.until - context.clock()), 0)
        )
    # Teardown works without the store, and must not be kept waiting for it.
    with contextlib.suppress(StoreError):
        reconciler.ledger.note_round(watch.round, "cancelled", context.clock())
    return None
