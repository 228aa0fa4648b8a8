"""The process that imports a DAG folder: Airflow once, and then each file in its own fork.

A file that hangs or crashes then affects no other, and none can rely on another's imports.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import importlib
import json
import multiprocessing
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from airflow.utils.file import list_py_file_paths

from accelbench_provider.testing.integrity.dags import check_dag
from accelbench_provider.testing.integrity.import_guards import ImportGuards
from accelbench_provider.testing.integrity.problems import Check, Problem
from accelbench_provider.testing.integrity.reapers import DagSummary, missing_reapers, summarise

# A file that Airflow skips may be any script, so it is run only if it looks like a DAG file.
_MAY_BUILD_DAGS = re.compile(rb"dag|airflow|accelbench_provider", re.IGNORECASE)
_CALLS_A_BUILDER = re.compile(rb"\b(benchmark|fleet)_dag\(")
_IN_A_TASK = "Airflow imports the file again and again. Do this in a task, or through a template."


@dataclasses.dataclass
class _Findings:
    dags: list[DagSummary] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)

    @property
    def dag_ids(self) -> list[str]:
        return [dag.dag_id for dag in self.dags]


def _dag_bag_class() -> Any:
    try:
        return importlib.import_module("airflow.dag_processing.dagbag").DagBag
    except ModuleNotFoundError:
        return importlib.import_module("airflow.models.dagbag").DagBag


class _Importer:
    def __init__(self, folder: Path, timeout: float, notes: Path) -> None:
        self._folder = folder
        self._timeout = timeout
        self._notes = notes
        self._bag = _dag_bag_class()(str(folder), collect_dags=False)

    def findings(self, file: str, safe_mode: bool) -> _Findings:
        """Import one file in a fork, and return its DAGs and its problems."""
        self._notes.write_text("")
        fork = multiprocessing.get_context("fork").Process(
            target=self._in_fork, args=(file, safe_mode)
        )
        fork.start()
        fork.join(self._timeout)
        if hung := fork.is_alive():
            _kill_tree(psutil.Process(fork.pid))
            fork.join()
        notes = [json.loads(line) for line in self._notes.read_text().splitlines()]
        found = _Findings(problems=[Problem(**note) for note in notes if isinstance(note, dict)])
        if hung:
            cause = f"it was still being imported after {self._timeout:g} s."
            found.problems.append(Problem("import", cause, "Move slow work into a task.", file))
        elif notes and isinstance(notes[-1], list):
            found.dags = [DagSummary(**fields) for fields in notes[-1]]
        else:
            cause = f"importing it ended the process, with status {fork.exitcode}."
            found.problems.append(Problem("import", cause, "Run the file to see why.", file))
        return found

    def _write(self, note: Problem | list[dict[str, Any]]) -> None:
        """Send the parent a problem, or finally the DAGs, at once in case the file hangs."""
        with self._notes.open("a") as notes:
            value = dataclasses.asdict(note) if isinstance(note, Problem) else note
            print(json.dumps(value), file=notes)

    def _in_fork(self, file: str, safe_mode: bool) -> None:
        reported: set[tuple[str, int | None]] = set()

        def report(check: Check, action: str) -> None:
            place = self._place() or (file, None)
            # One call may hit several guards. The first is the most informative.
            if place not in reported:
                reported.add(place)
                cause = f"it {action} when it is imported."
                self._write(Problem(check, cause, _IN_A_TASK, *place))

        ImportGuards(report).install()
        dags = self._bag.process_file(file, safe_mode=safe_mode)
        # After a guard has blocked a call, an import error is most likely the same problem.
        for error in () if reported else self._bag.import_errors.values():
            self._write(_import_problem(file, error))
        for dag in sorted(dags, key=lambda dag: dag.dag_id):
            for problem in check_dag(dag):
                self._write(problem)
        self._write([dataclasses.asdict(summarise(dag)) for dag in dags])
        # Exit without waiting for threads that the file has started.
        os._exit(0)

    def _place(self) -> tuple[str, int] | None:
        """Return the file and line of the innermost running frame that is in the DAG folder."""
        for frame, line in traceback.walk_stack(sys._getframe()):
            path = Path(frame.f_code.co_filename)
            if path.is_relative_to(self._folder) and "site-packages" not in path.parts:
                return str(path), line
        return None


def _import_problem(file: str, error: str) -> Problem:
    lines = re.findall(rf'File "{re.escape(file)}", line (\d+)', error)
    # Frames are indented, and the exception follows the last of them.
    after_frames = re.split(r'(?m)^  File ".*\n(?:    .*\n)*', error)[-1]
    cause = f"it does not import: {' '.join(after_frames.split()).rstrip('.')}."
    remedy = "Fix it, or list it in .airflowignore."
    return Problem("import", cause, remedy, file, int(lines[-1]) if lines else None)


def _kill_tree(root: psutil.Process) -> None:
    for process in [*root.children(recursive=True), root]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _problems(folder: Path, importer: _Importer) -> Iterator[Problem]:
    discovered = sorted(list_py_file_paths(folder))
    files_by_id: dict[str, list[str]] = collections.defaultdict(list)
    dags: list[DagSummary] = []
    for file in discovered:
        found = importer.findings(file, safe_mode=not file.endswith(".py"))
        yield from found.problems
        dags += found.dags
        for dag_id in found.dag_ids:
            files_by_id[dag_id].append(file)
    yield from missing_reapers(dags)
    for dag_id, (first, *others) in files_by_id.items():
        for file in others:
            cause = f"another DAG in {first} has this id, and Airflow keeps only one of them."
            yield Problem("id", cause, "Rename one.", file, dag_id=dag_id)

    for file in sorted(set(list_py_file_paths(folder, safe_mode=False)) - set(discovered)):
        text = Path(file).read_bytes()
        if not _MAY_BUILD_DAGS.search(text):
            continue
        found = importer.findings(file, safe_mode=False)
        # Its DAGs are not lost if a file that Airflow does read imports them.
        lost = set(found.dag_ids) - set(files_by_id)
        if lost or (found.problems and not found.dag_ids and _CALLS_A_BUILDER.search(text)):
            cause = 'Airflow passes over it, since it lacks the word "airflow" or "dag".'
            yield Problem("discovery", cause, "Add the comment `# Airflow DAG`.", file)
            yield from found.problems
            files_by_id.update({dag_id: [file] for dag_id in lost})
    if not files_by_id:
        remedy = "Give the folder that holds your DAG files, and check its .airflowignore."
        yield Problem("discovery", "Airflow finds no DAG here.", remedy, str(folder))


def main(folder: Path, timeout: float, report: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.import_module("accelbench_provider.builders")
    importer = _Importer(folder, timeout, report.with_name("notes.jsonl"))
    problems = dict.fromkeys(_problems(folder, importer))
    report.write_text(json.dumps([dataclasses.asdict(problem) for problem in problems]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), Path(sys.argv[3]))
