"""The checks on one DAG."""

from __future__ import annotations

from typing import Any

from accelbench_provider.testing.integrity.failures import check_failures
from accelbench_provider.testing.integrity.problems import Problem
from accelbench_provider.testing.integrity.teardowns import check_teardowns
from accelbench_provider.testing.integrity.waits import check_waits


def check_dag(dag: Any) -> list[Problem]:
    """Check that every machine is torn down, every wait has a limit, and every failure shows.

    Returns the problems found. It reads the DAG's structure and runs nothing.
    """
    return [*check_teardowns(dag), *check_waits(dag), *check_failures(dag)]
