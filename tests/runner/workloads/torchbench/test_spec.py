import json
import shutil
from datetime import datetime, timezone

import pytest

from accelbench_provider import GkePool, Local, Models, SpecError, TorchBench, TpuVm
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.pairing import check_workloads
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.settings import Settings
from tests.runner.workloads.torchbench.miniature import CHECKOUT, MODELS, suite
from tests.support.command import accelbench

TPU = {"tpu": "v4-8", "zones": "us-central2-b"}
IN_THE_IMAGE = ["BERT_pytorch", "hf_Bert", "hf_New", "my_net", "resnet18", "resnet50"]


def write(folder, target, **workload):
    path = folder / "fleet.yaml"
    lines = [f"  {key}: {json.dumps(value)}" for key, value in workload.items()]
    head = ["name: fleet", f"targets: [{json.dumps(target)}]", "workload:", "  kind: TorchBench"]
    path.write_text("\n".join([*head, *lines]))
    return path


def chosen(workloads, default_models=None, **form):
    """What each workload would measure on a TPU whose image has IN_THE_IMAGE."""
    target = TpuVm(**TPU)
    (selection,) = apply_form([Group(workloads, target)], form, default_models).values()
    run = Run("fleet", "tests", datetime.now(timezone.utc), "run")
    return [
        w.model_filter.choose(IN_THE_IMAGE) if w.model_filter else [m.name for m in w.models]
        for w in make_plan(run, selection.workloads, target, selection.smoke).workloads
    ]


@pytest.mark.parametrize(
    ("workload", "models", "expected"),
    [
        ({}, None, IN_THE_IMAGE),
        ({"exclude": "HF_*, resnet*"}, "all", ["BERT_pytorch", "my_net"]),
        ({}, "bert_PYTORCH", ["BERT_pytorch"]),
        ({}, "hf_*", ["hf_Bert", "hf_New"]),
        ({"models": "resnet*", "exclude": "resnet50"}, "*net*", ["resnet18"]),
        ({"models": "resnet*"}, "hf_bert resnet18", ["hf_Bert", "resnet18"]),
        ({"checkout": "/opt/benchmark"}, "MY_NET", ["my_net"]),
        ({"checkout": "/opt/benchmark", "models": "my_*"}, "all", ["my_net"]),
    ],
)
def test_the_forms_globs_narrow_the_fleets_models_and_its_names_may_add(workload, models, expected):
    assert chosen([TorchBench(**workload)], models=models) == [expected]


def test_in_a_fleet_of_both_kinds_each_name_goes_to_the_workloads_that_have_it():
    both = [Models("mlp, resnet18"), TorchBench("resnet*")]
    assert chosen(both, models="resnet18") == [["resnet18"], ["resnet18"]]
    assert chosen(both, models="gpt2, hf_Bert") == [["gpt2"], ["hf_Bert"]]
    assert chosen(both, models="mlp") == [["mlp"]]


def test_one_default_models_setting_serves_fleets_of_either_kind():
    staging = ["mlp", "BERT_pytorch"]
    assert chosen([Models()], staging) == [["mlp"]]
    assert chosen([TorchBench()], staging) == [["BERT_pytorch"]]
    assert chosen([TorchBench()], staging, models="hf_Bert") == [["hf_Bert"]]
    with pytest.raises(SpecError, match=r"default_models: .* no mlp\. Add one .* BERT_pytorch"):
        chosen([TorchBench()], ["mlp"])
    with pytest.raises(SpecError, match=r"default_models: .* Did you mean 'BERT_pytorch'"):
        chosen([TorchBench()], ["mlp", "BERT_pytoch"])


def test_a_typo_in_the_form_is_caught_before_anything_is_rented():
    with pytest.raises(SpecError, match="Did you mean 'hf_Bert'"):
        apply_form([Group((TorchBench(),), TpuVm(**TPU))], {"models": "hf_Brt"})


def test_a_smoke_test_runs_the_tiny_built_in_model_in_torchbenchs_image():
    assert chosen([TorchBench(repeats=3)], ["gpt2"], smoke=True) == [["mlp"]]
    target = GkePool("L4", cluster="us-central1/bench", project="mine")
    (selection,) = apply_form(
        [Group((TorchBench(release="2.9"),), target)], {"smoke": True}
    ).values()
    resolved = target.resolved(Settings(image_repository="example.com/ours"), selection.workloads)
    assert resolved.image == "example.com/ours/torchbench:2.9-cu128"


def test_a_local_target_needs_its_checkout_unless_it_is_a_smoke_test(tmp_path):
    groups = [Group((suite(checkout=tmp_path),), Local())]
    with pytest.raises(SpecError, match=f"there is no TorchBench checkout at {tmp_path}"):
        apply_form(groups, {})
    assert apply_form(groups, {"smoke": True})["local-cpu"].workloads[0].models == ("mlp",)


def test_only_two_workloads_of_one_kind_can_be_mistaken_for_each_other():
    check_workloads([Models("resnet18", batch_size=2), TorchBench("resnet18", batch_size=2)])
    check_workloads([TorchBench(exclude="hf_*"), TorchBench("hf_*")])
    with pytest.raises(SpecError, match="both measure torchbench/resnet18/eval/eager"):
        check_workloads([TorchBench(), TorchBench("RESNET18")])


@pytest.mark.parametrize(
    ("target", "workload", "expected"),
    [
        (TPU, {"models": "BERT_pytoch"}, r":5: .*Did you mean 'BERT_pytorch'\?.*set `checkout: "),
        (TPU, {"exclude": "detectron3_*"}, r":5: .*no TorchBench model matches 'detectron3_\*'"),
        (TPU, {"exclude": "all"}, ":5: exclude leaves none"),
        (TPU, {"quarantine": "yolo3"}, ":5: .*Did you mean 'yolov3'"),
        (TPU, {"params": {"depth": 4}}, ":5: params reach your own model functions"),
        (TPU, {"checkout": "benchmark"}, "benchmark is relative, and tpu-v4-8 has only"),
        (TPU, {"checkout": "gs://bucket/benchmark"}, ":5: .*is not a folder"),
        ({"local": "cpu"}, {"checkout": str(CHECKOUT), "models": "tinynet"}, ":6: .*'Tiny_Net'"),
    ],
)
def test_a_mistake_in_a_fleet_file_is_refused_with_its_line(tmp_path, target, workload, expected):
    with pytest.raises(SpecError, match=expected):
        load_fleet(write(tmp_path, target, **workload))


def test_a_key_of_torchbenchs_on_another_kind_names_its_kind(tmp_path):
    path = write(tmp_path, TPU, checkout="/opt/benchmark")
    path.write_text(path.read_text().replace("TorchBench", "models"))
    with pytest.raises(SpecError, match="checkout belongs to `kind: torchbench`"):
        load_fleet(path)


def test_plan_lists_the_models_of_a_checkout_beside_the_fleet_file(tmp_path):
    shutil.copytree(CHECKOUT, tmp_path / "beside")
    shown = accelbench("plan", write(tmp_path, {"local": "cpu"}, checkout="beside")).stdout
    assert f"local-cpu: {4 * len(MODELS)} experiments" in shown
    assert ", ".join(MODELS) in " ".join(shown.split())


@pytest.mark.parametrize(
    ("workload", "size"),
    [({}, "about 12 experiments"), ({"checkout": "/opt/tb"}, "only the machine can count")],
)
def test_plan_does_not_claim_to_know_what_an_image_holds(tmp_path, workload, size):
    shown = accelbench("plan", write(tmp_path, TPU, models="pyhpc_*", **workload)).stdout
    assert size in shown
    assert "listed on the machine" in " ".join(shown.split())
