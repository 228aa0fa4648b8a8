"""Backends of one case share eager's reference runs, and each reaches its own verdict."""

import gc
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import pytest
import torch

from accelbench_provider import Local, Models
from accelbench_provider.runner.workloads.models import shared_reference
from accelbench_provider.runner.workloads.models.accuracy import Reference, compare_with_eager
from accelbench_provider.runner.workloads.models.reference_folder import ReferenceFolder
from accelbench_provider.runner.workloads.models.tolerance import Tolerance, has_nan, is_finite
from accelbench_provider.spec.planning import Run, make_plan

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")


def experiments_of(*args, **options):
    run = Run("fleet", "tests", datetime.now(timezone.utc), "run")
    return make_plan(run, [Models(*args, **options)], Local(), smoke=False).experiments()


@pytest.fixture
def forward_passes():
    passes = []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda *_: passes.append(1) and None
    )
    gc.freeze()
    yield passes
    gc.unfreeze()
    hook.remove()


def test_a_second_backend_runs_no_model_and_gets_the_same_verdict(tmp_path, forward_passes):
    (experiment,) = experiments_of("mlp", modes="train", backends="xla", batch_size=2)
    experiment = replace(
        experiment, model=replace(experiment.model, recipe={"features": 16, "widths": [32, 10]})
    )
    right = Reference(experiment, CPU).expected
    wrong = replace(right, tensors=right.tensors | {"loss": right.tensors["loss"] * 1.01})
    alone = [compare_with_eager(found, experiment, CPU) for found in (wrong, right)]
    assert [comparison.matches for comparison in alone] == [False, True]

    assert compare_with_eager(wrong, experiment, CPU, tmp_path) == alone[0]
    forward_passes.clear()
    assert [compare_with_eager(f, experiment, CPU, tmp_path) for f in (wrong, right)] == alone
    assert not forward_passes


def test_what_exceeds_the_limit_or_cannot_be_written_is_computed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_reference, "MAX_SHARED_BYTES", 60_000)
    for folder, name in ((tmp_path, "fits"), (tmp_path, "over"), (tmp_path / "gone", "lost")):
        value = shared_reference.shared(folder, name, lambda: {"x": torch.ones(10_000)})
        assert value["x"].sum() == 10_000
    assert [path.name for path in tmp_path.iterdir()] == ["fits.pt"]


def test_only_the_backends_of_one_case_of_a_seeded_model_share_a_folder(tmp_path):
    experiments = experiments_of(
        ["mlp", "gpt2", "own:model"],
        backends=["xla", "openxla"],
        dtype=["float32", "bfloat16"],
        batch_size=[1, 2],
        sequence_length=[8, 16],
        variants={"a": None, "b": {"env": {"A": "1"}}},
    )
    references = ReferenceFolder(tmp_path / "reference", experiments, "cpu")
    for experiment in experiments:
        folder = references.prepare(experiment)
        assert (folder is None) == (experiment.model.library == "function")
        if folder and experiment.backend == "xla":
            assert not list(Path(folder).iterdir())
            Path(folder, "case").write_text(repr(replace(experiment, backend="openxla")))
        elif folder:
            assert Path(folder, "case").read_text() == repr(experiment)
    on_gpu = experiments_of("mlp", backends=["eager", "inductor"])
    assert not any(map(ReferenceFolder(tmp_path / "gpu", on_gpu, "cuda").prepare, on_gpu))


@pytest.mark.parametrize("index", [0, 200_000, 299_999])
def test_one_wrong_element_is_found_anywhere_in_a_large_tensor(index):
    expected = torch.linspace(1, 2, 300_000)
    tolerance, found = Tolerance(expected, 1e-3), expected.clone()
    tolerance.allow(tolerance.deviation(expected * (1 + 1e-6)))
    found[index] *= 1.01
    assert f"at element {index}," in tolerance.fault(found)
    assert tolerance.error(found, only_differing=True) == pytest.approx(0.01, rel=1e-3)
    found[index] = torch.nan
    assert (tolerance.fault(found), is_finite(found)) == ("holds NaN", False)


def test_a_sum_that_overflows_or_cancels_is_not_taken_for_a_bad_element():
    assert is_finite(torch.full((4,), 60_000, dtype=torch.float16))
    assert not has_nan(torch.tensor([torch.inf, -torch.inf]))
    assert not is_finite(torch.tensor([1, -torch.inf]))
    for dtype in (torch.bool, torch.uint32, torch.complex64):
        assert is_finite(torch.ones(2, dtype=dtype))
