"""A pytest plugin that runs a suite's benchmarks and notes each result as soon as it is known.

pytest-benchmark writes its own file only when the session ends, so a crash would lose it, and that
file says nothing of a test that failed. This plugin runs in the suite's interpreter and imports
nothing from accelbench. `suite.py` copies it beside its settings, and reads its notes.
"""

from __future__ import annotations

import json
import os
import platform
import re
import sys
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

# Once the notes are this large, further tests keep their median but not their samples.
MAX_SAMPLE_BYTES = 64 * 2**20

# These override the suite's options, which could stop early, run in parallel or time nothing.
_FORCED = {
    "maxfail": 0,
    "continue_on_collection_errors": True,
    "numprocesses": 0,
    "dist": "no",
    "benchmark_enable": True,
    "benchmark_json": None,
    "cov_fail_under": 0,
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "usepdb", "trace"), False),
    **dict.fromkeys(("stepwise", "stepwise_skip", "stepwise_reset"), False),
    **dict.fromkeys(("setuponly", "setupplan", "distload", "looponfail", "forked"), False),
    **dict.fromkeys(("benchmark_skip", "benchmark_disable"), False),
}
# These need saved runs or a plotting library, and are on only if the fleet's `options` name them.
_OPT_IN = ("benchmark_compare", "benchmark_compare_fail", "benchmark_histogram")
_SELECTING = re.compile(r"-[qvsx]*[km]|--deselect")
_PYTEST_BENCHMARK = "pytest_benchmark.plugin"

_DESELECTED = "the suite's own settings deselect it. To run it, give -m or -k in `options`"
_NO_FIXTURE = "it does not use the `benchmark` fixture"
_NOT_TIMED = {"status": "skipped", "error": "it timed nothing with its `benchmark` fixture"}


def pytest_load_initial_conftests(early_config: Any) -> None:
    plugins = early_config.pluginmanager
    # `-p no:benchmark` or disabled autoloading may have left it out.
    if not any(getattr(p, "__name__", "") == _PYTEST_BENCHMARK for p in plugins.get_plugins()):
        try:
            plugins.import_plugin(_PYTEST_BENCHMARK)
        except ImportError:
            message = f"{sys.executable} has no pytest-benchmark. Install it in `setup`."
            raise pytest.UsageError(message) from None
    plugins.register(_Recorder(early_config, Path(__file__).parent))


class _Recorder:
    def __init__(self, config: Any, folder: Path) -> None:
        self._config = config
        self._settings = json.loads((folder / "settings.json").read_text())
        self._scope = self._settings["scope"] and os.path.abspath(self._settings["scope"])
        # Opened now, because a test may replace `open`.
        self._notes = (folder / "notes.jsonl").open("a")
        self._clock = time.monotonic
        self._folder = os.getcwd()
        self._deselected: list[Any] = []
        self._failure: dict[str, str] = {}
        self._timed_before = 0

    def _note(self, event: str, **fields: Any) -> None:
        note = {"event": event, "time": self._clock(), **fields}
        line = json.dumps(note, default=str, skipkeys=True)
        print(line, file=self._notes, flush=True)

    def _path(self, node: Any) -> str:
        return str(os.path.relpath(node.path, self._folder))

    def _is_in_scope(self, node: Any) -> bool:
        """Whether a test is this experiment's. `addopts` may name other experiments' paths."""
        return self._scope is None or bool(node.path.is_relative_to(self._scope))

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> None:
        given = {word.partition("=")[0] for word in config.invocation_params.args}
        unasked = {name: None for name in _OPT_IN if f"--{name.replace('_', '-')}" not in given}
        forced = {**_FORCED, **unasked, "collectonly": self._settings["listing"]}
        for options in (config.option, config.known_args_namespace):
            vars(options).update({k: v for k, v in forced.items() if hasattr(options, k)})

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_exclude_fatal_files(self, collector: Any) -> Any:
        if self._path(collector) in self._settings["excluded"]:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        path = self._path(collector)
        self._note("collecting", path=path if isinstance(collector, pytest.File) else None)
        outcome = yield
        if outcome.excinfo:
            return
        self._note("collecting", path=None)
        report = outcome.get_result()
        if not report.passed and self._is_in_scope(collector):
            is_scope = str(collector.path) == self._scope and "::" not in report.nodeid
            name = None if is_scope else report.nodeid or path
            self._note("uncollected", path=path, name=name, **_collection_failure(report))

    def pytest_deselected(self, items: list[Any]) -> None:
        if not any(map(_SELECTING.match, self._config.invocation_params.args)):
            self._deselected += items

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> None:
        """Note what was collected, and leave only the benchmarks that still have no result."""
        selected = {item.nodeid: item for item in session.items if self._is_in_scope(item)}
        deselected = {item.nodeid: item for item in self._deselected if self._is_in_scope(item)}
        items = deselected | selected
        skipped = {name: _DESELECTED for name in items if name not in selected}
        skipped |= {name: _NO_FIXTURE for name, item in items.items() if not _is_benchmark(item)}
        files = sorted({self._path(item) for item in items.values() if _is_benchmark(item)})
        self._note(
            "collected",
            files=files,
            tests={name: skipped.get(name) for name in items} if files else {},
            machine_info={"node": platform.node(), "python_version": platform.python_version()},
            version=sys.modules["pytest_benchmark"].__version__,
        )
        done = {*self._settings["done"], *skipped}
        session.items[:] = [item for name, item in selected.items() if name not in done]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._failure, self._timed_before = {}, len(self._config._benchmarksession.benchmarks)
        self._note("begun", name=nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.outcome in ("failed", "rerun") and self._failure.get("status") != "failed":
            crash = getattr(report.longrepr, "reprcrash", None)
            # The report of a missing fixture has no traceback.
            other = getattr(report.longrepr, "errorstring", report.longrepr)
            error = crash.message if crash else str(other).strip()
            self._failure = {"status": "failed", "error": error}
        # A subtest has a context, and skipping it does not skip its test.
        elif report.skipped and not self._failure and not hasattr(report, "context"):
            self._failure = _skip(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        timed = self._config._benchmarksession.benchmarks[self._timed_before :]
        entries = [
            self._entry(benchmark) for benchmark in timed if benchmark and not benchmark.has_error
        ]
        if entries and not self._failure:
            self._note("ended", name=nodeid, status="ok", benchmarks=entries)
        else:
            self._note("ended", name=nodeid, **(self._failure or _NOT_TIMED))

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        """Note an interruption. pytest calls this for `pytest.exit` too."""
        cause = "KeyboardInterrupt" if excinfo.type is KeyboardInterrupt else excinfo.exconly()
        self._note("interrupted", error=cause.replace("_pytest.outcomes.Exit", "pytest.exit"))

    def pytest_unconfigure(self) -> None:
        self._notes.close()

    def _entry(self, benchmark: Any) -> dict[str, Any]:
        """Describe a benchmark as pytest-benchmark's own file does."""
        stats = {"median": benchmark.stats.median, "rounds": benchmark.stats.rounds}
        if self._notes.tell() < MAX_SAMPLE_BYTES:
            stats["data"] = benchmark.stats.data
        described = {key: getattr(benchmark, key) for key in ("fullname", "group", "extra_info")}
        return described | {"stats": stats}


def _is_benchmark(item: Any) -> bool:
    return "benchmark" in getattr(item, "fixturenames", ())


def _collection_failure(report: Any) -> dict[str, str]:
    if report.skipped:
        return _skip(report)
    error = report.call.excinfo.value
    error = error.__cause__ or error
    cause = f"{type(error).__name__}: {error}"
    return {"status": "failed", "error": f"pytest cannot collect it: {cause}"}


def _skip(report: Any) -> dict[str, str]:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it failed, as expected"
    return {"status": "skipped", "error": reason.removeprefix("Skipped: ")}
