"""The `rerun` command."""

from __future__ import annotations

import shlex
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Annotated, Literal

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.console import say, show
from accelbench_provider.cli.credentials import CommandLineCredentials
from accelbench_provider.cli.execution import INTERRUPTED, exit_code, print_judgements
from accelbench_provider.cli.following import catching_signals
from accelbench_provider.cli.request import configured_settings, open_location
from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.lifecycle.foreground import context_of
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.lifecycle.rerun import (
    AlreadyRestarted,
    left_to_measure,
    limits_of,
    rerun_group,
    restore_spending,
)
from accelbench_provider.protocol.layout import PLAN, GroupFiles, ReportFiles
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.pruned import require_bundles
from accelbench_provider.reporting.markdown import counted
from accelbench_provider.reporting.terminal import printable, tables
from accelbench_provider.results.repository import open_run, read_records, targets_of
from accelbench_provider.results.run_status import RunStatus, run_status
from accelbench_provider.results.selection import find_run, select_names
from accelbench_provider.results.sinks.receipts import deliveries
from accelbench_provider.spec.settings import Settings
from accelbench_provider.stores import Store


def rerun(
    location: options.Location,
    run: options.RunArgument,
    fleet: options.Fleets = None,
    targets: options.Targets = None,
    max_cost: Annotated[
        str | None,
        typer.Option(metavar="DOLLARS", help="A new `max_cost` for the whole run, or `none`."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what to measure.")] = False,
) -> None:
    """Measure again what a finished run failed or never ran, and nothing else.

    It uses the run's stored plan, so the commit, data and image are the same, whatever the fleet
    file now says. A `local` target runs on this machine, with the packages that are installed now.
    The new records join the same run and replace its failures, so history counts each benchmark
    once. What the run has already spent counts towards its `max_cost`.

    It needs no Airflow running, but does need the connections and permissions that `run` does.
    Ctrl-C or `cancel` tears it down. If it is killed, each machine's own deadline and the reaper
    still apply.

    It refuses a comparison, an emulated cloud run, and a run whose source or data was pruned. It
    does not repeat a failed `plan`, and leaves the report and the sinks to `report` and `send`.
    After `cancel`, wait for the run's `teardown` task in Airflow, which would stop a rerun too.
    Exits 0 if the targets have now passed.
    """
    given = Settings.parse({"max_cost": max_cost})
    store = open_location(location)
    key = find_run(store, run, fleet)
    before = run_status(store, *key, time.time())
    _require_finished(before, store.url)
    planned = [files for files in open_run(store, *key) if files.read(PLAN) is not None]
    named = {target.target: {target.target} for target in before.targets}
    named |= {files.target: targets_of(files) for files in planned}
    wanted = set(select_names(targets, set().union(*named.values()), "target"))
    chosen = [folder for folder, names in named.items() if names & wanted]
    groups = [files for files in planned if files.target in chosen]
    if any(files.plan().contest for files in groups):
        raise SpecError(
            f"run {before.run} is a comparison, whose sides must be measured together. "
            "Start a new one."
        )
    without_plan = set(chosen) - {files.target for files in groups}
    unplanned = [t for t in before.targets if t.target in without_plan and t.state != "skipped"]
    for target in unplanned:
        say(f"{target.target} has no plan to repeat, so start a new run for it: {target.detail}")
    if not groups:
        raise SpecError(f"run {before.run} has no plan to repeat. Nothing was changed.")

    work = {files.target: left_to_measure(files) for files in groups}
    contexts = [_prepare(files, given) for files in groups if work[files.target]]
    if not contexts:
        say(f"No experiment of run {before.run} failed or is missing, so nothing is rented.")
    if dry_run:
        for label, names in work.items():
            for name in dict.fromkeys(names):
                print(printable(f"would measure {label}: {name}"))
        return
    has_failed, is_cancelled = bool(unplanned), False
    if contexts:
        restore_spending(planned, time.time())
        say(f"Run {before.run}: measuring {counted(sum(map(len, work.values())), 'experiment')}")
        with catching_signals() as cancelled, ThreadPoolExecutor(len(contexts)) as pool:
            ends = list(pool.map(lambda each: _rerun(each, cancelled), contexts))
        by_end = [(end, each.scope.files) for end, each in zip(ends, contexts, strict=True)]
        if not (reran := [files for end, files in by_end if end != "taken"]):
            raise SpecError(f"run {before.run} was left to whatever started it first.")
        # What something else is measuring has no verdict yet.
        groups = [files for files in groups if ("taken", files) not in by_end]
        has_failed |= set(ends) != {"finished"}
        is_cancelled = any("cancelled" in Ledger(files).read().notes for files in reran)
        show(tables(read_records(reran, say)))
        _say_what_is_stale(store, *key)
    codes = {exit_code(judgement) for judgement in print_judgements(groups, bool(contexts))}
    if code := max(*codes, int(has_failed)):
        raise typer.Exit(INTERRUPTED if is_cancelled else code)


def _require_finished(status: RunStatus, location: str) -> None:
    if status.state == "imported":
        raise SpecError(f"run {status.run} was imported from a file, so it has no plan to repeat.")
    if status.state in ("running", "abandoned"):
        command = shlex.join(["accelbench", "cancel", location, status.run])
        remedy = (
            "Wait for it. If what drove it was killed," if status.state == "running" else "First"
        )
        raise SpecError(
            f"run {status.run} has not finished. {remedy} close it with `{command}`, "
            "which keeps what was measured."
        )


def _prepare(files: GroupFiles, given: Settings) -> ReconcilerContext:
    """Check all that can be checked for free, before any target rents a machine."""
    try:
        require_bundles(files)
        limits = limits_of(files, given, configured_settings())
        context = context_of(
            files, CommandLineCredentials(), lambda line: say(f"{files.target}:   {line}")
        )
    except SpecError as error:
        raise SpecError(f"cannot rerun {files.target}: {error}") from None
    return replace(context, limits=limits)


def _rerun(
    context: ReconcilerContext, cancelled: threading.Event
) -> Literal["finished", "failed", "taken"]:
    """Rerun and collect one target. Return how its round ended, or that something else has it."""
    from accelbench_provider.results.storage.compaction import compact

    try:
        problems = rerun_group(context, cancelled)
    except AlreadyRestarted as error:
        context.log(str(error))
        return "taken"
    except AccelbenchError as error:
        problems = [str(error)]
    try:
        compact(context.scope.files, context.log)
    except AccelbenchError as error:
        problems.append(str(error))
    for problem in problems:
        context.log(f"FAILED: {problem}")
    return "failed" if problems else "finished"


def _say_what_is_stale(store: Store, fleet: str, run: str) -> None:
    """Name the sinks and the report that had the run before it gained these records."""
    if sinks := [each.sink for each in deliveries(store, fleet, run) if not each.is_withheld]:
        command = f"accelbench send FLEET.yaml --run {run}"
        say(f"The new records have not gone to {', '.join(sinks)}. Send them with `{command}`.")
    if run in ReportFiles(store, fleet).runs():
        say("The stored report predates the new records. Clear the run's `report` tasks.")
