"""`run`: check everything, start the embedded Airflow, follow it, and print what it measured."""

from __future__ import annotations

import contextlib
import os
import queue
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

import typer

from accelbench_provider.cli import request as options
from accelbench_provider.cli.console import say, show
from accelbench_provider.cli.embedded import home
from accelbench_provider.cli.request import FleetFile, Request, make_request
from accelbench_provider.errors import SpecError, StoreError
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.reporting.terminal import tables
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.wire.layout import PLAN, GroupFiles
from accelbench_provider.wire.ledger import Ledger
from accelbench_provider.wire.stores import open_store

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(
    fleet: FleetFile,
    results: Annotated[
        str | None, typer.Option(metavar="URL", help="Where results go, in place of the fleet's.")
    ] = None,
    models: options.ModelsOption = None,
    targets: options.TargetsOption = None,
    modes: options.ModesOption = None,
    backends: options.BackendsOption = None,
    release: options.ReleaseOption = None,
    smoke: options.SmokeOption = False,
    param: options.ParamOption = None,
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
        smoke=smoke,
    )
    if not request.settings.results:
        raise SpecError(f"{fleet}: results is not set. Pass --results DIR, or add `results:`.")
    now = datetime.now(timezone.utc)
    this_run = Run(request.fleet.name, request.settings.installation_id, now, home.run_id(now))
    groups = _check(request, this_run, from_file=not results)

    folder = Path(tempfile.mkdtemp(prefix="accelbench-airflow-"))
    say(f"Run {this_run.id}: starting an embedded Airflow")
    order = home.Order(
        fleet=str(fleet.absolute()),
        settings=request.settings.model_dump(mode="json", exclude_none=True),
        form=request.form,
        time=now.isoformat(),
        targets=tuple(files.target for files in groups),
        working_folder=str(Path.cwd()),
    )
    with _cancelling(groups) as cancelled, home.start(folder, order) as airflow:
        passed = _follow(airflow, groups, cancelled)
    if _summarise(groups) or cancelled or passed:
        shutil.rmtree(folder, ignore_errors=True)
    else:
        say(f"The embedded Airflow failed. Its logs are in {folder / home.LOGS}")
    raise typer.Exit(130 if cancelled and not passed else 0 if passed else 1)


def _check(request: Request, run: Run, from_file: bool) -> list[GroupFiles]:
    """What the `plan` task would refuse is refused here, with its line, before anything starts."""
    fleet, store = request.fleet, open_store(request.settings.require("results"))
    groups = []
    for index, (label, selection) in enumerate(request.selections.items()):
        if selection.skipped:
            say(f"{label}: skipped, because {selection.skipped}")
            continue
        files = GroupFiles(store, run.fleet, run.id, label)
        with fleet.blaming("targets", index):
            target = selection.target.resolved(request.settings)
            plan = make_plan(run, selection.workloads, target, selection.smoke)
            provisioner_for(target, Scope(run.installation, files)).check(plan)
        groups.append(files)
    is_in_file = from_file and fleet.settings.results
    with fleet.blaming("results") if is_in_file else contextlib.nullcontext():
        try:
            store.check_writable()
        except StoreError as error:
            raise SpecError(f"{error} Choose another results location.") from None
    return groups


@contextlib.contextmanager
def _cancelling(groups: list[GroupFiles]) -> Iterator[list[int]]:
    """On a signal, note in each ledger that the run is cancelled. The DAG does the rest."""
    received: list[int] = []

    def cancel(number: int, frame: object) -> None:
        if received:
            say("Still tearing down.")
        else:
            say("Cancelling: tearing down, and keeping what has finished.")
        received.append(number)
        for files in groups:
            try:
                Ledger(files).note_round(1, "cancelled", time.time())
            except StoreError as error:
                say(f"{files.target} could not be cancelled: {error}")

    # Under nohup, SIGHUP is ignored and should stay so.
    heeded = [
        n for n in _STOP_SIGNALS if (n, signal.getsignal(n)) != (signal.SIGHUP, signal.SIG_IGN)
    ]
    before = {number: signal.signal(number, cancel) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _follow(airflow: subprocess.Popen[str], groups: list[GroupFiles], cancelled: list[int]) -> bool:
    """Show the tasks as they end, and the runners' logs as they reach the store."""
    news: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def listen() -> None:
        for line in airflow.stdout or ():
            news.put(line.rstrip("\n"))
        news.put(None)

    threading.Thread(target=listen, daemon=True).start()
    heard: dict[tuple[str, int], str] = {}
    ledgers = [Ledger(files) for files in groups]
    while True:
        try:
            line = news.get(timeout=1)
        except queue.Empty:
            line = ""
        with contextlib.suppress(StoreError):
            for ledger in ledgers:
                _relay(ledger, heard)
            # With no plan yet, nothing is rented, and the cancellation keeps it so.
            if cancelled and not any(files.read(PLAN) for files in groups):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(airflow.pid, signal.SIGKILL)
        if line is None:
            return airflow.wait() == 0
        if line:
            say(line)


def _relay(ledger: Ledger, heard: dict[tuple[str, int], str]) -> None:
    files = ledger.files
    for entry in ledger.read().entries[-2:]:
        key = (files.target, entry.attempt.number)
        for path, log in files.heartbeats(key[1], after=heard.get(key, "")).items():
            heard[key] = path
            for line in log.splitlines():
                say(f"{files.target}:   {line}")


def _summarise(groups: list[GroupFiles]) -> bool:
    """Print the records and each target's judgement. True if those explain a failure."""
    from accelbench_provider.results.history import read_records
    from accelbench_provider.results.judgement import judge

    show(tables(read_records(groups, say)))
    explained = False
    for files in groups:
        if files.read(PLAN) is None:
            continue
        judgement = judge(files, final=True)
        say(f"{files.target}: {'FAILED' if judgement.problems else 'passed'}: {judgement.summary}")
        for line in (*judgement.problems, *judgement.notes):
            say(f"  {line}")
        explained |= bool(judgement.problems)
    say(f"Results: accelbench results {groups[0].store.url} --run {groups[0].run}")
    return explained
