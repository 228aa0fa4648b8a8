"""In every built-in model and dtype, a sound backend matches and each planted fault is caught."""

import copy
import gc
from dataclasses import replace

import pytest
import torch

from accelbench_provider import Models
from accelbench_provider.protocol.plan import Experiment, Method, VariantPlan
from accelbench_provider.runner.workloads.models import accuracy
from accelbench_provider.runner.workloads.models.accuracy import Reference
from accelbench_provider.spec import catalog
from tests.support.every_model import ON_REQUEST
from tests.support.rounding import rounded_differently

# The marks of the cases that run without being asked for. Many CPUs are slow in 16 bits.
SLICE = {("mlp", dtype): [] for dtype in ("float32", "bfloat16", "float16")}
SLICE["bert_tiny", "float32"] = [pytest.mark.slow]
CASES = [
    pytest.param(name, mode, dtype, marks=SLICE.get((name, dtype), ON_REQUEST))
    for name in catalog.models()
    for mode in ("eval", "train")
    for dtype in ("float32", "bfloat16", "float16")
]
BATCH_NORM = ("densenet", "efficientnet", "mobilenet", "regnet", "resne", "shufflenet")
FAULTS = {
    "sign": torch.neg,
    "zero": torch.zeros_like,
    "doubled": lambda tensor: 2 * tensor,
    "shifted": lambda tensor: tensor.flatten().roll(1).view(tensor.shape),
    "missing": None,
}


def small(name):
    """The model with its own layers and a small input, where its architecture allows one."""
    (model,) = Models(name, batch_size=2).planned_models()
    smaller = {"tokens": 16} if "tokens" in model.recipe else {}
    if "image" in model.recipe and not name.startswith(("vit", "swin", "mixer")):
        smaller = {"image": 96}
    return replace(model, recipe=model.recipe | smaller)


def targets(tensors):
    """The output, the loss, and the first, middle, last and smallest of the weights' gradients."""
    names = [name for name in tensors if not name.startswith("the gradient")]
    weights = [name for name in tensors if name not in names and tensors[name].dim() > 1]
    if weights:
        names += [weights[0], weights[len(weights) // 2], weights[-1]]
        names.append(min(weights, key=lambda name: float(tensors[name].float().norm())))
    return dict.fromkeys(names)


@pytest.fixture(autouse=True)
def _built_once(monkeypatch):
    """Copying a model for each of eager's runs is quicker than drawing its weights again."""
    load, built = accuracy.load_model, {}

    def copy_of(experiment, device, dtype):
        if dtype not in built:
            built[dtype] = load(experiment, device, dtype)
        return copy.deepcopy(built[dtype])

    monkeypatch.setattr(accuracy, "load_model", copy_of)


@pytest.mark.parametrize(("name", "mode", "dtype"), CASES)
def test_a_sound_backend_passes_and_no_planted_fault_does(name, mode, dtype, request):
    gc.freeze()
    request.addfinalizer(gc.unfreeze)
    experiment = Experiment(0, small(name), mode, "xla", VariantPlan(), Method(dtype))
    reference, sound = Reference(experiment, torch.device("cpu")), rounded_differently(experiment)
    comparison = reference.compare(sound)
    # In 16 bits, rounding alone scrambles the gradients of a deep random batch-norm network.
    is_chaotic = mode == "train" and dtype != "float32" and name.startswith(BATCH_NORM)
    assert comparison.matches in ((True, None) if is_chaotic else (True,)), comparison

    missed = []
    for target in targets(sound.tensors):
        for fault, plant in FAULTS.items():
            if fault == "shifted" and target == "loss":
                continue
            # The others are eager's own, which saves comparing them again for each fault.
            tensors = {key: t for key, t in reference.expected.tensors.items() if key != target}
            if plant:
                tensors[target] = plant(sound.tensors[target])
            found = reference.compare(replace(sound, tensors=tensors))
            # A gradient that is scrambled gets no verdict, and must never get a pass.
            is_withheld = is_chaotic and found.matches is None and target.startswith("the gradient")
            if is_withheld:
                print("no verdict:", fault, target)
            elif target not in found.details.get("mismatch", ""):
                missed.append((target, fault, found))
    assert missed == []
