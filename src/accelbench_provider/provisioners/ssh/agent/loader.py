"""The first code to run on the host. It imports the agent from the sources in the request."""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
from typing import Any

PACKAGE = "accelbench_agent"


class _SourceImporter:
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = {f"{PACKAGE}.{name}": text for name, text in sources.items()}
        self._sources[PACKAGE] = ""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._sources:
            return None
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=name == PACKAGE)

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(self._sources[module.__name__], module.__name__, "exec"), vars(module))


def load(message: dict[str, Any]) -> None:
    sys.meta_path.insert(0, _SourceImporter(message["sources"]))
    importlib.import_module(f"{PACKAGE}.commands").serve(message)
