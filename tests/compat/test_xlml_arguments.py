import enum
from datetime import datetime, timedelta, timezone

import pytest
from airflow.providers.common.compat.sdk import DAG

from accelbench_provider import SpecError
from accelbench_provider.compat import xlml
from accelbench_provider.protocol.options import why_unsupported
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.planning import Run, make_plan

TPU = {
    "tpu_version": "4",
    "tpu_cores": 8,
    "project": "team",
    "tpu_zone": "us-central2-b",
    "runtime_version": "tpu-ubuntu2204-base",
    "time_out_in_min": 60,
}
GPU = {
    "machine_type": "g2-standard-16",
    "image_family": "common-cu124-debian-11",
    "accelerator_type": "nvidia-l4",
    "gpu_zone": "us-central1",
    "time_out_in_min": 60,
    "test_version": "2.7",
}


def tpu(**arguments):
    with DAG("old", schedule=None):
        return xlml.get_torchbench_tpu_config(**TPU | arguments)


def gpu(**arguments):
    return xlml.get_torchbench_gpu_gke_config(**GPU | arguments)


@pytest.mark.parametrize(
    ("flags", "key", "expected"),
    [
        ("--test=eval", "modes", ("eval",)),
        ("--xla=None", "backends", ("eager", "inductor")),
        ("--xla PJRT --dynamo None", "backends", ("xla",)),
        ("--dynamo=inductor --dynamo=openxla", "backends", ("inductor", "openxla")),
        ("--batch-size 8 --progress-bar", "batch_size", 8),
        ("", "matmul_precision", "high"),
        ("--disable-tf32", "matmul_precision", "highest"),
        ("--repeat=50", "steps", 50),
        ("--subprocess-timeout=600", "experiment_timeout", timedelta(minutes=10)),
        ("--filter-by-single-graph", "compile_options", {"fullgraph": True}),
        ("--xla-flags='--a=1 --b=$(id)'", "env", {"XLA_FLAGS": "--a=1 --b=$(id)"}),
    ],
)
def test_a_flag_takes_effect(flags, key, expected):
    assert getattr(gpu(extraFlags=flags).workload, key) == expected


def test_each_chip_gets_the_old_runners_precisions_or_the_nearest_that_it_has():
    v100 = gpu(accelerator_type="nvidia-tesla-v100", machine_type="n1-standard-16", count=2)
    (on_tpu,) = tpu().get_child_by_label("plan").benchmark_group.workloads
    assert on_tpu.dtype == {"eval": "bfloat16", "train": "amp-bfloat16"}
    assert gpu().workload.dtype == {"eval": "bfloat16", "train": "amp-float16"}
    assert v100.workload.dtype == {"eval": "float16", "train": "amp-float16"}


def test_several_sets_of_xla_flags_become_variants():
    variants = gpu(extraFlags="--xla-flags=--a --xla-flags=--b").workload.variants
    assert [variant.env["XLA_FLAGS"] for variant in variants.values()] == ["--a", "--b"]


@pytest.mark.parametrize(
    ("model_name", "flags", "expected"),
    [
        ("", "--filter=hf_bert", ["hf_Bert", "hf_Bert_large"]),
        ("all", "-k '^hf_Bert$|^resnet.*8$'", ["hf_Bert", "resnet18"]),
        ("hf_Bert", "--filter=hf_Bert", ["hf_Bert"]),
        ("hf_T5*", "--filter=e$ -x large", ["hf_T5_base", "hf_T5_generate"]),
    ],
)
def test_filters_search_names_as_the_old_runner_did(model_name, flags, expected):
    assert (
        list(gpu(model_name=model_name, extraFlags=flags).workload.known_models().listed)
        == expected
    )


@pytest.mark.parametrize(
    ("build", "arguments", "expected"),
    [
        (gpu, {"extraFlags": "--test=eval --dump-hlo"}, "extraFlags: --dump-hlo has no"),
        (gpu, {"extraFlags": "--filter=resnet(18|50)"}, "extraFlags: --filter=.* than a glob"),
        (gpu, {"extraFlags": "--filter"}, "write --filter=VALUE"),
        (gpu, {"extraFlags": "--filter='open"}, "extraFlags: .* no closing quotation"),
        (gpu, {"extraFlags": "--filter=nothing_like_it"}, "extraFlags: .*no TorchBench model"),
        (gpu, {"extraFlags": "--batch-size=many"}, "--batch-size takes a whole number"),
        (gpu, {"extraFlags": "--xla=XRT"}, "--xla=XRT selects no backend"),
        (gpu, {"extraFlags": "--accelerator=tpu"}, "--accelerator=tpu contradicts"),
        (gpu, {"extraFlags": "--xla=PJRT", "test_version": "R2_8"}, "2.8 has no XLA on CUDA"),
        (gpu, {"extraFlags": "--filter=vgg", "model_name": "dcgan"}, "--filter leaves none"),
        (gpu, {"model_name": "BERT_pytoch"}, "model_name .*Did you mean 'BERT_pytorch'"),
        (gpu, {"use_xla2": True}, "use_xla2"),
        (gpu, {"count": 2}, "g2-standard-16 has 1 L4, not 2"),
        (gpu, {"accelerator_type": "nvidia-h200-80gb"}, "accelerator_type: "),
        (gpu, {"image_family": "debian-12"}, "image_family: .* names no CUDA"),
        (gpu, {"image_family": "common-cu128-debian-12"}, "image_family: .* has cu126"),
        (gpu, {"test_version": xlml.VERSION.R2_5_1}, "test_version: there is no image for 2.5.1"),
        (tpu, {"extraFlags": "--dynamo=inductor"}, "--dynamo=inductor selects no backend on tpu"),
        (tpu, {"test_version": xlml.VERSION.NIGHTLY}, "test_version: torch_xla has no nightly"),
        (tpu, {"preemptible": True}, "reserved and preemptible are both true"),
        (tpu, {"tpu_cores": 7}, "tpu_version and tpu_cores: .*there is no v4-7"),
        (tpu, {"runtime_version": "v2-alpha-tpuv5"}, "Leave runtime_version out"),
        (tpu, {"time_out_in_min": 0}, "time_out_in_min: "),
    ],
)
def test_what_cannot_take_effect_is_refused_by_name(build, arguments, expected):
    with pytest.raises(SpecError, match=f"get_torchbench_.*{expected}"):
        build(**arguments)


def test_a_release_without_xla_on_cuda_plans_those_backends_as_skipped():
    task = gpu(test_version=xlml.VERSION.R2_8)
    (selection,) = apply_form([Group((task.workload,), task.target)], {}).values()
    assert task.target.build(selection.workloads).tag == "2.8-cu128"
    run = Run("old", "tests", datetime.now(timezone.utc), "run")
    (workload,) = make_plan(run, selection.workloads, task.target, smoke=False).workloads
    skipped = {b: bool(why_unsupported("cuda", b, workload.release)) for b in workload.backends}
    assert skipped == {"eager": False, "inductor": False, "xla": True, "openxla": True}


def test_image_family_is_the_lowest_cuda_version_to_use():
    task = gpu(test_version="2.9", image_family="common-cu129-ubuntu-2204")
    assert task.target.build([task.workload]).tag == "2.9-cu130"


def test_a_teams_own_version_enum_is_read_by_name():
    theirs = enum.Enum("VERSION", ["NIGHTLY", "R2_6"])
    assert gpu(test_version=theirs.R2_6).workload.release == "2.6"
    assert gpu(test_version=theirs.NIGHTLY).workload.release == "nightly"


def test_a_tpu_with_no_version_shows_the_release_that_it_measures():
    group = tpu()
    assert group.group_id == "tpu-v4-8-release-2-9"
    assert "torch_xla has no nightly, so this measures 2.9" in group.tooltip
    assert tpu(test_version="2.9").group_id == "tpu-v4-8"
