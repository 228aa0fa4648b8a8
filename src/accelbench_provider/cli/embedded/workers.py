"""The embedded Airflow's main process: it makes the database, and forks a lane for each target."""

from __future__ import annotations

import contextlib
import functools
import importlib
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
from accelbench_provider.protocol import codec
from accelbench_provider.spec.fleet import parse_fleet
from accelbench_provider.spec.yaml_text import parse_document


def _order() -> tuple[Path, home.RunRequest]:
    folder = Path(os.environ["AIRFLOW_HOME"])
    return folder, codec.decode(home.RunRequest, (folder / home.ORDER).read_bytes(), home.ORDER)


def load_dag() -> Any:
    from accelbench_provider.builders import build_dag

    folder, order = _order()
    fleet = parse_fleet(parse_document((folder / home.FLEET).read_bytes(), order.fleet))
    fleet = fleet.bisecting() if order.is_bisecting else fleet
    # A model function may also live where the command was typed.
    targets = tuple(target.anchored(Path(order.working_folder)) for target in fleet.targets)
    if order.longest_queue:
        limit = timedelta(seconds=order.longest_queue)
        targets = tuple(t.changed(queue_timeout=min(t.queue_timeout, limit)) for t in targets)
    # No lane sees the others end, so the command looks for regressions and reports afterwards.
    fleet = replace(fleet, targets=targets, regressions=None, has_report=False)
    dag = build_dag(fleet, **order.settings)
    dag.fileloc = str(folder / "dags" / "fleet.py")
    return dag


def main(progress: int) -> int:
    from airflow import settings
    from airflow.utils import db

    _, order = _order()
    db.initdb()
    settings.dispose_orm()
    if len(order.targets) > 1:
        _import_for_all(order)
    context = multiprocessing.get_context("fork")
    lanes = [context.Process(target=_lane, args=(target, progress)) for target in order.targets]
    for lane in lanes:
        lane.start()
    if order.emulated:
        threading.Thread(target=_end_with_the_command, daemon=True).start()
    for lane in lanes:
        lane.join()
    return int(any(lane.exitcode for lane in lanes))


def _import_for_all(order: home.RunRequest) -> None:
    """Importing is most of a short lane's work, so it is done once, before they are forked."""
    modules = ["airflow.api_fastapi.execution_api.routes"]
    modules += [f"accelbench_provider.{name}" for name in ("triggers.watch", "results.judgement")]
    if order.settings.get("results", "").startswith("gs://"):
        cloud = ["stores.gcs", *(f"provisioners.gcp.{name}.provisioner" for name in ("tpu", "gke"))]
        modules += [f"accelbench_provider.{name}" for name in cloud]
        modules += [f"kubernetes.client.api.{name}_v1_api" for name in ("batch", "core")]
    for module in modules:
        # Airflow 2 has no execution API.
        with contextlib.suppress(ImportError):
            importlib.import_module(module)


def _end_with_the_command() -> None:
    """The emulator lives in the command's process. Without it, the lanes would wait for hours."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def _lane(target: str, progress: int) -> None:
    from airflow import settings

    folder, order = _order()
    with (folder / home.LOGS / f"lane-{target}.log").open("wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    database = folder / f"lane-{target}.db"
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
        task.on_success_callback = [functools.partial(_tell, progress, f"{step} done")]
        task.on_retry_callback = [functools.partial(_tell, progress, f"{step} will be retried")]
        task.on_failure_callback = [functools.partial(_tell, progress, f"{step} failed")]
    time = datetime.fromisoformat(order.time)
    accepted = inspect.signature(dag.test).parameters
    dates = {
        key: time for key in ("run_after", "logical_date", "execution_date") if key in accepted
    }
    try:
        dag_run = dag.test(
            run_conf=order.form, mark_success_pattern="|".join(others) or None, **dates
        )
    except Exception as error:
        _tell(progress, f"{target}: Airflow failed", {"exception": error})
        raise
    sys.exit(0 if dag_run.state == "success" else 1)


def _tell(progress: int, news: str, context: Any) -> None:
    cause = str(context.get("exception") or "").partition("\n")[0]
    # If the command has been killed nobody listens, and the lane still has to tear down.
    with contextlib.suppress(OSError):
        os.write(progress, f"{news}{': ' + cause if cause else ''}\n".encode(errors="replace"))


if __name__ == "__main__":
    # Airflow logs to stdout, which is kept for progress alone.
    pipe = os.dup(1)
    os.dup2(2, 1)
    sys.exit(main(pipe))
