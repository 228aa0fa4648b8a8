"""Checks that a backend computed what eager does.

Every output of the first step is compared, element by element. In training, so are the loss and
each gradient. A difference beyond `TOLERANCES` must be explained by rounding, which up to eleven
more eager runs measure: in a finer dtype, with weights and inputs changed in their last bits, and
with near ties in top-k and sorts broken in other ways. `tolerance` has the bounds.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import math
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from accelbench_provider.protocol.options import compute_dtype
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.runner.workloads.models.building import ModelUnderTest
from accelbench_provider.runner.workloads.models.loading import load_model
from accelbench_provider.runner.workloads.models.own_steps import TrainingResult
from accelbench_provider.runner.workloads.models.pytree import leaves_of, tensors_of
from accelbench_provider.runner.workloads.models.shared_reference import shared
from accelbench_provider.runner.workloads.models.snapshots import inputs_of
from accelbench_provider.runner.workloads.models.steps import make_step, until_updated
from accelbench_provider.runner.workloads.models.tolerance import Deviation, Tolerance, has_nan

# The error, relative to its own value, that any element may have.
TOLERANCES = {"float32": 1e-3, "float16": 1e-2, "bfloat16": 4e-2}
# The relative changes of weights and inputs that stand for another backend's rounding. In 16 bits
# that is the last bit. In float32, long sums and approximated functions lose several bits more.
NUDGES = {
    "float32": (1e-6, 1e-5, 1e-5, 3e-5),
    "float16": (2**-10,) * 4,
    "bfloat16": (2**-7,) * 4,
}
_GRADIENT = "the gradient of "
_SELECTIONS = ("aten::topk", "aten::sort", "aten::sort.stable")


def random_state() -> Tensor:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    return torch.cat([torch.get_rng_state(), *on_gpu])


def on_cpu(tensor: Tensor) -> Tensor:
    """Return a tensor in plain form on the CPU. For a sharded one, every rank must call this."""
    tensor = tensor.detach()
    tensor = (tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor).cpu()
    if tensor.is_nested:
        return torch.cat([part.flatten() for part in tensor.unbind()])
    if tensor.is_quantized or (tensor.is_floating_point() and tensor.element_size() == 1):
        return tensor.dequantize() if tensor.is_quantized else tensor.bfloat16()
    return tensor.to_dense()


def _leaves(result: Any) -> dict[str, Any]:
    if isinstance(result, TrainingResult):
        return leaves_of(result.output) | {"loss": result.loss}
    return leaves_of(result)


def numbers_of(result: Any) -> dict[str, Tensor]:
    """Return a step's tensors, arrays and numbers as tensors on the CPU, by name."""
    leaves = _leaves(result)
    has_tensors = any(isinstance(leaf, Tensor) for leaf in leaves.values())
    found = {}
    for name, leaf in leaves.items():
        if isinstance(leaf, Tensor):
            found[name] = on_cpu(leaf)
        # A number beside tensors may be anything, such as a limit or the time that the step took.
        elif not has_tensors or not isinstance(leaf, int | float) or math.isnan(leaf):
            with contextlib.suppress(TypeError, ValueError, RuntimeError):
                values = leaf.copy() if hasattr(leaf, "copy") else leaf
                found[name] = torch.tensor(values, device="cpu")
    return found


def gradients_of(model: ModelUnderTest, result: Any) -> Iterator[tuple[str, Tensor]]:
    """Yield the gradients of the parameters and inputs on the CPU, one at a time."""
    kept = (result.gradients if isinstance(result, TrainingResult) else None) or {}
    inputs = leaves_of(model.arguments, "inputs").items()
    groups = model.optimizer.param_groups if model.optimizer else []
    scale, unscaled = model.updater.scale(), {id(w) for group in groups for w in group["params"]}
    for name, value in [*model.module.named_parameters(), *inputs]:
        is_leaf = isinstance(value, Tensor) and value.is_leaf
        if is_leaf and (gradient := kept.get(name, value.grad)) is not None:
            is_scaled = scale != 1 and id(value) not in unscaled
            yield _GRADIENT + name, on_cpu(gradient) / scale if is_scaled else on_cpu(gradient)


@dataclass(frozen=True)
class StepResult:
    """A copy on the CPU of what a first step computed: outputs, loss and gradients, by name."""

    tensors: dict[str, Tensor]
    texts: list[str]
    # How many times the batch was repeated, once for each chip.
    repeats: int = 1

    @classmethod
    def of(cls, model: ModelUnderTest, result: Any, repeats: int = 1) -> StepResult:
        # The next step may write over outputs and gradients, so they are copied.
        tensors = {name: tensor.clone() for name, tensor in numbers_of(result).items()}
        tensors |= {name: tensor.clone() for name, tensor in gradients_of(model, result)}
        leaves = _leaves(result).values()
        texts = [] if tensors_of(result) else [leaf for leaf in leaves if isinstance(leaf, str)]
        return cls(tensors, texts, repeats)

    def like(self, name: str, expected: Tensor) -> Tensor | None:
        """Return the tensor to compare with eager's. A gradient that is missing is zero."""
        found = self.tensors.get(name)
        if found is None:
            return torch.zeros_like(expected) if name.startswith(_GRADIENT) else None
        if expected.dim() and found.shape[:1] == (self.repeats * len(expected),):
            return found[: len(expected)]
        return found


@dataclass(frozen=True)
class EagerComparison:
    matches: bool | None
    error: float | None
    details: dict[str, str]


def compare_with_eager(
    found: StepResult, experiment: Experiment, device: torch.device, folder: Path | None = None
) -> EagerComparison:
    return Reference(experiment, device, folder).compare(found)


class Reference:
    """Eager's first step, and how far rounding can move each of its elements.

    That takes further eager runs. They are made one at a time, and only while a difference is
    unexplained, so the host holds at most three results and the bounds. `folder` keeps what they
    found for other backends, and must hold nothing from another model, mode or method.
    """

    def __init__(
        self, experiment: Experiment, device: torch.device, folder: Path | None = None
    ) -> None:
        self._experiment, self._device, self._folder = experiment, device, folder
        method = experiment.method
        is_reduced = method.dtype == "float32" and method.matmul_precision != "highest"
        # `high` multiplies with at least float16's digits, and `medium` with bfloat16's.
        reduced = "float16" if method.matmul_precision == "high" else "bfloat16"
        self._precision = reduced if is_reduced else compute_dtype(method.dtype)
        tensors, texts, self._is_random = shared(folder, "expected", self._first_step)
        self.expected = StepResult(tensors, texts)
        self._tolerances = {
            name: Tolerance(tensor, TOLERANCES[self._precision])
            for name, tensor in self.expected.tensors.items()
        }
        self._varies = False
        self._calibration = self._calibrate()

    def compare(self, found: StepResult) -> EagerComparison:
        if reason := self._why_not_comparable():
            return EagerComparison(None, None, {"not_compared": reason})
        for name in found.tensors.keys() - self._tolerances.keys():
            if not name.startswith(_GRADIENT) or bool(found.tensors[name].any()):
                return EagerComparison(False, None, {"mismatch": f"{name} is absent in eager"})

        unexplained = list(self._tolerances)
        while unexplained or found.texts != self.expected.texts:
            # One unexplained difference is enough to need another run, and tolerances only widen.
            if unexplained and not (fault := self._fault(found, unexplained[-1])):
                unexplained.pop()
            elif not next(self._calibration, False):
                if self._varies:
                    return EagerComparison(
                        None, None, {"not_compared": "eager's own output varies"}
                    )
                if not unexplained:
                    return EagerComparison(False, None, {"mismatch": "its text is not eager's"})
                error = self._error(found, unexplained[-1], only_differing=True)
                known = error if math.isfinite(error) else None
                return EagerComparison(False, known, {"mismatch": f"{unexplained[-1]} {fault}"})
        return self._match(found)

    def _why_not_comparable(self) -> str | None:
        if self._is_random:
            return "the step draws random numbers"
        if not (self.expected.tensors or self.expected.texts):
            return "the step leaves no output or gradient"
        if any(has_nan(tensor) for tensor in self.expected.tensors.values()):
            return "eager's own output holds NaN"
        return None

    def _match(self, found: StepResult) -> EagerComparison:
        """Give the verdict when nothing differs. There is none if most tensors could not fail."""
        names = [name for name, each in self._tolerances.items() if not each.is_residue]
        checked = [name for name in names if self._tolerances[name].can_fail()]
        if 2 * len(checked) < len(names):
            reason = f"eager's own result varies too much with rounding in {self._precision}"
            return EagerComparison(None, None, {"not_compared": reason})
        details = {}
        if unchecked := [name for name in names if name not in checked]:
            count = f"{len(unchecked)} of {len(names)} tensors"
            details["unchecked"] = f"rounding alone changes much of {count}, such as {unchecked[0]}"
        error = max((self._error(found, name) for name in checked), default=0.0)
        return EagerComparison(True, error, details)

    def _fault(self, found: StepResult, name: str) -> str | None:
        tolerance = self._tolerances[name]
        ours = found.like(name, tolerance.expected)
        if ours is None:
            return "is missing"
        negligible = 0.0
        if tolerance.is_residue and name.startswith(_GRADIENT):
            gradients = (t for n, t in self.expected.tensors.items() if n.startswith(_GRADIENT))
            largest = max(float(t.abs().max()) for t in gradients if t.numel())
            negligible = NUDGES[self._precision][0] * largest
        return tolerance.fault(ours, negligible)

    def _error(self, found: StepResult, name: str, only_differing: bool = False) -> float:
        tolerance = self._tolerances[name]
        ours = found.like(name, tolerance.expected)
        return math.inf if ours is None else tolerance.error(ours, only_differing)

    def _calibrate(self) -> Iterator[bool]:
        """Widen the tolerances by one more eager run at each `next`."""
        for seed, size in enumerate(NUDGES[self._precision]):
            # A value at a threshold, such as a ReLU's or a top-k's, crosses it in one direction.
            for sign in (1, -1):
                self._widen(f"nudged-{seed}{sign:+}", nudge=(seed, sign * size))
                yield True
                if (seed, sign) == (0, 1):
                    yield from self._calibrate_with_finer_dtype()
        for sign in (1, -1):
            with _logging_errors():
                self._widen(f"ties{sign:+}", ties=sign)
        for tolerance in self._tolerances.values():
            tolerance.allow_constant_error()
        yield True
        # Nudged runs cannot explain a difference in text, which has no tolerance.
        if self.expected.texts:
            self._varies = self._run()[0].texts != self.expected.texts

    def _calibrate_with_finer_dtype(self) -> Iterator[bool]:
        dtype = "float64" if self._experiment.method.dtype == "float32" else "float32"
        # Many models cannot run in it, or do not fit. The nudged runs then have to do.
        with _logging_errors():
            self._widen("finer", dtype)
        yield True

    def _first_step(self) -> tuple[dict[str, Tensor], list[str], bool]:
        result, is_random = self._run()
        return result.tensors, result.texts, is_random

    def _widen(self, run: str, finer: str | None = None, **changes: Any) -> None:
        """Widen the tolerances by the eager run that is named `run`."""
        compute = functools.partial(self._deviations, finer, **changes)
        for name, fields in shared(self._folder, run, compute).items():
            self._tolerances[name].allow(Deviation(*fields))

    def _deviations(self, finer: str | None, **changes: Any) -> dict[str, tuple[Any, ...]]:
        result = self._run(finer, **changes)[0]
        found = {}
        for name, tolerance in self._tolerances.items():
            if (other := result.like(name, tolerance.expected)) is not None:
                found[name] = tuple(tolerance.deviation(other, is_finer=finer is not None))
        return found

    def _run(
        self,
        dtype: str | None = None,
        nudge: tuple[int, float] | None = None,
        ties: int = 0,
    ) -> tuple[StepResult, bool]:
        """Return eager's first step on a new copy of the model, and whether it was random."""
        # Hooks can tie the last copy into a cycle, which would keep it in memory.
        gc.collect()
        experiment = self._experiment
        model = load_model(experiment, self._device, dtype or experiment.method.dtype)
        if nudge:
            _nudge(model, *nudge)
        step = make_step(model, experiment.mode, synchronise=lambda: None)
        inputs = inputs_of(model) if model.scales_loss else None

        def restore() -> None:
            assert inputs
            inputs.find_changes()
            inputs.restore()

        before = random_state()
        with _BreakingTies(ties) if ties else contextlib.nullcontext():
            result = until_updated(model, step, restore)
        return StepResult.of(model, result), not torch.equal(before, random_state())


@contextlib.contextmanager
def _logging_errors() -> Iterator[None]:
    try:
        yield
    except Exception:
        traceback.print_exc()


def _nudge(model: ModelUnderTest, seed: int, size: float) -> None:
    """Change each weight and input by a random share of its value, up to `size`."""
    generator = torch.Generator().manual_seed(seed)
    inputs = tensors_of([model.arguments, model.own_inputs])
    # Whole numbers among the inputs may be indices or masks, which any backend holds exactly.
    inexact = [t for t in inputs if t.is_floating_point() and bool(on_cpu(t).frac().any())]
    for tensor in [*model.module.parameters(), *inexact]:
        is_dense = tensor.layout == torch.strided and not tensor.is_nested
        if is_dense and tensor.is_floating_point() and 0 not in tensor.stride():
            with torch.inference_mode():
                tensor.data.mul_(_factors(tensor, size, generator))


def _factors(tensor: Tensor, size: float, generator: torch.Generator) -> Tensor:
    """Return a random factor within `size` of 1 for each of the tensor's elements."""
    share = torch.empty(tensor.shape, device="cpu").uniform_(-1, 1, generator=generator)
    return share.mul_(size).add_(1).to(tensor.device)


class _BreakingTies(TorchDispatchMode):
    """Makes top-k and sorts choose differently among values that differ only in their last bits."""

    def __init__(self, sign: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sign, self._generator = sign, torch.Generator().manual_seed(0)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.name() not in _SELECTIONS or not args[0].dim():
            return func(*args, **kwargs)
        names = (argument.name for argument in func._schema.arguments)
        dim = (dict(zip(names, args, strict=False)) | kwargs).get("dim", -1)
        values = keys = args[0]
        if values.is_floating_point():
            # Neighbours in the order move in opposite directions, so one sign swaps any close pair.
            ranks = values.argsort(dim=dim, stable=True).argsort(dim=dim)
            size = self._sign * 1.5 * torch.finfo(values.dtype).eps * (1 - 2 * (ranks % 2))
            keys = values.double() * (1 + size.double() * _factors(values, 0.3, self._generator))
        # Zeros and whole numbers stay tied, and only a stable sort must keep those in order.
        if self._sign > 0 and not kwargs.get("stable"):
            indices = values.shape[dim] - 1 - func(keys.flip(dim), *args[1:], **kwargs)[1]
        else:
            indices = func(keys, *args[1:], **kwargs)[1]
        return values.gather(dim, indices), indices
