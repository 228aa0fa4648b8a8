"""A TorchBench model as a subject.

TorchBench supplies the module and its inputs, and the step is ours, as it is in pytorch/xla's
runner. Its own `invoke()` returns nothing from training, which leaves nothing to compare.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from accelbench_provider.runner.measuring.problems import Unmeasurable, Unsupported
from accelbench_provider.runner.measuring.subjects import Subject, seed_everything
from accelbench_provider.wire.checkout import models_folder
from accelbench_provider.wire.plan import Device, Experiment, Model


class _Subject(Subject):
    def move(self, device: torch.device, dtype: torch.dtype) -> None:
        """Many of these models keep tensors, or their device, where `Module.to` does not look."""
        super().move(device, dtype)
        for module in self.module.modules():
            for name, value in list(vars(module).items()):
                if isinstance(value, Tensor):
                    cast = value.to(dtype) if value.is_floating_point() else value
                    vars(module)[name] = cast.to(device)
                elif name == "device" and str(value) == "cpu":
                    vars(module)[name] = type(value)(device)


def check_skip_rules(experiment: Experiment, kind: Device, device_name: str) -> None:
    """Raise if the model's metadata.yaml lists this mode or device as not implemented."""
    model = experiment.model
    folder = models_folder(str(model.checkout)) / model.name
    metadata = _package(model).get_metadata_from_yaml(str(folder)) or {}
    devices = [kind, device_name, *(["xla"] if experiment.uses_xla(kind) else [])]
    ours: dict[str, list[Any]] = {"test": [experiment.mode], "device": devices, "extra_args": [[]]}
    for rule in metadata.get("not_implemented") or ():
        if all(rule[key] in values for key, values in ours.items() if key in rule):
            terms = ", ".join(f"{key}: {value}" for key, value in rule.items())
            raise Unsupported(f"{model.name}/metadata.yaml has not_implemented for {terms}.")


def build(experiment: Experiment, device: torch.device) -> Subject:
    """Built on the GPU if it runs there, as some models insist, and else on the CPU.

    Either is where eager's copy is built, so the two get the same numbers.
    """
    model, mode = experiment.model, experiment.mode
    package = _package(model)
    rules: Any = importlib.import_module("torchbenchmark.util.env_check")
    # Every model seeds itself from this as it is built.
    rules.MAIN_RANDOM_SEED = experiment.method.seed
    with _keeping_precision(), _refusals(experiment):
        kind = package.load_model_by_name(model.name)
        if kind is None:
            raise Unmeasurable(f"{model.name}/__init__.py defines no Model.")
        # Left to choose, TorchBench takes a batch size for each device, and fp16 or AMP on CUDA.
        batch_size = model.batch_size or getattr(kind, f"DEFAULT_{mode.upper()}_BSIZE", None)
        seed_everything(experiment.method.seed)
        benchmark = kind(
            test=mode,
            device="cuda" if device.type == "cuda" else "cpu",
            batch_size=batch_size,
            extra_args=["--precision", "fp32"],
        )
        _raise_if_lacking(benchmark, mode)
        module, inputs = benchmark.get_module()
    if batch_size not in (None, benchmark.batch_size) and model.batch_size:
        raise Unsupported(
            f"batch_size is {batch_size}, but {model.name} makes a batch of {benchmark.batch_size}."
        )
    if not isinstance(module, nn.Module):
        raise Unmeasurable(f"{model.name}'s get_module() gave {type(module).__name__}, no module.")

    if mode == "train" and (events := sys.modules.get("detectron2.utils.events")):
        # Its models log to one as they train. It stays open until the process ends.
        events.EventStorage().__enter__()
    subject = _Subject(module, benchmark.batch_size)
    subject.feed(inputs)
    subject.switch_off_dropout()
    subject.evaluates_with_grad = model.name in getattr(rules, "USE_GRAD_IN_INFERENCE", ())
    return subject


def _package(model: Model) -> Any:
    # First, so that no installed copy stands in for the checkout whose models were listed.
    if model.checkout not in sys.path:
        sys.path.insert(0, str(model.checkout))
    return importlib.import_module("torchbenchmark")


@contextlib.contextmanager
def _keeping_precision() -> Iterator[None]:
    """A model's code may lower the precision, which its records would then misstate."""
    matmul, convolution = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    yield
    torch.set_float32_matmul_precision(matmul)
    torch.backends.cudnn.allow_tf32 = convolution


@contextlib.contextmanager
def _refusals(experiment: Experiment) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        model, reason = experiment.model, " ".join(str(error).split())
        size = f" at batch size {model.batch_size}" if model.batch_size else ""
        refusal = f"{model.name} does not implement {experiment.mode}{size}"
        raise Unsupported(f"{refusal}: {reason}" if reason else f"{refusal}.") from error


class _Computing(BaseException):
    """Passes through a model's own `except Exception`."""


class _Tripwire(TorchFunctionMode):
    def __torch_function__(self, *call: Any, **options: Any) -> Any:
        raise _Computing


def _raise_if_lacking(benchmark: Any, mode: str) -> None:
    """A model says that it lacks a mode only when called, by raising the error or returning it.

    One that has the mode is stopped at its first tensor operation, so this costs no step.
    """
    method = getattr(benchmark, mode, None)
    if method is None and mode == "train":
        method = getattr(benchmark, "forward", None)
    if method is None:
        raise NotImplementedError
    with contextlib.suppress(_Computing), _Tripwire():
        if isinstance(answer := method(), NotImplementedError):
            raise answer
