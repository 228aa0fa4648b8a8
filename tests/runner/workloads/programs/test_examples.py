"""The fleets in configs/examples, on an emulated cloud, with small projects behind their URLs."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from accelbench_provider.reporting.terminal import tables
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from tests.comparison.helpers import on_cloud
from tests.runner.workloads.programs.helpers import Rented, commit, git, stored_bytes, write
from tests.runner.workloads.programs.test_suites import CHECKOUT
from tests.support.command import accelbench
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "configs" / "examples"
TRAINER = {
    "scripts/install.sh": "#!/bin/sh\ntouch installed",
    "scripts/train.py": """
        import os, sys
        given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
        assert os.path.exists("installed")
        print("logged in with", os.environ["WANDB_API_KEY"])
        for epoch in range(int(given["--epochs"])):
            print(f"epoch {epoch} took {int(given['--channels']) / 10} s")
        print("loss", len(os.listdir(given["--data"])))
        open(given["--checkpoint"], "w").write(given["--channels"])
    """,
}
PREDICTOR = {
    "experiments/measure.sh": """
        #!/bin/sh
        printf 'name,value,unit,predicted_for\\nresnet,20,ms,\\nresnet,8,ms,A100\\n' > "$1/e2e.csv"
    """
}
LIBRARY = {
    "ci/install-pinned-environment.sh": "#!/bin/sh\n",
    "setup.py": "open('built.py', 'w').write('def work(): return 1')",
    "benchmarks/test_llm.py": "raise MemoryError",
    "benchmarks/test_work.py": """
        from built import work
        def test_work(benchmark): benchmark.pedantic(work, rounds=3)
    """,
}


def run_example(cloud, name, *, env=None, **form):
    fleet = load_fleet(EXAMPLES / name)
    (chosen,) = apply_form([Group(fleet.workloads, fleet.targets[0])], form).values()
    (workload,) = chosen.workloads
    rental = Rented(cloud, chosen.target, workload.changed(env=workload.env | (env or {})))
    assert rental.whole() is None
    return rental.measured


def test_every_example_is_run_here():
    source = Path(__file__).read_text()
    assert [path.name for path in EXAMPLES.iterdir() if f'"{path.name}"' not in source] == []


@pytest.mark.extended
def test_the_training_example_runs_from_the_command_line(tmp_path, github):
    revision = commit(github / "example/trainer.git", TRAINER)
    write(tmp_path / "samples", {str(number): "x" for number in range(5)})
    results, key = tmp_path / "results", "a-key-of-ours"
    params = [f"dataset={tmp_path}/samples", "samples=3", "channels=8,64", "devices=cuda,cpu"]
    command = ["run", EXAMPLES / "training.yaml", "--emulate", "--results", results]
    command += [word for param in params for word in ("--param", param)]

    mistaken = accelbench(*command, "--param", "ref=mian")
    assert (mistaken.returncode, "Did you mean 'main'?" in mistaken.stderr) == (2, True)
    run = accelbench(*command, WANDB_API_KEY=key)
    assert run.returncode == 0, run.stderr
    assert run.stdout.endswith("resources left: 0\n")
    assert f"source {revision[:19]}" in run.stdout
    speed_ups = [line.split() for line in run.stdout.partition("Speed-up")[2].splitlines()]
    name = "train[blocks=16,channels=64,epochs=5,largest_sample=25MB,samples=3]"
    assert [name, "epoch_time", "6.40", "s", "6.40", "s", "1.00x"] in speed_ups
    assert b"logged in with ***" in stored_bytes(results)
    assert key.encode() not in stored_bytes(results) + (run.stdout + run.stderr).encode()

    fetched = accelbench("artifacts", results, "--experiment", name, "-o", tmp_path, "--json")
    artifacts = [json.loads(line) for line in fetched.stdout.splitlines()]
    assert [Path(artifact["path"]).read_text() for artifact in artifacts] == ["64", "64"]
    assert [Path(artifact["url"]).read_text() for artifact in artifacts] == ["64", "64"]


def test_the_cross_device_example_records_measurements_and_predictions(cloud, github):
    commit(github / "example/predictor.git", PREDICTOR)
    run = run_example(cloud, "cross_device.yaml")
    found = [(r.value, r.predicted_for) for r in run.records if r.name == "habitat/resnet"]
    assert (found, list(run.artifacts())) == ([(0.02, None), (0.008, "A100")], ["e2e.csv"])
    (table,) = (part for part in tables(run.records) if hasattr(part, "columns"))
    assert "habitat/resnet (predicted for A100)" in map(str, table.columns[0].cells)


def test_the_userbenchmark_example_runs_what_is_scheduled(cloud, github):
    commit(github / "pytorch/benchmark.git", CHECKOUT | {"install.py": ""})
    run = run_example(cloud, "userbenchmarks.yaml")
    statuses = {record.name: record.status for record in run.all("wall_time")}
    assert statuses == {"crashes": "failed", "silent": "failed", "works": "ok"}


def test_the_pull_request_fleet_compares_a_head_with_its_base(cloud, github, monkeypatch):
    folder = github / "example/library.git"
    base = commit(folder, LIBRARY)
    head = commit(folder, {"benchmarks/test_work.py": "exit(1)"})
    git(folder, "update-ref", "refs/pull/12/head", head)
    quick = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "pytest_benchmark.plugin"}
    fleet = load_fleet(ROOT / "configs/pull_request.yaml")
    workload = fleet.workloads[0].changed(env=fleet.workloads[0].env | quick)
    run = on_cloud(
        cloud, monkeypatch, workload, fleet.targets[0], pull_request=12, base=base
    ).whole()
    # Two rounds seldom settle a verdict.
    assert run.errors.pop("verdict", "undecided").startswith("undecided")
    assert run.errors == {}
    assert sorted((r.revision, r.chips_used, r.process) for r in run.records("time")) == sorted(
        itertools.product((base, head), (0, 1), (0, 1))
    )
    assert len(run.verdict["results"]) == 2
    assert cloud.resources() == []


@pytest.mark.extended
def test_guidellm_measures_transformers_serve(tmp_path):
    """Opt in by naming the `.venv-serving` of an earlier run, which has also cached the model."""
    if not (tools := os.environ.get("ACCELBENCH_TEST_SERVING_TOOLS")):
        pytest.skip("ACCELBENCH_TEST_SERVING_TOOLS names no environment with guidellm")
    (tmp_path / ".venv-serving").symlink_to(Path(tools).resolve())
    fleet, results = shutil.copy(EXAMPLES / "serving.yaml", tmp_path), tmp_path / "results"
    sizes = ["--param", "requests=4", "--param", "output_tokens=8"]
    done = accelbench("run", fleet, "--results", results, *sizes, HF_HUB_OFFLINE="1")
    logs = accelbench("logs", results).stdout
    assert done.returncode == 0, done.stdout + done.stderr + logs
    assert logs.count("starting its server") == 1
    lines = accelbench("results", results, "--format", "jsonl").stdout.splitlines()
    values = {}
    for record in map(json.loads, lines):
        values.setdefault(record["variant"], {})[record["metric"]] = record["value"]
    one, two = (values[variant] for variant in sorted(filter(None, values)))
    for load in (one, two):
        assert load["failed_requests"] == 0
        assert 0 < load["time_to_first_token"] < load["request_latency"]
        assert 0 < load["time_per_output_token"] < load["request_latency"]
        assert 1 < load["tokens_per_second"] / load["requests_per_second"] <= 8.01
