"""The problems that the integrity checks report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from accelbench_provider.errors import AccelbenchError

Check = Literal[
    "discovery",
    "import",
    "network",
    "database",
    "credentials",
    "id",
    "teardown",
    "wait",
    "failure",
    "reaper",
]


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a DAG or its file. `check` names the check that found it."""

    check: Check
    cause: str
    remedy: str
    file: str
    line: int | None = None
    dag_id: str | None = None
    task_id: str | None = None

    def __str__(self) -> str:
        places = [
            f"{self.file}:{self.line}" if self.line else self.file,
            self.dag_id and f"DAG {self.dag_id}",
            self.task_id and f"task {self.task_id}",
        ]
        return f"{', '.join(filter(None, places))}: {self.cause} {self.remedy}"


def about_task(task: Any, check: Check, cause: str, remedy: str) -> Problem:
    return Problem(check, cause, remedy, task.dag.fileloc, dag_id=task.dag_id, task_id=task.task_id)


class DagIntegrityError(AccelbenchError, AssertionError):
    """A DAG folder has problems. Test runners report it as a failed assertion."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        count = len(self.problems)
        heading = f"{count} problem{'' if count == 1 else 's'} in the DAG folder:"
        return "\n".join([heading, *(f"- {problem}" for problem in self.problems)])
