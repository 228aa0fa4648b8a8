"""The checks on one DAG."""

from __future__ import annotations

from typing import Any

from accelbench_provider.testing.integrity.failures import hidden_failures
from accelbench_provider.testing.integrity.problems import Problem
from accelbench_provider.testing.integrity.teardowns import unsure_teardowns
from accelbench_provider.testing.integrity.waits import endless_waits


def check_dag(dag: Any) -> list[Problem]:
    """Whether every machine is torn down, every wait has a limit, and every failure shows.

    It reads the DAG's structure and runs nothing.
    """
    return [*unsure_teardowns(dag), *endless_waits(dag), *hidden_failures(dag)]
