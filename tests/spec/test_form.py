import pytest

from accelbench_provider import GkePool, Local, Models, SpecError, TpuVm
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group

SUITE = Models(["resnet18", "resnet50", "bert_tiny", "my.models:Big"], params={"depth": 2})
TARGETS = [Local("cpu"), GkePool("H100", count=8), TpuVm("v4-8", zones="us-central2-b")]
GROUPS = [Group((SUITE,), target) for target in TARGETS]


def workload(form, **options):
    (only,) = apply_form(GROUPS, form, **options)["local-cpu"].workloads
    return only


def skipped(form):
    return [name for name, selection in apply_form(GROUPS, form).items() if selection.skipped]


@pytest.mark.parametrize(
    ("given", "models"),
    [
        ("resnet18", ["resnet18"]),
        ("RESNET*", ["resnet18", "resnet50"]),
        ("resnet18,bert_tiny", ["resnet18", "bert_tiny"]),
        (" resnet18  Bert_Tiny, ", ["resnet18", "bert_tiny"]),
        (["resnet18", "bert*"], ["resnet18", "bert_tiny"]),
        ("my.models:big", ["my.models:Big"]),
        ("GPT2", ["gpt2"]),
        *((everything, list(SUITE.models)) for everything in ("all", "ALL", "", None, [])),
    ],
)
def test_a_model_filter_takes_names_globs_and_lists_in_any_case(given, models):
    assert list(workload({"models": given}).models) == models


def test_default_models_applies_until_the_form_gives_a_filter():
    assert workload({}, default_models=["bert_tiny"]).models == ("bert_tiny",)
    assert workload({"models": "all"}, default_models=["bert_tiny"]).models == SUITE.models


def test_targets_that_a_filter_leaves_nothing_to_do_are_skipped():
    assert skipped({"targets": "TPU-*, local-cpu"}) == ["h100-x8"]
    assert skipped({"backends": "inductor"}) == ["tpu-v4-8"]
    assert skipped({}) == []


def test_smoke_runs_one_tiny_model_once():
    smoke = workload({"smoke": True, "repeats": 5})
    assert (smoke.models, smoke.repeats) == (("mlp",), 1)
    assert smoke.timeout.total_seconds() == 1800


@pytest.mark.parametrize("form", [{"smoke": True}, {"models": "mlp"}])
def test_a_stand_in_model_tries_the_backends_of_every_workload_once(form):
    backends = {"gpt2": "eager", "vgg16": "eager xla", "alexnet": "xla"}
    workloads = tuple(Models(model, backends=own) for model, own in backends.items())
    chosen = apply_form([Group(workloads, Local())], form)["local-cpu"].workloads
    assert [(w.models, w.backends) for w in chosen] == [
        (("mlp",), ("eager",)),
        (("mlp",), ("xla",)),
    ]


def test_a_filter_that_goes_beyond_the_fleet_is_meant_for_every_workload():
    workloads = (Models("mlp", backends="eager"), Models("gpt2", backends="xla"))
    chosen = apply_form([Group(workloads, Local())], {"backends": "eager, inductor"})["local-cpu"]
    assert [w.backends for w in chosen.workloads] == [("eager", "inductor")] * 2


def test_the_forms_release_outranks_the_workloads_and_the_targets():
    groups = [Group((Models(release="2.8"),), Local(release="2.7"))]
    assert apply_form(groups, {"release": "2.10"})["local-cpu"].target.release == "2.10"


def test_the_workloads_own_parameters_keep_their_types():
    changed = workload({"depth": "12", "batch_size": 4, "dtype": "BF16", "modes": "Train"})
    assert (changed.params, changed.batch_size) == ({"depth": 12}, 4)
    assert (changed.dtype, changed.modes) == ("bfloat16", ("train",))


@pytest.mark.parametrize(
    ("form", "said"),
    [
        ({"models": "resnet81"}, "Did you mean 'resnet18'"),
        ({"models": "resnet18 vgg*"}, "matches 'vgg\\*'"),
        ({"models": "os:getcwd"}, "no model matches"),
        ({"targets": "h100-x4"}, "Did you mean 'h100-x8'"),
        ({"modes": "training"}, "Did you mean 'train'"),
        ({"targets": "tpu*", "backends": "inductor"}, "nothing is left to run"),
        ({"depth": "deep"}, "depth should be a whole number"),
        ({"models": ","}, "names nothing"),
        ({"batch_size": 0}, "batch_size"),
        ({"release": 2.1}, "Quote it"),
    ],
)
def test_a_wrong_form_is_refused_with_the_nearest_name(form, said):
    with pytest.raises(SpecError, match=said):
        apply_form(GROUPS, form)
