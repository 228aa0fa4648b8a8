"""The embedded Airflow's main process: it makes the database, and forks a worker per target."""

from __future__ import annotations

import contextlib
import functools
import inspect
import multiprocessing
import os
import re
import signal
import sqlite3
import sys
import threading
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from accelbench_provider.cli.embedded import home
from accelbench_provider.cli.embedded.startup import start_airflow
from accelbench_provider.protocol import codec
from accelbench_provider.spec.fleet import parse_fleet
from accelbench_provider.spec.yaml_text import parse_document


def _read_request() -> tuple[Path, home.RunRequest]:
    folder = Path(os.environ["AIRFLOW_HOME"])
    return folder, codec.decode(home.RunRequest, (folder / home.REQUEST).read_bytes(), home.REQUEST)


def load_dag() -> Any:
    """Build the requested fleet's DAG. The embedded Airflow's one DAG file calls this."""
    from accelbench_provider.builders import build_dag

    folder, request = _read_request()
    fleet = parse_fleet(parse_document((folder / home.FLEET).read_bytes(), request.fleet))
    fleet = fleet.bisecting() if request.is_bisecting else fleet
    # A model function may also live where the command was typed.
    targets = tuple(target.anchored(Path(request.working_folder)) for target in fleet.targets)
    if request.max_queue_seconds:
        limit = timedelta(seconds=request.max_queue_seconds)
        targets = tuple(t.changed(queue_timeout=min(t.queue_timeout, limit)) for t in targets)
    # No worker sees the others end, so the command checks regressions and writes the report.
    fleet = replace(fleet, targets=targets, regressions=None, has_report=False)
    dag = build_dag(fleet, **request.settings)
    dag.fileloc = str(folder / "dags" / "fleet.py")
    return dag


def main(progress: int) -> int:
    """Run every target, and return the exit code. `progress` is the descriptor to report on."""
    _, request = _read_request()
    start_airflow(request)
    context = multiprocessing.get_context("fork")
    workers = [
        context.Process(target=_run_target, args=(target, progress)) for target in request.targets
    ]
    for worker in workers:
        worker.start()
    if request.emulated:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    for worker in workers:
        worker.join()
    return int(any(worker.exitcode for worker in workers))


def _exit_with_parent() -> None:
    """Kill every worker when the command dies, which closes this process's stdin.

    The emulator lives in the command's process, and without it the workers would wait for hours.
    """
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def _run_target(target: str, progress: int) -> None:
    """Run one target's tasks, with a log and a copy of the database of its own."""
    from airflow import settings

    folder, request = _read_request()
    with (folder / home.LOGS / f"worker-{target}.log").open("wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    database = folder / f"worker-{target}.db"
    with (
        contextlib.closing(sqlite3.connect(folder / home.DATABASE)) as source,
        contextlib.closing(sqlite3.connect(database)) as copy,
    ):
        source.backup(copy)
    os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = f"sqlite:///{database}"
    settings.configure_vars()
    settings.configure_orm()

    dag = load_dag()
    others = []
    for task in dag.tasks:
        if not task.task_id.startswith(f"{target}."):
            others.append(re.escape(task.task_id))
            continue
        step = f"{target}: {task.task_id.rpartition('.')[2]}"
        task.on_success_callback = [functools.partial(_report, progress, f"{step} done")]
        task.on_retry_callback = [functools.partial(_report, progress, f"{step} will be retried")]
        task.on_failure_callback = [functools.partial(_report, progress, f"{step} failed")]
    time = datetime.fromisoformat(request.time)
    accepted = inspect.signature(dag.test).parameters
    dates = {
        key: time for key in ("run_after", "logical_date", "execution_date") if key in accepted
    }
    try:
        dag_run = dag.test(
            run_conf=request.form, mark_success_pattern="|".join(others) or None, **dates
        )
    except Exception as error:
        _report(progress, f"{target}: Airflow failed", {"exception": error})
        raise
    sys.exit(0 if dag_run.state == "success" else 1)


def _report(progress: int, line: str, context: Any) -> None:
    cause = str(context.get("exception") or "").partition("\n")[0]
    # If the command was killed the pipe is closed, but the worker must still tear down.
    with contextlib.suppress(OSError):
        os.write(progress, f"{line}{': ' + cause if cause else ''}\n".encode(errors="replace"))


if __name__ == "__main__":
    # Airflow logs to stdout. Send that to stderr, so that the pipe carries only progress.
    pipe = os.dup(1)
    os.dup2(2, 1)
    code = main(pipe)
    sys.stdout.flush()
    # Unloading Airflow's modules takes half as long as importing them, and the home is thrown away.
    os._exit(code)
