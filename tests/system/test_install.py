"""The provider as users get it: installed without extras, and used outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from accelbench_provider.provider_info import SETTINGS
from tests.support.needs import ROOT, TORCH_PYTHON, need_program
from tests.system.airflow_version import AIRFLOW_3

pytestmark = pytest.mark.skipif(not AIRFLOW_3, reason="it installs an Airflow of its own")

FLEET = """
name: installed
workload: {{models: mlp, modes: eval, backends: eager, steps: 2, min_time: 1ms}}
targets:
  - {{local: cpu, python: {python}}}
"""


def output(*command, cwd, env=None):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=500
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def uv(*arguments, cwd):
    """The one step that may reach the package index, so it runs without the loopback guard."""
    program = shutil.which("uv", path=Path(sys.executable).parent) or need_program("uv")
    unguarded = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return output(program, *arguments, cwd=cwd, env=unguarded)


def wheel(folder):
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


def git_url(folder):
    """A repository of the files as they are now, so that uncommitted work is tested too."""
    git, repository = need_program("git"), folder / "repository"
    listed = output(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=0"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message", "Snapshot"]):
        output(git, *arguments, cwd=repository)
    return f"accelbench @ git+{repository.as_uri()}"


def test_the_oldest_twine_and_pip_accept_the_wheel_that_setup_uploads(tmp_path):
    built, script = wheel(tmp_path), ROOT / "deploy/stamp_wheel.py"
    stamped = Path(output(sys.executable, script, built, tmp_path, cwd=tmp_path).strip())
    uv("venv", "--python", sys.executable, "tools", cwd=tmp_path)
    uv("pip", "install", "--python", "tools/bin/python", "twine==6.1.0", "pip", cwd=tmp_path)
    checked = output(tmp_path / "tools/bin/twine", "check", "--", built, stamped, cwd=tmp_path)
    assert checked.count("PASSED") == 2

    pip, version = tmp_path / "tools/bin/pip", stamped.name.split("-")[1]
    only_here = ["--isolated", "--no-deps", "--no-index", "--no-compile", "--find-links", tmp_path]
    output(pip, "install", *only_here, f"accelbench=={version}", cwd=tmp_path)
    code = "from importlib.metadata import version; print(version('accelbench'))"
    assert output(pip.with_name("python"), "-c", code, cwd=tmp_path).strip() == version
    assert "+h" in version


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    uv("venv", "--python", sys.executable, folder, cwd=folder.parent)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.extended)])
def test_an_install_brings_no_torch_registers_with_airflow_and_runs_a_fleet(source, venv, tmp_path):
    python = ["--python", venv / "bin" / "python"]
    constraints = ROOT / "constraints" / "airflow3.txt"
    pins = ["--constraint", constraints] if constraints.exists() else []
    uv("pip", "uninstall", *python, "accelbench", cwd=tmp_path)
    uv("pip", "install", *python, *pins, source(tmp_path), cwd=tmp_path)

    def run(program, *arguments):
        home = {"AIRFLOW_HOME": str(tmp_path / "airflow"), "PYTHONDONTWRITEBYTECODE": ""}
        return output(venv / "bin" / program, *arguments, cwd=tmp_path, env=os.environ | home)

    installed = json.loads(uv("pip", "list", *python, "--format", "json", cwd=tmp_path))
    assert not [package for package in installed if package["name"].startswith("torch")]
    assert run("python", "-c", "import accelbench_provider as a; print(a.__file__)").startswith(
        str(venv)
    )

    providers = run("airflow", "providers", "list", "--output", "plain").splitlines()
    assert any(line.startswith("accelbench ") for line in providers)
    settings = run("airflow", "config", "list", "--section", "accelbench").splitlines()
    assert {line.partition("=")[0].strip("# ") for line in settings} >= set(SETTINGS)

    (tmp_path / "fleet.yaml").write_text(FLEET.format(python=json.dumps(TORCH_PYTHON)))
    run("accelbench", "run", "fleet.yaml", "--results", "results")
    lines = run("accelbench", "results", "results", "--format", "jsonl").splitlines()
    headlines = [record for record in map(json.loads, lines) if record["metric"] == "step_time"]
    assert [(record["name"], record["status"]) for record in headlines] == [
        ("mlp/eval/eager", "ok")
    ]
    page = Path(run("accelbench", "report", "results", "-o", "report").strip())
    assert "Yes, on its one target" in page.read_text()
