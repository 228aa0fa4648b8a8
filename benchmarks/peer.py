"""Apache Otava, in an environment of its own, since it pins numpy and scipy."""

from __future__ import annotations

import atexit
import functools
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from accelbench_provider.analysis.contrasts import Floats

OTAVA = "apache-otava==0.8.0"


def otava(series: Floats) -> tuple[list[list[int]], float]:
    """Each series' changes by Otava's defaults, and the CPU seconds of the analysis alone."""
    command = [_python(), str(Path(__file__).with_name("otava_process.py"))]
    text = json.dumps(series.tolist())
    answer = json.loads(subprocess.check_output(command, input=text, text=True))
    return answer["changes"], answer["seconds"]


@functools.cache
def _python() -> str:
    folder = tempfile.mkdtemp(prefix="accelbench-otava-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "-p", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "-p", folder, OTAVA], check=True)
    return f"{folder}/bin/python"
