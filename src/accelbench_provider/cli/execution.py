"""Runs a fleet once: checks it, starts an embedded Airflow, follows it, and prints the results."""

from __future__ import annotations

import contextlib
import importlib
import shutil
import tempfile
import time
from collections.abc import Sequence
from datetime import datetime, timezone
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from accelbench_provider.cli import checks
from accelbench_provider.cli.compare import UNDECIDED
from accelbench_provider.cli.console import say, show
from accelbench_provider.cli.credentials import store_at
from accelbench_provider.cli.embedded import home
from accelbench_provider.cli.emulation import (
    NO_CAPACITY_TIMEOUT,
    FaultName,
    emulated,
    emulating,
    fault_injector,
)
from accelbench_provider.cli.following import catching_signals, follow
from accelbench_provider.cli.recovery import recover
from accelbench_provider.cli.reporting import end_with_report
from accelbench_provider.cli.request import FleetRequest
from accelbench_provider.errors import SpecError, StoreError
from accelbench_provider.protocol.comparison import VERDICT_JSON, VERDICT_MARKDOWN
from accelbench_provider.protocol.layout import CANCELLED, PLAN, GroupFiles
from accelbench_provider.reporting.terminal import tables
from accelbench_provider.reporting.usage import usage_table
from accelbench_provider.results.repository import read_records
from accelbench_provider.results.storage.unplanned import Unplanned, note_unplanned
from accelbench_provider.results.usage import attempts_of
from accelbench_provider.spec.planning import Run
from accelbench_provider.spec.verdicts import RegressionOptions
from accelbench_provider.spec.workloads import ModelWorkload
from accelbench_provider.stores import Store

if TYPE_CHECKING:
    from accelbench_provider.results.judgement import Judgement

INTERRUPTED = 130


def execute(
    request: FleetRequest,
    results: str | None,
    emulate: bool,
    faults: Sequence[FaultName] = (),
    *,
    as_json: bool = False,
) -> None:
    """Do the work of `run` or `bisect`. Raises `typer.Exit` unless everything passed."""
    _check_options(request, emulate, faults)
    fleet, emulated_folder = request.fleet, None
    if emulate:
        request, emulated_folder = emulated(request, is_named=bool(results))
    settings, path, comparison = request.settings, Path(fleet.document.source), fleet.comparison
    if not settings.results:
        raise SpecError(f"{path}: results is not set. Pass --results DIR, or add `results:`.")
    store = store_at(str(emulated_folder or settings.results), settings)
    now = datetime.now(timezone.utc)
    run = Run(fleet.name, settings.installation_id, now, home.run_id(now))
    request = checks.with_absolute_sides(request) if comparison else request
    groups = checks.check_targets(request, run, store, emulate)
    is_fleets_location = not (results or emulate)
    is_in_file = is_fleets_location and fleet.settings.results
    with fleet.locating_errors("results") if is_in_file else contextlib.nullcontext():
        try:
            store.check_writable()
        except StoreError as error:
            raise SpecError(f"{error} Fix that, or choose another results location.") from None
    (checks.check_sides if comparison else checks.fetch_inputs)(request, run, groups, emulate)

    for label, selection in request.selections.items():
        if selection.skipped:
            files = GroupFiles(store, run.fleet, run.id, label)
            note_unplanned(files, Unplanned(True, selection.skipped))

    run_request = home.RunRequest(
        fleet=str(path.absolute()),
        settings=settings.model_dump(mode="json", exclude_none=True),
        form=request.form,
        time=now.isoformat(),
        targets=tuple(files.target for files in groups),
        working_folder=str(Path.cwd()),
        emulated=emulate,
        max_queue_seconds=NO_CAPACITY_TIMEOUT if FaultName.no_capacity in faults else None,
        is_bisecting=bool(comparison and comparison.kind == "bisection"),
    )
    leftovers: list[str] = []
    cloud: contextlib.AbstractContextManager[dict[str, str]] = contextlib.nullcontext({})
    if emulated_folder:
        inject = fault_injector(faults, run, groups) if faults else None
        cloud = emulating(request, emulated_folder, leftovers, inject)
    folder = Path(tempfile.mkdtemp(prefix="accelbench-airflow-"))
    say(f"Run {run.id}: starting an embedded Airflow")
    with catching_signals() as cancelled, cloud as variables:
        with home.start(folder, run_request, fleet.document.data, variables) as airflow:
            # What reads the records is imported now, while there is nothing to do but wait.
            importlib.import_module("accelbench_provider.results.judgement")
            try:
                passed, store_error = follow(airflow, groups, cancelled), None
            except StoreError as error:
                passed, store_error = False, error
        # `accelbench cancel` stops a run through the store.
        with contextlib.suppress(StoreError):
            if not (store_error or cancelled.is_set()) and groups[0].read_shared(CANCELLED):
                cancelled.set()
        if store_error := recover(groups, request, variables, store_error):
            say(
                f"{store_error}\nWhat had been stored is kept. The next run, or `accelbench reap`, "
                "will record the end of these machines."
            )
        elif comparison:
            for files in groups:
                if verdict := files.read(VERDICT_JSON if as_json else VERDICT_MARKDOWN):
                    print(verdict.decode())
        else:
            show(tables(read_records(groups, say)))
        judgements = [] if store_error else print_judgements(groups, not as_json)
    codes = {exit_code(judgement) for judgement in judgements} - {0}
    is_explained = bool(store_error or codes)
    # A target with no plan has no judgement, and counts as failed whatever the others found.
    if leftovers or (not passed and (not codes or len(judgements) < len(groups))):
        codes.add(1)
    # Airflow's logs are kept only for a failure that nothing above has explained.
    if is_explained or passed or cancelled.is_set():
        shutil.rmtree(folder, ignore_errors=True)
    else:
        logs = f"The embedded Airflow's logs are in {folder / home.LOGS}"
        say("\n".join([*home.crashes(folder), logs]))
    if store_error and not cancelled.is_set():
        raise typer.Exit(2)
    if emulate:
        (say if as_json else print)("\n".join([*leftovers, f"resources left: {len(leftovers)}"]))
    elif fleet.regressions and not (cancelled.is_set() or request.form.get("smoke")):
        codes.add(_check_history(store, run, fleet.regressions))
    if fleet.report and not cancelled.is_set():
        is_reported = end_with_report(request, run, store, may_publish=is_fleets_location)
        codes.add(0 if is_reported else 2)
    # Unreadable data comes first, because it makes every other answer incomplete.
    for code in (2, 1, UNDECIDED):
        if code in codes:
            raise typer.Exit(INTERRUPTED if cancelled.is_set() else code)


def _check_options(request: FleetRequest, emulate: bool, faults: Sequence[FaultName]) -> None:
    """Raise `SpecError` if the options conflict, or need a package that is not installed."""
    fleet, selections = request.fleet, request.selections.values()
    if faults and not emulate:
        raise SpecError("--fault makes the emulated cloud misbehave. Add --emulate.")
    if faults and not any(s.target.is_remote for s in selections if not s.skipped):
        raise SpecError("--fault affects only cloud targets, and this run has none. Leave it out.")
    sinks = fleet.report.sinks if fleet.report else ()
    if any(sink.positional == "wandb" for sink in sinks) and not (emulate or find_spec("wandb")):
        remedy = "Run `pip install 'accelbench[wandb]'`."
        raise SpecError(f"{fleet.document.source}: its sink needs wandb. {remedy}")
    has_models = any(isinstance(w, ModelWorkload) for s in selections for w in s.workloads)
    if emulate and has_models and not find_spec("torch"):
        raise SpecError("--emulate runs the workload here. Install accelbench's `torch` extra.")


def exit_code(judgement: Judgement) -> int:
    if judgement.has_bad_data:
        return 2
    if judgement.is_undecided:
        return UNDECIDED
    return 1 if judgement.problems else 0


def _check_history(store: Store, run: Run, options: RegressionOptions) -> int:
    """Do what the DAG's `regressions` task does, and return the exit code for it."""
    from accelbench_provider.reporting.changes import describe_check
    from accelbench_provider.results.history.regressions import check_regressions

    night = check_regressions(store, run, options, time.time(), say)
    print(describe_check(night), end="")
    return 2 if night.lost else int(night.has_failed)


def print_judgements(groups: list[GroupFiles], with_usage: bool) -> list[Judgement]:
    """Print and return the judgement of each target that has a plan."""
    from accelbench_provider.results.judgement import judge

    judgements = []
    for files in groups:
        if files.read(PLAN) is None:
            continue
        judgement = judge(files, final=True)
        say(f"{files.target}: {'FAILED' if judgement.problems else 'passed'}: {judgement.summary}")
        for line in (*judgement.problems, *judgement.notes):
            say(f"  {line}")
        judgements.append(judgement)
    attempts = attempts_of(groups, say)
    if with_usage and any(attempt.capacity != "local" for attempt in attempts):
        show(usage_table(attempts))
    if any(files.read(PLAN) for files in groups):
        say(f"Results: accelbench results {groups[0].store.url} --run {groups[0].run}")
    return judgements
