"""Comparing and bisecting from the command line, with real timings of a real repository."""

import json
import subprocess

import pytest
import yaml

from tests.runner.workloads.programs.helpers import commit
from tests.support.command import accelbench
from tests.support.needs import ROOT
from tests.system.containers.programs import component

SUITE = """
    import pytest, library

    @pytest.mark.parametrize("step", ["load", "score", "save"])
    def test_step(benchmark, step):
        benchmark.pedantic(library.run, [step], rounds=5)
"""
LIBRARY = """
    import time
    def run(step):
        time.sleep({{"load": {load}, "score": {score}, "save": 0.02}}[step])
"""
SLOWED = {5: "load", 11: "score"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, seconds, commits = (
        tmp_path_factory.mktemp("contests"),
        {"load": 0.02, "score": 0.02},
        [],
    )
    for number in range(16):
        seconds |= {SLOWED[number]: 0.03} if number in SLOWED else {}
        files = {"benchmarks/test_steps.py": SUITE, "library.py": LIBRARY.format(**seconds)}
        commits.append(commit(folder / "library", files | {"CHANGES": str(number)}))
    workload = {"kind": "pytest", "paths": "benchmarks", "source": {"git": "library"}}
    workload["env"] = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "-p benchmark"}
    targets = [{"local": "cpu"}, {"gpu": "L4", "zones": "us-central1-a"}]
    fleet = {"name": "library", "workload": workload, "compare": {"rounds": 8}, "targets": targets}
    (folder / "fleet.yaml").write_text(yaml.safe_dump(fleet))
    return folder, commits


def test_the_comparison_flags_both_slowdowns_on_an_emulated_node_pool(project):
    folder, commits = project
    ends = ("--param", f"base={commits[0]}", "--param", "head=main")
    options = ("--targets", "l4-x1", "--emulate", "--results", "emulated")
    ran = accelbench("run", "fleet.yaml", *ends, *options, cwd=folder)
    assert ran.returncode == 1, ran.stderr
    assert ran.stdout.startswith("### Benchmarks: 2 regressions")
    assert ran.stdout.endswith("resources left: 0\n")
    assert "These records are emulated" in ran.stdout
    flagged = [line for line in ran.stdout.splitlines() if "**regression**" in line]
    assert sorted(line.split("[")[1].split("]")[0] for line in flagged) == sorted(SLOWED.values())


@pytest.mark.extended
def test_the_bisection_names_both_commits(project):
    folder, commits = project
    ends = ("--good", commits[0], "--bad", "main")
    options = ("--targets", "local-cpu", "--results", "results", "--format", "json")
    ran = accelbench("bisect", "fleet.yaml", *ends, *options, cwd=folder)
    assert ran.returncode == 0, ran.stderr
    found = [
        ([r["commit"] for r in culprit["revisions"]], [r["name"] for r in culprit["results"]])
        for culprit in json.loads(ran.stdout)["culprits"]
        if culprit["confirmed"]
    ]
    assert found == [
        ([commits[number]], [f"benchmarks/test_steps.py::test_step[{step}]"])
        for number, step in SLOWED.items()
    ]


def test_an_unknown_ref_is_bad_input(project):
    options = ("--targets", "local-cpu", "--results", "results")
    ran = accelbench(
        "bisect", "fleet.yaml", "--good", "v0", "--bad", "main", *options, cwd=project[0]
    )
    assert (ran.returncode, ran.stdout) == (2, "")
    assert "has no branch, tag or commit 'v0'" in ran.stderr


def test_the_example_workflow_passes_actionlint():
    path = ROOT / "deploy/github/benchmark.yml"
    linted = subprocess.run([component("actionlint/bin/actionlint"), path], capture_output=True)
    assert linted.returncode == 0, linted.stdout.decode()
