"""The list of models is made on the machine. None of these tests lets the runner import torch."""

import shutil
from dataclasses import replace

import pytest

from accelbench_provider.protocol.codec import encode
from accelbench_provider.protocol.layout import DISCOVERED_MODELS, PLAN
from accelbench_provider.results.judgement import judge
from tests.runner.workloads.torchbench.miniature import CHECKOUT, suite
from tests.support.command import accelbench
from tests.support.runs import Measured, add_attempt, measured, planned, start_runner

pytestmark = pytest.mark.slow


def run_idly(files, attempt=1, worker=0):
    start_runner(files, attempt, worker).wait()
    return Measured(files)


def idle_plan(folder, *workloads):
    """XLA on CUDA is skipped at this release before anything is imported."""
    files = planned(folder, *workloads)
    files.replace(PLAN, encode(replace(files.plan(), device="cuda")))
    return files


def idle(models="all", **options):
    return suite(models, modes="eval", backends="xla", release="2.9", **options)


@pytest.fixture
def checkout(tmp_path):
    return shutil.copytree(CHECKOUT, tmp_path / "checkout")


def test_a_plan_whose_models_were_never_listed_cannot_pass(tmp_path):
    files = planned(tmp_path, suite())
    assert not files.plan().is_resolved
    judgement = judge(files, final=False)
    assert judgement.problems == ("TorchBench's models were never listed, so nothing ran",)


def test_a_replacement_machine_keeps_the_first_list_and_runs_what_is_left(tmp_path, checkout):
    files = idle_plan(tmp_path, idle("r*", exclude="RETURNS, reader", checkout=checkout))
    add_attempt(files, workers=2)
    assert [record.model for record in run_idly(files).all()] == ["raises"]
    assert "1 of 2 experiments never ran" in judge(files, final=False).problems
    listed = files.read(DISCOVERED_MODELS)
    assert listed.startswith(b'{"format":1,')

    models = checkout / "torchbenchmark" / "models"
    shutil.copytree(models / "raises", models / "recent")
    add_attempt(files, 2)
    records = run_idly(files, 2).all()
    assert [(r.model, r.attempt) for r in records] == [("raises", 1), ("resnet18", 2)]
    assert files.read(DISCOVERED_MODELS) == listed
    logs = accelbench("logs", tmp_path, "--experiment", "resnet18")
    assert "torchbench/resnet18/eval/xla, process 0: skipped" in logs.stdout


def test_a_definition_follows_the_models_code_and_the_commit_is_recorded(tmp_path, checkout):
    def record(name, folder):
        files = idle_plan(tmp_path / name, idle("raises", checkout=folder))
        add_attempt(files)
        return run_idly(files).one("torchbench/raises")

    (checkout / ".git").mkdir()
    (checkout / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
    (checkout / ".git" / "packed-refs").write_text(f"# packed\n{'a' * 40} refs/heads/main\n")
    first, moved = record("first", CHECKOUT), record("moved", checkout)
    assert moved.definition_hash == first.definition_hash
    assert moved.versions["torchbench_commit"] == "a" * 40
    (checkout / "torchbenchmark" / "models" / "raises" / "layers.py").write_text("DEPTH = 2\n")
    assert record("changed", checkout).definition_hash != first.definition_hash


def test_a_filter_that_matches_nothing_on_the_machine_fails_with_the_nearest_name(tmp_path):
    run = measured(tmp_path, suite("resnet18, tiny_nte"))
    expected = "models: no TorchBench model matches 'tiny_nte'. Did you mean 'Tiny_Net'?"
    assert run.marker("failed").detail == expected
    assert run.all() == []
    assert run.files.read(DISCOVERED_MODELS) is None


@pytest.mark.parametrize("emulated", [False, True])
def test_a_machine_with_no_checkout_says_so(tmp_path, emulated):
    files = planned(tmp_path, suite(checkout=tmp_path / "absent"))
    files.replace(PLAN, encode(replace(files.plan(), emulated=emulated)))
    add_attempt(files)
    detail = run_idly(files).marker("failed").detail
    assert f"there is no TorchBench checkout at {tmp_path / 'absent'}" in detail
    assert ("--smoke" in detail) == emulated
