"""The image's Python layers, made by the real scripts and pip in a venv, from tiny wheels."""

import json
import os
import subprocess
import sys
import venv

import pytest

from tests.images.wheels import wheel
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow


class BaseImage:
    """A virtual environment that stands for the Python of a base image."""

    def __init__(self, folder):
        venv.create(folder / "venv", with_pip=True, symlinks=True)
        self.python = folder / "venv/bin/python"
        self.wheels = folder / "wheels"
        own = {key: value for key, value in os.environ.items() if not key.startswith("PIP_")}
        self.variables = own | {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.wheels),
        }

    def run(self, *command, **arguments):
        variables = self.variables | {
            f"ACCELBENCH_{key}": value for key, value in arguments.items()
        }
        return subprocess.run(
            [self.python, *command], env=variables, capture_output=True, text=True
        )

    def install(self, *wheels):
        assert self.run("-m", "pip", "install", *wheels).returncode == 0

    def step(self, name, **arguments):
        return self.run(ROOT / "docker/install.py", name, TORCH_INDEX="file:///none", **arguments)

    def packages(self):
        listed = json.loads(self.run("-m", "pip", "list", "--format=json").stdout)
        return {p["name"]: p["version"] for p in listed if p["name"] not in ("pip", "setuptools")}


@pytest.fixture
def base(tmp_path):
    return BaseImage(tmp_path)


def test_only_torchs_own_family_changes_on_a_base_that_has_libraries(base):
    def offer(*description):
        return wheel(base.wheels, *description)

    base.install(
        offer("nvidia-cudnn-cu13", "9"),
        offer("nvidia-ml-py", "13"),
        offer("sympy", "1.14"),
        offer("torch", "2.15.0.dev1", "nvidia-cudnn-cu13", "sympy"),
        offer("torchaudio", "2.11.0.dev1"),
        offer("torchao", "0.1"),
        offer("numpy", "1.26"),
        offer("timm", "1.0.19"),
    )
    offer("nvidia-cudnn-cu12", "9")
    offer("sympy", "1.13.1")
    offer("torch", "2.6.0", "nvidia-cudnn-cu12", "sympy==1.13.1")
    for newer in [("torchaudio", "2.6.0"), ("torchaudio", "2.11.1"), ("numpy", "2"), ("timm", "2")]:
        offer(*newer)
    offer("transformers", "4", "numpy")
    offer("transformers", "5", "numpy>=2")
    for done in (
        base.step("torch", TORCH="torch==2.6.0"),
        base.step("libraries", LIBRARIES="timm transformers"),
    ):
        assert done.returncode == 0, done.stderr
    assert base.packages() == {
        "torch": "2.6.0",
        "torchaudio": "2.6.0",
        "nvidia-cudnn-cu12": "9",
        "sympy": "1.13.1",
        "nvidia-ml-py": "13",
        "numpy": "1.26",
        "timm": "1.0.19",
        "transformers": "4",
    }
    done = base.step("libraries", LIBRARIES="transformers>=5")
    assert "without changing what the image holds" in done.stderr


def test_a_nightly_takes_the_newest_torch_and_the_pinned_version_of_all_else(base, tmp_path):
    (tmp_path / "pins.txt").write_text("numpy==2\nregex==2\nsympy==2\ntimm==2\ntransformers==2\n")
    base.install(wheel(tmp_path, "timm", "1", "regex<2"), "--no-deps")
    wheel(base.wheels, "torch", "3.0.dev1", "numpy", "sympy>=3")
    for version in ("1", "2", "3"):
        wheel(base.wheels, "transformers", version, "regex", "timm")
        for name in ("numpy", "regex", "sympy", "timm"):
            wheel(base.wheels, name, version)
    pins = {"PINS": str(tmp_path / "pins.txt")}
    for done in (
        base.step("torch", TORCH="--pre torch", **pins),
        base.step("libraries", LIBRARIES="timm transformers", **pins),
    ):
        assert done.returncode == 0, done.stderr
    free = dict.fromkeys(("numpy", "transformers"), "2")
    # The base keeps its timm and gets the regex which that needs, and torch gets its sympy.
    assert base.packages() == {"torch": "3.0.dev1", "timm": "1", "regex": "1", "sympy": "3"} | free


def test_a_bases_torch_is_kept_only_if_it_was_built_for_the_device(base, tmp_path):
    base.install(wheel(tmp_path, "torch", "2.9.1+theirs", cuda="12.8"))
    wheel(base.wheels, "torch", "2.9.1+cpu")
    assert base.step("torch", TORCH="torch==2.9.1", CUDA="cu128").returncode == 0
    assert base.packages() == {"torch": "2.9.1+theirs"}
    assert base.step("torch", TORCH="torch==2.9.1").returncode == 0
    assert base.packages() == {"torch": "2.9.1+cpu"}
    done = base.step("torch", TORCH="torch==2.9.1", PYTHONS="3.8 3.9")
    assert "built for Python 3.8, 3.9, and the base image has 3." in done.stderr


@pytest.mark.parametrize(
    ("version", "cuda", "arguments", "problem"),
    [
        ("2.9.1+cu128", "12.8", {"RELEASE": "2.9", "CUDA": "cu128"}, None),
        ("2.10.0", None, {"RELEASE": "2.1"}, "release 2.1 was asked for"),
        ("2.9.0.dev20250801", None, {"RELEASE": "2.9"}, "release 2.9 was asked for"),
        ("2.9.1", "12.8", {"RELEASE": "2.9", "CUDA": "cu126"}, "built for CUDA 12.8"),
        ("2.9.1", None, {"RELEASE": "2.9", "IMPORTS": "absent"}, "absent does not import"),
        ("3.0.dev20270108", None, {"RELEASE": "nightly", "OLDEST_NIGHT": "20270101"}, None),
        ("3.0.dev20261108", None, {"RELEASE": "nightly", "OLDEST_NIGHT": "20270101"}, "dropped"),
    ],
)
def test_the_last_step_passes_only_the_torch_that_was_asked_for(
    tmp_path, version, cuda, arguments, problem
):
    variables = {f"ACCELBENCH_{key}": value for key, value in ({"IMPORTS": ""} | arguments).items()}
    variables["PYTHONPATH"] = os.pathsep.join(
        [str(wheel(tmp_path, "torch", version, cuda=cuda)), os.environ["PYTHONPATH"]]
    )
    command = [sys.executable, ROOT / "docker/check.py"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == bool(problem), done.stderr
    assert (problem or "") in done.stderr
