"""Helpers for testing your own DAGs. Each name is imported when it is first used."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from accelbench_provider.emulator import Cloud
    from accelbench_provider.testing.integrity.dags import check_dag
    from accelbench_provider.testing.integrity.folders import assert_dag_folder, check_dag_folder
    from accelbench_provider.testing.integrity.problems import DagIntegrityError, Problem

__all__ = [
    "Cloud",
    "DagIntegrityError",
    "Problem",
    "assert_dag_folder",
    "check_dag",
    "check_dag_folder",
]

_MODULES = {
    "Cloud": "emulator",
    "DagIntegrityError": "testing.integrity.problems",
    "Problem": "testing.integrity.problems",
    "assert_dag_folder": "testing.integrity.folders",
    "check_dag": "testing.integrity.dags",
    "check_dag_folder": "testing.integrity.folders",
}


# Hidden from type checkers, which would otherwise accept a misspelled import.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"accelbench_provider.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
