"""Checking a local target's Python interpreter before its runner starts."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Sequence

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.plan import Plan, is_release

# Finding a top-level module runs none of its code.
_INSPECT_SCRIPT = """
import importlib.metadata, importlib.util, json, sys
folders, modules = json.loads(sys.argv[1])
sys.path[:] = [*filter(None, sys.path), *folders]
missing = [module for module in modules if not importlib.util.find_spec(module)]
print(json.dumps([importlib.metadata.version("torch"), missing]))
"""


def check_interpreter(python: str, folders: Sequence[str], plan: Plan) -> None:
    """Raise `SpecError` unless `python` has the plan's torch release and its models' modules.

    `folders` are the target's `python_path`.
    """
    for folder in folders:
        if not os.path.exists(folder):
            raise SpecError(f"python_path: there is no {folder}.", ("python_path",))
    # A program may need no torch, and `setup` may install it.
    workloads = [w for w in plan.workloads if not (w.program or w.workspace.setup)]
    if not workloads:
        return
    models = (model for w in workloads if not w.workspace.source for model in w.models)
    functions = [model.name for model in models if model.library == "function"]
    modules = {name.partition(":")[0].partition(".")[0]: name for name in functions}
    command = [python, "-c", _INSPECT_SCRIPT, json.dumps([folders, list(modules)])]
    try:
        found = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SpecError(f"python: cannot run {python}: {error}", ("python",)) from None
    if found.returncode or not found.stdout.endswith("]\n"):
        raise SpecError(
            f"{python} has no torch. Install accelbench with its `torch` extra, or set the "
            "target's `python` to an interpreter that has it."
        )
    version, missing = json.loads(found.stdout.splitlines()[-1])
    for workload in workloads:
        if workload.release and not is_release(version, workload.release):
            raise SpecError(
                f"release {workload.release} was asked for, and {python} has torch {version}. "
                "Leave `release` out, or set the target's `python` to match.",
                ("release",),
            )
    if missing:
        raise SpecError(
            f"there is no module {missing[0]} for the model {modules[missing[0]]}. Put it beside "
            "the fleet file, install it, or add its folder to the target's `python_path`."
        )
