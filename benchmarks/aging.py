"""The store requests of one night's `report` and `regressions` tasks, at 30 and at 300 nights.

The fleet has 7 targets and 10 models, and has announced a change on every night. Each task runs
once before the last night is added, and is counted on the next. Each page of a listing counts.
"""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pathlib import Path

from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import RUNS
from accelbench_provider.reporting.overview.runs import EndedRun
from accelbench_provider.reporting.publishing import store_report
from accelbench_provider.results.history.change_notes import (
    ANNOUNCED,
    REPORTED,
    Note,
    NoteLog,
    NotePage,
)
from accelbench_provider.results.history.regressions import announce, check_regressions
from accelbench_provider.results.storage.derived import INDEX
from accelbench_provider.spec.planning import Run
from accelbench_provider.spec.reports import ReportOptions
from accelbench_provider.spec.verdicts import RegressionOptions
from benchmarks.bucket import Bucket
from benchmarks.figure import Figure
from benchmarks.nights import FLEET, MACHINES, write_nights

MODELS, YOUNG, OLD = 10, 30, 300


def measure() -> Iterator[Figure]:
    tasks = {"report": report_task, "regressions": regressions_task}
    counts: dict[tuple[str, int], tuple[int, int]] = {}
    for nights in (YOUNG, OLD):
        with tempfile.TemporaryDirectory() as folder:
            write_nights(Path(folder), MODELS, nights)
            _write_notes(Path(folder))
            counts |= {(name, nights): _count(task, Path(folder)) for name, task in tasks.items()}
    for name in tasks:
        (_, young), (rebuild, old) = counts[name, YOUNG], counts[name, OLD]
        yield Figure(
            f"store requests of `{name}` at {YOUNG} and {OLD} nights",
            f"{young:,} and {old:,}, {old / young:.2f} times; {rebuild:,} to build the index",
            "at most 1.2 times",
            old <= 1.2 * young,
        )


def report_task(store: Bucket) -> None:
    """Do for the newest run what the task `report.write` does."""
    ended = EndedRun(FLEET, _runs(Path(store.url))[-1].name, [m.name for m in MACHINES])
    overview = store_report(store, ended, ReportOptions(), time.time())
    for warning in (*overview.warnings, *overview.notices):
        _refuse(warning)
    announce(overview.history.findings, NoteLog(store, REPORTED, _refuse), ended.id, time.time())


def regressions_task(store: Bucket) -> None:
    run = Run(FLEET, "bench", datetime.now(timezone.utc), "tonight")
    check_regressions(store, run, RegressionOptions(), time.time(), _refuse)


@contextlib.contextmanager
def without_last_night(results: Path) -> Iterator[None]:
    last = _runs(results)[-1]
    aside = last.rename(results / "last-night")
    yield
    aside.rename(last)


def _count(task: Callable[[Bucket], None], results: Path) -> tuple[int, int]:
    """Count the requests of a first night without an index, and of the night after."""
    shutil.rmtree(results / INDEX, ignore_errors=True)
    first, second = Bucket(results), Bucket(results)
    with without_last_night(results):
        task(first)
    task(second)
    return first.requests, second.requests


def _write_notes(results: Path) -> None:
    for number, run in enumerate(_runs(results)[:-2], 1):
        page = NotePage("", run.name, (Note("a series", "a name", "", "regression"),))
        for folder in (ANNOUNCED, REPORTED):
            Bucket(results).create(f"{folder}/{number:08}.json", codec.encode(page))


def _runs(results: Path) -> list[Path]:
    return sorted((results / RUNS / FLEET).iterdir())


def _refuse(warning: str) -> None:
    raise SystemExit(f"The made-up results are not whole: {warning}")
