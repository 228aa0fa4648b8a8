"""pytest-benchmark suites. Each file that holds benchmarks is an experiment."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.formats import Measurement
from accelbench_provider.formats.pytest_benchmark import METRIC
from accelbench_provider.protocol.masking import Mask
from accelbench_provider.protocol.programs import Program, fill
from accelbench_provider.runner.messages import Report
from accelbench_provider.runner.workloads.programs import pytest_plugin
from accelbench_provider.runner.workloads.programs.files import Watched, measurements_in
from accelbench_provider.runner.workloads.programs.process import Exit, ProgramCall

RESULTS = "{output}/pytest-benchmark.json"
# Stands for a suite whose files could not be listed, and which is run whole to show why.
WHOLE = "pytest"
MAX_ERROR_CHARACTERS = 2000

_PLUGIN = "accelbench_pytest_plugin"
_NOTES = "notes.jsonl"
# pytest's exit statuses.
_TESTS_FAILED, _NO_TESTS = 1, 5


def listing_call(
    program: Program, base: ProgramCall, values: dict[str, object], own: Path
) -> ProgramCall:
    call = suite_call(program, WHOLE, base, values, own)
    return replace(call, arguments=[*call.arguments, "--collect-only"])


def listed_files(own: Path) -> list[str]:
    files = sorted({note["file"] for note in _notes(own) if "file" in note})
    # A folder is noted if its conftest.py is broken.
    return files if files and all(file.endswith(".py") for file in files) else [WHOLE]


def suite_call(
    program: Program, file: str, base: ProgramCall, values: dict[str, object], own: Path
) -> ProgramCall:
    """`own` is an empty folder for the plugin and its notes."""
    shutil.copyfile(pytest_plugin.__file__, own / f"{_PLUGIN}.py")
    paths = [fill(path, values) for path in program.paths]
    if file != WHOLE:
        absolute = os.path.normpath(base.folder / file)
        tests = [p for p in paths if os.path.normpath(base.folder / p).startswith(f"{absolute}::")]
        paths = tests or [file]
    ours = ["-m", "pytest", "-p", _PLUGIN, "--benchmark-only"]
    ours.append(f"--benchmark-json={fill(RESULTS, values)}")
    importable = os.pathsep.join(filter(None, [base.variables.get("PYTHONPATH"), str(own)]))
    # Inherited from a test of the DAG, these would make pytest-benchmark switch itself off.
    variables = {k: v for k, v in base.variables.items() if not k.startswith("PYTEST_XDIST_")}
    return ProgramCall(
        [*base.arguments, *ours, *paths, *(fill(word, values) for word in program.options)],
        base.folder,
        variables | {"PYTHONPATH": importable, pytest_plugin.NOTES: str(own / _NOTES)},
    )


def read_suite(
    file: str, ended: Exit, results: Watched, own: Path, mask: Mask
) -> tuple[Report, list[Measurement]]:
    """A test that failed spoils no other's timings. Nor does one that ran into the time limit."""
    report, notes = ended.report, _notes(own)
    for note in notes:
        # Tests' names too, so that they are the same here as in pytest-benchmark's file.
        note.update({key: mask.text(note[key]) for key in ("test", "error") if key in note})
        if "error" in note:
            note["error"] = note["error"][:MAX_ERROR_CHARACTERS]
    if report.status == "failed" and (broken := [n for n in notes if {"file", "error"} <= {*n}]):
        report = replace(report, error=f"pytest cannot collect it: {broken[0]['error']}")
    tests: dict[str, dict[str, str]] = {}
    for note in (note for note in notes if "test" in note):
        if tests.get(note["test"], {}).get("status") not in ("failed", "skipped"):
            tests[note["test"]] = note
    spoilt = {name: note for name, note in tests.items() if note["status"] not in ("ok", "other")}
    found = []
    if any(note["status"] == "ok" for note in tests.values()):
        try:
            found = [m for m in measurements_in(results, mask) if mask.text(m.name) not in spoilt]
        except SpecError as error:
            if ended.code in (0, _TESTS_FAILED):
                report = Report("failed", f"pytest-benchmark's file cannot be used: {error}")
                return report, [_untimed(note) for note in spoilt.values() if "error" in note]
    found += [_untimed(note) for note in spoilt.values() if "error" in note]
    unfinished = [name for name, note in spoilt.items() if note["status"] == "begun"]
    if unfinished and report.error:
        return replace(report, error=f"in {unfinished[-1]}, {report.error}"), found
    if ended.timeout is None:
        if ended.code == _TESTS_FAILED and any(m.status == "failed" for m in found):
            report = Report("ok")
        elif ended.code in (0, _NO_TESTS) and not found:
            report = Report("failed", "no test uses the `benchmark` fixture. Check `paths`.")
            # A file that had some on the accelerator may skip itself on the CPU.
            report = report if file == WHOLE else Report("skipped", "it has no benchmark here")
    return report, found


def _untimed(note: dict[str, str]) -> Measurement:
    return Measurement(
        name=note["test"],
        metric=METRIC,
        unit="s",
        better="lower",
        status="failed" if note["status"] == "failed" else "skipped",
        error=note["error"].partition("\n")[0],
    )


def _notes(own: Path) -> list[dict[str, str]]:
    notes = []
    # A process that is killed may leave half a line.
    with contextlib.suppress(OSError, ValueError), (own / _NOTES).open() as lines:
        for line in lines:
            notes.append(json.loads(line))
    return notes
