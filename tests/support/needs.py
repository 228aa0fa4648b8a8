"""What a test needs and may not find. In CI, a missing component is a failure."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"

# The interpreter that runners use. An environment with Airflow but no torch borrows another's.
TORCH_PYTHON = os.environ.get("ACCELBENCH_TEST_TORCH_PYTHON", sys.executable)


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def need_program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def need_xla():
    if sys.executable == TORCH_PYTHON:
        found = importlib.util.find_spec("torch_xla")
    else:
        code = "import importlib.util as u; assert u.find_spec('torch_xla')"
        found = subprocess.run([TORCH_PYTHON, "-c", code], capture_output=True).returncode == 0
    if not found:
        missing("torch_xla is not installed")


def shared_file(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not in a shared folder beside the checkout")
    return SHARED / name
