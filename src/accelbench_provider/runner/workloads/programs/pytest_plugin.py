"""A pytest plugin that notes which files hold benchmarks, and how each test ended.

pytest-benchmark's own file says nothing of a test that failed, and keeps the timings of one whose
check failed afterwards. This runs in the suite's interpreter, and imports nothing of ours.
"""

from __future__ import annotations

import json
import os
from typing import Any

NOTES = "ACCELBENCH_PYTEST_NOTES"

_benchmarks: set[str] = set()


def _note(**fields: str) -> None:
    with open(os.environ[NOTES], "a") as file:
        print(json.dumps(fields), file=file)


def _is_benchmark(item: Any) -> bool:
    return "benchmark" in getattr(item, "fixturenames", ())


def pytest_collection_finish(session: Any) -> None:
    items = list(filter(_is_benchmark, session.items))
    _benchmarks.update(item.nodeid for item in items)
    for path in dict.fromkeys(str(item.path) for item in items):
        _note(file=os.path.relpath(path))


def pytest_exception_interact(node: Any, call: Any, report: Any) -> None:
    """A file that cannot be imported gets its turn, to fail in."""
    if report.when == "collect":
        error = call.excinfo.value.__cause__ or call.excinfo.value
        _note(file=os.path.relpath(str(node.path)), error=f"{type(error).__name__}: {error}")


def pytest_runtest_logstart(nodeid: str) -> None:
    _note(test=nodeid, status="begun")


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        cause = crash.message if crash else str(report.longrepr).strip().rpartition("\n")[2]
        _note(test=report.nodeid, status="failed", error=cause)
    elif report.skipped and report.nodeid in _benchmarks:
        is_skip = isinstance(report.longrepr, tuple)
        reason = report.longrepr[2] if is_skip else "it failed, as expected"
        _note(test=report.nodeid, status="skipped", error=reason.removeprefix("Skipped: "))
    elif report.when == "teardown":
        _note(test=report.nodeid, status="ok" if report.nodeid in _benchmarks else "other")
