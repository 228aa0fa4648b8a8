"""`run`: check everything, start the embedded Airflow, follow it, and print what it measured."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import time
from collections.abc import Sequence
from datetime import datetime, timezone
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accelbench_provider.cli import request as options
from accelbench_provider.cli.comparison import check_sides, print_verdicts, with_ends
from accelbench_provider.cli.console import Commands, say, show
from accelbench_provider.cli.credentials import CommandLineCredentials, check_connection, store_at
from accelbench_provider.cli.embedded import home
from accelbench_provider.cli.emulation import (
    NO_CAPACITY_TIMEOUT,
    Fault,
    affliction,
    emulated,
    emulating,
)
from accelbench_provider.cli.following import catching_signals, follow
from accelbench_provider.cli.inputs import fetch_inputs
from accelbench_provider.cli.recovery import recover
from accelbench_provider.cli.reporting import end_with_report
from accelbench_provider.cli.request import FleetFile, FleetRequest, make_request
from accelbench_provider.cli.verdicts import UNDECIDED
from accelbench_provider.errors import SpecError, StoreError
from accelbench_provider.protocol.layout import PLAN, GroupFiles
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.reporting.terminal import tables
from accelbench_provider.reporting.usage import usage_table
from accelbench_provider.results.unplanned import Unplanned, note_unplanned
from accelbench_provider.results.usage import attempts_of
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.verdicts import RegressionOptions
from accelbench_provider.spec.workloads import ModelWorkload
from accelbench_provider.stores import Store

if TYPE_CHECKING:
    from accelbench_provider.results.judgement import Judgement

INTERRUPTED = 130

ResultsOption = Annotated[
    str | None, typer.Option(metavar="URL", help="Where results go, in place of the fleet's.")
]
EmulateOption = Annotated[
    bool, typer.Option("--emulate", help="Use an emulated cloud, and this machine's CPU.")
]


def run(
    fleet: FleetFile,
    results: ResultsOption = None,
    models: options.ModelsOption = None,
    targets: options.TargetsOption = None,
    modes: options.ModesOption = None,
    backends: options.BackendsOption = None,
    release: options.ReleaseOption = None,
    machine_type: options.MachineTypeOption = None,
    smoke: options.SmokeOption = False,
    param: options.ParamOption = None,
    emulate: EmulateOption = False,
    fault: Annotated[
        list[Fault] | None,
        typer.Option(case_sensitive=False, help="Make the emulated cloud misbehave. Repeatable."),
    ] = None,
) -> None:
    """Run a fleet's DAG in an embedded Airflow. Ctrl-C tears down and keeps what finished."""
    request = make_request(
        fleet,
        results,
        param,
        models=models,
        targets=targets,
        modes=modes,
        backends=backends,
        release=release,
        machine_type=machine_type,
        smoke=smoke,
    )
    execute(request, results, emulate, fault or [])


def execute(
    request: FleetRequest,
    results: str | None,
    emulate: bool,
    faults: Sequence[Fault] = (),
    *,
    as_json: bool = False,
) -> None:
    from accelbench_provider.results.history import read_records

    behind, fleet, contest = None, Path(request.fleet.document.source), request.fleet.contest
    if faults and not emulate:
        raise SpecError("--fault makes the emulated cloud misbehave. Add --emulate.")
    if faults and not any(s.target.is_remote for s in request.selections.values() if not s.skipped):
        raise SpecError("--fault strikes cloud targets, and this run has none. Leave it out.")
    sinks = request.fleet.report.sinks if request.fleet.report else ()
    if any(sink.positional == "wandb" for sink in sinks) and not (emulate or find_spec("wandb")):
        raise SpecError(f"{fleet}: its sink needs wandb. Run `pip install 'accelbench[wandb]'`.")
    if emulate:
        chosen = (w for selection in request.selections.values() for w in selection.workloads)
        if any(isinstance(w, ModelWorkload) for w in chosen) and not find_spec("torch"):
            raise SpecError("--emulate runs the workload here. Install accelbench's `torch` extra.")
        request, behind = emulated(request, is_named=bool(results))
    settings = request.settings
    if not settings.results:
        raise SpecError(f"{fleet}: results is not set. Pass --results DIR, or add `results:`.")
    store = store_at(str(behind or settings.results), settings)
    now = datetime.now(timezone.utc)
    this_run = Run(request.fleet.name, settings.installation_id, now, home.run_id(now))
    request = with_ends(request) if contest else request
    groups = _check_targets(request, this_run, store, emulate)
    is_in_file = request.fleet.settings.results and not results and not emulate
    with request.fleet.blaming("results") if is_in_file else contextlib.nullcontext():
        try:
            store.check_writable()
        except StoreError as error:
            raise SpecError(f"{error} Mend that, or choose another results location.") from None
    (check_sides if contest else fetch_inputs)(request, this_run, groups, emulate)

    for label, selection in request.selections.items():
        if selection.skipped:
            files = GroupFiles(store, this_run.fleet, this_run.id, label)
            note_unplanned(files, Unplanned(True, selection.skipped))

    order = home.RunRequest(
        fleet=str(fleet.absolute()),
        settings=settings.model_dump(mode="json", exclude_none=True),
        form=request.form,
        time=now.isoformat(),
        targets=tuple(files.target for files in groups),
        working_folder=str(Path.cwd()),
        emulated=emulate,
        longest_queue=NO_CAPACITY_TIMEOUT if Fault.no_capacity in faults else None,
        is_bisecting=bool(contest and contest.kind == "bisection"),
    )
    left: list[str] = []
    cloud: contextlib.AbstractContextManager[dict[str, str]]
    afflict = affliction(faults, this_run, groups) if faults else None
    cloud = emulating(request, behind, left, afflict) if behind else contextlib.nullcontext({})
    folder = Path(tempfile.mkdtemp(prefix="accelbench-airflow-"))
    say(f"Run {this_run.id}: starting an embedded Airflow")
    with catching_signals() as cancelled, cloud as variables:
        with home.start(folder, order, request.fleet.document.data, variables) as airflow:
            try:
                passed, store_error = follow(airflow, groups, cancelled), None
            except StoreError as error:
                passed, store_error = False, error
        if store_error := recover(groups, request, variables, store_error):
            say(
                f"{store_error}\nWhat had been stored is kept. The next run, or `accelbench reap`, "
                "will record the end of these machines."
            )
        elif contest:
            print_verdicts(groups, as_json)
        else:
            show(tables(read_records(groups, say)))
        judgements = [] if store_error else _summarise(groups, not as_json)
    codes = {_exit_code(judgement) for judgement in judgements} - {0}
    is_explained = bool(store_error or codes)
    # A target with no plan has no judgement, and failed whatever the others found.
    if left or (not passed and (not codes or len(judgements) < len(groups))):
        codes.add(1)
    if store_error and not cancelled.is_set():
        shutil.rmtree(folder, ignore_errors=True)
        raise typer.Exit(2)
    if is_explained or passed or cancelled.is_set():
        shutil.rmtree(folder, ignore_errors=True)
    else:
        logs = f"The embedded Airflow's logs are in {folder / home.LOGS}"
        say("\n".join([*home.crashes(folder), logs]))
    if emulate:
        (say if as_json else print)("\n".join([*left, f"resources left: {len(left)}"]))
    elif request.fleet.regressions and not (cancelled.is_set() or request.form.get("smoke")):
        codes.add(_check_history(store, this_run, request.fleet.regressions))
    if request.fleet.report and not cancelled.is_set():
        # The published report is of the fleet's own results.
        is_reported = end_with_report(request, this_run, store, not (results or emulate))
        codes.add(0 if is_reported else 2)
    # Unreadable data comes first, because it makes every other answer incomplete.
    for code in (2, 1, UNDECIDED):
        if code in codes:
            raise typer.Exit(INTERRUPTED if cancelled.is_set() else code)


def _exit_code(judgement: Judgement) -> int:
    if judgement.has_bad_data:
        return 2
    if judgement.is_undecided:
        return UNDECIDED
    return 1 if judgement.problems else 0


def _check_targets(
    request: FleetRequest, run: Run, store: Store, emulate: bool
) -> list[GroupFiles]:
    """What the `plan` task would refuse without asking a cloud is refused here, with its line."""
    groups = []
    for index, (label, selection) in enumerate(request.selections.items()):
        if selection.skipped:
            say(f"{label}: skipped, because {selection.skipped}")
            continue
        files = GroupFiles(store, run.fleet, run.id, label)
        with request.fleet.blaming("targets", index):
            target = selection.target.resolved(request.settings, selection.workloads)
            if not target.is_remote:
                plan = make_plan(run, selection.workloads, target, selection.smoke)
                scope = Scope(run.installation, files, CommandLineCredentials())
                provisioner_for(target, scope).check(plan)
            elif not emulate:
                for connection in target.connections:
                    check_connection(connection)
        groups.append(files)
    return groups


def _check_history(store: Store, run: Run, options: RegressionOptions) -> int:
    from accelbench_provider.reporting.changes import of_the_night
    from accelbench_provider.results.regressions import check_night

    night = check_night(store, run, options, time.time(), say)
    print(of_the_night(night), end="")
    return 2 if night.lost else int(night.has_failed)


def _summarise(groups: list[GroupFiles], with_usage: bool) -> list[Judgement]:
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


COMMANDS: Commands = {"run": run}
