"""Runs pytest with our plugin, and reads the plugin's notes.

When a test ends its process, a new process runs the tests that are left.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.formats import Measurement
from accelbench_provider.formats.pytest_benchmark import METRIC
from accelbench_provider.protocol.masking import Mask
from accelbench_provider.protocol.placeholders import fill
from accelbench_provider.protocol.programs import Program
from accelbench_provider.protocol.records import Status
from accelbench_provider.runner.messages import ProcessReport, report_of_exit
from accelbench_provider.runner.output import BoundedOutput, tail
from accelbench_provider.runner.workloads.programs.files import read_masked
from accelbench_provider.runner.workloads.programs.process import ProgramCall, ProgramExit

# Stands for a suite whose files could not be listed, and which is run whole to show why.
WHOLE = "pytest"
MAX_ERROR_CHARACTERS = 2000
# A file is given up after this many of its processes have reached the time limit.
MAX_TIMEOUTS = 3

_PLUGIN = "accelbench_pytest_plugin"
_USAGE_ERROR = re.compile(r"^(?:ERROR|.*: error): (?!usage:)(.*)", re.MULTILINE)
# pytest's exit statuses.
_TESTS_FAILED, _USAGE, _NO_TESTS = 1, 4, 5

# The plugin's notes, by their event.
_Notes = dict[str, list[dict[str, Any]]]


class PytestSuite:
    """Lists and runs a suite. `own` is a folder for the plugin, and `run` runs one process."""

    def __init__(
        self,
        program: Program,
        base: ProgramCall,
        values: dict[str, object],
        own: Path,
        mask: Mask,
        run: Callable[[ProgramCall, float], ProgramExit],
    ) -> None:
        self._paths = [fill(path, values) for path in program.paths]
        self._options = [fill(word, values) for word in program.options]
        self._base = base
        self._own = own
        self._mask = mask
        self._run = run

    def list_files(self, timeout: float) -> list[str]:
        """List the files that hold benchmarks, and those that fail or skip when imported."""
        # A mistaken test id then fails its own file, and not the listing.
        arguments = [*(path.partition("::")[0] for path in self._paths), "--collect-only"]
        fatal: list[str] = []
        timeouts = 0
        while True:
            ended, notes = self._pytest(arguments, timeout, listing=True, excluded=fatal)
            if notes["collected"]:
                break
            timeouts += ended.timeout is not None
            culprit = notes["collecting"][-1]["path"] if notes["collecting"] else None
            if not culprit or culprit in fatal or timeouts == MAX_TIMEOUTS:
                return [WHOLE]
            fatal.append(culprit)
        uncollected = (note["path"] for note in notes["uncollected"])
        files = {*notes["collected"][0]["files"], *uncollected, *fatal}
        # The error of a conftest.py may be put down to a folder that holds other files too.
        are_nested = any(str(up) in files for file in files for up in PurePath(file).parents)
        return sorted(files) if files and not are_nested else [WHOLE]

    def measure(
        self, file: str, timeout: float, time_left: float, may_restart: bool
    ) -> tuple[ProgramExit, ProcessReport, list[Measurement]]:
        """Run a file's tests. Returns how that ended, the file's report and each test's result.

        After a test that hangs the others get `timeout` again, within the workload's `time_left`.
        The report is `ok` if every failure is that of a test.
        """
        scope = None if file == WHOLE else file
        deadline, last_deadline = (time.monotonic() + span for span in (timeout, time_left))
        results: dict[str, list[Measurement]] = {}
        expected: list[str] = []
        windows: dict[str, tuple[float, float]] = {}
        output, seconds, timeouts, limit = BoundedOutput(self._mask), 0.0, 0, timeout
        while True:
            ended, notes = self._pytest(self._paths_of(file), limit, scope=scope, done=[*results])
            output.add(ended.output.encode())
            seconds += ended.seconds
            if notes["collected"] and not expected:
                expected = list(notes["collected"][0]["tests"])
            waiting = set(expected) - results.keys()
            results |= self._results(notes)
            report = _failure(ended, notes, timeout)
            cause = self._first_line(str(report.error))
            begun = {note["name"]: note["time"] for note in notes["begun"]}
            for note in notes["ended"]:
                timed = (m.name for m in results.get(note["name"], ()) if m.status == "ok")
                windows |= dict.fromkeys(timed, (begun[note["name"]], note["time"]))
            if culprit := next((name for name in begun if name not in results), None):
                results[culprit] = [self._untimed(culprit, report.status, cause)]
                cause = f"in {culprit}, {cause}"
            left = [name for name in expected if name not in results]
            if ended.timeout is not None:
                timeouts += 1
                deadline = min(time.monotonic() + timeout, last_deadline)
            limit = deadline - time.monotonic()
            may_go_on = may_restart and limit > 0 and timeouts < MAX_TIMEOUTS
            if not (left and may_go_on and waiting.intersection(begun)):
                break

        found = [measurement for own in results.values() for measurement in own]
        is_explained = ended.code != _TESTS_FAILED or any(m.status == "failed" for m in found)
        is_cut_short = bool(left) or (ended.timeout is not None and limit <= 0)
        if whole := next((note for note in notes["uncollected"] if not note["name"]), None):
            report = ProcessReport(whole["status"], self._first_line(whole["error"]))
        elif not is_cut_short and (culprit or (_has_finished(ended, notes) and is_explained)):
            report = ProcessReport("ok") if found else _without_benchmarks(file)
        else:
            report = replace(report, error=cause)
        found += [self._untimed(name, "failed", f"it was not reached: {cause}") for name in left]
        report = replace(report, test_windows=windows)
        return replace(ended, output=output.take(), seconds=seconds), report, found

    def _paths_of(self, file: str) -> list[str]:
        """Return pytest's arguments for one file: the test ids within it, or else the file."""
        folder = self._base.folder
        # A folder's conftest.py can skip it only if pytest reaches it from above.
        if file == WHOLE or (folder / file).is_dir():
            return self._paths
        prefix = os.path.normpath(folder / file) + "::"
        return [p for p in self._paths if os.path.normpath(folder / p).startswith(prefix)] or [file]

    def _pytest(
        self, paths: Sequence[str], timeout: float, **settings: Any
    ) -> tuple[ProgramExit, _Notes]:
        """Run one process with these settings of the plugin, and read its notes."""
        own, base = self._own, self._base
        shutil.copyfile(Path(__file__).with_name("plugin.py"), own / f"{_PLUGIN}.py")
        defaults = {"listing": False, "excluded": (), "scope": None, "done": ()}
        (own / "settings.json").write_text(json.dumps(defaults | settings))
        (own / "notes.jsonl").write_text("")
        ours = ["-m", "pytest", "-p", _PLUGIN, "--benchmark-only"]
        # Inherited from a test of the DAG, these would make pytest-benchmark switch itself off.
        variables = {k: v for k, v in base.variables.items() if not k.startswith("PYTEST_XDIST_")}
        importable = filter(None, [variables.get("PYTHONPATH"), str(own)])
        variables["PYTHONPATH"] = os.pathsep.join(importable)
        arguments = [*base.arguments, *ours, *paths, *self._options]
        ended = self._run(ProgramCall(arguments, base.folder, variables), timeout)
        notes: _Notes = defaultdict(list)
        # A process that is killed may leave half a line.
        with contextlib.suppress(OSError, ValueError), (own / "notes.jsonl").open() as lines:
            for note in map(json.loads, lines):
                notes[note["event"]].append(note)
        return ended, notes

    def _results(self, notes: _Notes) -> dict[str, list[Measurement]]:
        """Read the result of each test that ended or needs no running, by the test's id."""
        collected: dict[str, Any] = notes["collected"][0] if notes["collected"] else {"tests": {}}
        skipped = ((name, reason) for name, reason in collected["tests"].items() if reason)
        results = {name: [self._untimed(name, "skipped", reason)] for name, reason in skipped}
        for note in (*notes["uncollected"], *notes["ended"]):
            if note["status"] == "ok":
                results[note["name"]] = self._timed(note, collected)
            elif note["name"]:
                results[note["name"]] = [self._untimed(note["name"], note["status"], note["error"])]
        return results

    def _timed(self, note: dict[str, Any], collected: dict[str, Any]) -> list[Measurement]:
        document = {key: collected[key] for key in ("machine_info", "version")}
        data = json.dumps(document | {"benchmarks": note["benchmarks"]}).encode()
        try:
            return read_masked(data, "its statistics", self._mask)
        except SpecError as error:
            return [self._untimed(note["name"], "failed", str(error))]

    def _untimed(self, name: str, status: Status, error: str) -> Measurement:
        return Measurement(
            name=self._mask.text(name),
            metric=METRIC,
            unit="s",
            better="lower",
            status=status,
            error=self._first_line(error),
        )

    def _first_line(self, error: str) -> str:
        # An exception's message may hold half of a character, which cannot be stored.
        storable = error.encode(errors="backslashreplace").decode()
        return self._mask.text(storable).partition("\n")[0][:MAX_ERROR_CHARACTERS]


def _has_finished(ended: ProgramExit, notes: _Notes) -> bool:
    """Whether pytest collected its tests and then exited in the ordinary way."""
    is_stopped = ended.timeout is not None or ended.stopped_by or notes["interrupted"]
    is_usual = ended.code in (0, _TESTS_FAILED, _NO_TESTS)
    return bool(notes["collected"]) and is_usual and not is_stopped


def _failure(ended: ProgramExit, notes: _Notes, timeout: float) -> ProcessReport:
    """Describe how a process ended, in case it ended too early."""
    if ended.timeout is not None:
        return replace(ended, timeout=timeout).report
    if notes["interrupted"] and not ended.stopped_by:
        return ProcessReport("failed", f"it was stopped by {notes['interrupted'][-1]['error']}")
    if ended.code == _USAGE and (found := _USAGE_ERROR.search(tail(ended.output))):
        return ProcessReport("failed", f"pytest refused to run: {found[1]}")
    # The last line of the output is then only pytest's progress.
    is_in_test = len(notes["begun"]) > len(notes["ended"]) and ended.code == _TESTS_FAILED
    if ended.report.status == "ok" or is_in_test:
        return report_of_exit(ended.code, None)
    return ended.report


def _without_benchmarks(file: str) -> ProcessReport:
    if file == WHOLE:
        return ProcessReport("failed", "no test uses the `benchmark` fixture. Check `paths`.")
    # A file that had benchmarks on the accelerator may have none on the CPU.
    return ProcessReport("skipped", "it has no benchmark here")
