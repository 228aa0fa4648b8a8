"""The real `accelbench` command, in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.needs import TORCH_PYTHON
from tests.support.runs import MODELS_FOLDER

COMMAND = str(Path(sys.executable).with_name("accelbench"))
QUICK = {"modes": "eval", "backends": "eager", "steps": 2, "min_time": "1ms"}


def start(*arguments, cwd=None, **variables):
    return subprocess.Popen(
        [COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    out, err = process.communicate()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def accelbench(*arguments, **options):
    return finish(start(*arguments, **options))


def step_times(results):
    lines = accelbench("results", results, "--format", "jsonl").stdout.splitlines()
    return [record for record in map(json.loads, lines) if record["metric"] == "step_time"]


def local(name="local-cpu", **fields):
    return {
        "local": "cpu",
        "name": name,
        "python": TORCH_PYTHON,
        "python_path": str(MODELS_FOLDER),
    } | fields


def write_fleet(folder, targets=None, fleet=None, **workload):
    content = {"name": "fleet", "workload": QUICK | workload, "targets": targets or [local()]}
    path = folder / "fleet.yaml"
    path.write_text(json.dumps(content | (fleet or {}), indent=1))
    return path
