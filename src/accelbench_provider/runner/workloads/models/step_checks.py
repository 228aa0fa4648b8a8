"""Keeps every step's work the same, and fails a step that computes NaN or infinity.

The first three steps are checked, and the last. In `eval`, so is every step of a
model that has state or draws random numbers. An output may hold -inf only if a mask wrote it.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from accelbench_provider.protocol.options import Mode
from accelbench_provider.runner.workloads.models.accuracy import (
    gradients_of,
    numbers_of,
    random_state,
)
from accelbench_provider.runner.workloads.models.batches import first_shape
from accelbench_provider.runner.workloads.models.building import ModelUnderTest, seed_everything
from accelbench_provider.runner.workloads.models.coverage import uncompiled_work
from accelbench_provider.runner.workloads.models.errors import Unmeasurable
from accelbench_provider.runner.workloads.models.own_steps import TrainingResult
from accelbench_provider.runner.workloads.models.pytree import tensors_of
from accelbench_provider.runner.workloads.models.snapshots import Snapshot, inputs_of
from accelbench_provider.runner.workloads.models.steps import (
    REAL_LEARNING_RATE,
    REAL_UPDATE_STEPS,
    Step,
    until_updated,
)
from accelbench_provider.runner.workloads.models.tolerance import is_finite

# The share by which a module's own state may change the work of a step.
MAX_DRIFT = 0.01
MAX_NAMES_SHOWN = 3
_CHOICES = ("argmax", "argmin", "max", "min", "topk", "sort", "gt", "ge", "lt", "le")


class StepChecks:
    """The untimed checks and restoring between steps. Create it before the first step."""

    def __init__(self, model: ModelUnderTest, mode: Mode, synchronise: Callable[[], None]) -> None:
        self._model, self._mode, self._synchronise = model, mode, synchronise
        self._inputs = inputs_of(model)
        self._state: Snapshot | None = None
        self._weights: Snapshot | None = None
        if model.is_users and mode == "train":
            self._weights = _weights_of(model)
        self._is_lazy = any(map(nn.parameter.is_lazy, model.module.parameters()))
        self._random_state = random_state()
        self._steps = 0
        self._is_warm = self._is_random = self._varies = self._has_mask = False
        self._output_size = 0
        self._has_choices = False
        self.output_shape: tuple[int, ...] = ()

    @property
    def restored(self) -> str:
        """The names of the inputs that a step changes."""
        return _listed(self._inputs.changed)

    @property
    def size(self) -> int:
        """The bytes that the copies of inputs and state take on the host."""
        return self._inputs.size + (self._state.size if self._state else 0)

    def after(self, result: Any) -> None:
        """Check a step's result where it may differ from the last one, and restore the inputs."""
        self._steps += 1
        if self._steps <= REAL_UPDATE_STEPS or self._varies:
            self._check_finite(result, with_gradients=self._steps == 1)
        if self._steps == 1:
            output = result.output if isinstance(result, TrainingResult) else result
            self.output_shape = first_shape(output)
            if self._weights and self._is_lazy:
                self._weights = _weights_of(self._model)
        if self._steps == 2:
            self._output_size = _elements(result)
        if self._weights and self._steps == REAL_UPDATE_STEPS:
            # The real updates may have left them on their way to infinity.
            self._weights.find_changes()
            self._weights.restore()
            self._weights = None
            self._synchronise()
        if not self._is_warm:
            self._inputs.find_changes()
        self.restore_inputs()
        # After the first step, which may fill caches that then stay as they are.
        if self._steps == 1 and not self._model.own_method:
            self._state = Snapshot(self._model.module, "module", _may_drift(self._model))

    def after_skip(self, result: Any) -> None:
        """Check a step whose gradients overflowed. No loss scale helps if its loss did too."""
        self._check_finite(result, with_gradients=False)
        if not self._is_warm:
            self._inputs.find_changes()
        self.restore_inputs()

    def end_warm_up(self) -> bool:
        """Return whether `after` must also be called between the timed steps."""
        self._is_warm = True
        self._inputs.release_unchanged()
        has_state = bool(self._state and self._state.find_changes())
        if self._state:
            self._state.release_unchanged()
        self._is_random = not torch.equal(self._random_state, random_state())
        # In training a NaN stays in the weights, where the last step finds it.
        self._varies = self._mode != "train" and (has_state or self._is_random)
        return self._varies or bool(self._inputs.changed)

    def restore_inputs(self) -> None:
        if self._inputs.changed:
            self._inputs.restore()
            self._synchronise()

    def forward(self, function: Any = None) -> None:
        """Run one forward pass, by default in eager, on the inputs as they first were."""
        model = self._model
        call = model.first_call if model.own_step else (model.args, model.kwargs)
        has_grad = self._mode == "train" or model.evaluates_with_grad
        with torch.set_grad_enabled(has_grad), model.autocast(), contextlib.ExitStack() as stack:
            if function is None and model.is_compiled_in_place:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            if call:
                (model.entry_point if function is None else function)(*call[0], **call[1])
        self._inputs.restore()

    def finish(self, step: Step, result: Any = None) -> None:
        """Raise unless the last step was finite, and did the work of the early ones.

        `result` is that step's, if nothing has been restored since. Otherwise one more is taken.
        """
        self._steps += 1
        if result is None:
            result = until_updated(self._model, step, self.restore_inputs)
        self._check_finite(result, with_gradients=True)
        size, early = _elements(result), self._output_size
        del result
        if late := self._inputs.find_changes():
            raise Unmeasurable(
                f"a step changed {_listed(late)} only after the warm-up, so the steps did not all "
                "have the same inputs. Have the model work on a copy."
            )
        self.restore_inputs()
        if self._has_mask:
            with _RefusingComputedInfinity():  # type: ignore[no-untyped-call]
                self.forward()
        if self._has_choices and self._model.is_users:
            with _RefusingChoicesAmongNan():  # type: ignore[no-untyped-call]
                self.forward()
        if self._state:
            self._state.find_changes()
            if self._state.changed:
                self._check_drift(self._state)
        # This also shows state that is kept elsewhere, such as in a global variable.
        if not (self._is_random or self._model.own_method) and _has_drifted(early, size):
            raise Unmeasurable(
                f"its output had {early:,} elements in the second step and {size:,} in the last, "
                "so the steps did not do the same work. Pass the model's state as an input, which "
                "is restored before every step."
            )

    def _check_drift(self, state: Snapshot) -> None:
        def work() -> int:
            seed_everything(0)
            return uncompiled_work(self.forward)

        late = work()
        state.restore()
        early = work()
        if _has_drifted(early, late):
            raise Unmeasurable(
                f"the module keeps state in {_listed(state.changed)}, and its last step worked on "
                f"{late:,} elements where its second worked on {early:,}. Pass that state as an "
                "input, which is restored before every step, or reset it in forward()."
            )

    def _check_finite(self, result: Any, with_gradients: bool) -> None:
        numbers = numbers_of(result)
        # Indices and decisions are finite whatever they were made from.
        self._has_choices = not any(tensor.is_floating_point() for tensor in numbers.values())
        for name, tensor in numbers.items():
            if is_finite(tensor):
                continue
            is_loss = name == "loss" or (self._mode == "train" and self._model.own_method)
            # Masked logits are -inf on purpose. `finish` checks that no operator computed it.
            if is_loss or not _may_be_masked(tensor):
                raise self._not_finite(name, tensor, result)
            self._has_mask = True
        if with_gradients:
            for name, tensor in gradients_of(self._model, result):
                if not is_finite(tensor):
                    raise self._not_finite(name, tensor, result)

    def _not_finite(self, name: str, tensor: Tensor, result: Any) -> Unmeasurable:
        what = "NaN" if bool(tensor.isnan().any()) else "infinity"
        model, remedy = self._model, "Check the model, its inputs and the dtype."
        if isinstance(result, TrainingResult) and model.is_users:
            if self._has_mask and not model.own_losses:
                remedy = "The default loss cannot take an output with -inf. Return your own loss."
            elif self._steps > 1 and (model.own_optimizer or model.own_step):
                remedy = "Its first step was finite, and it then diverged. Lower its learning rate."
            elif 1 < self._steps <= REAL_UPDATE_STEPS and model.optimizer_name == "sgd":
                remedy = (
                    "Its first step was finite, and it diverged at once under SGD with a learning "
                    f"rate of {REAL_LEARNING_RATE:g}. Scale down its inputs or its loss."
                )
        return Unmeasurable(f"a step computed {what} in {name}, so it has no timing. {remedy}")


def _weights_of(model: ModelUnderTest) -> Snapshot:
    trained = [weight for weight in model.module.parameters() if weight.requires_grad]
    with torch.no_grad():
        # Each rank saves its own part of a sharded weight.
        trained = [each.to_local() if hasattr(each, "to_local") else each for each in trained]
    return Snapshot(trained, "weights", lambda node: True)


def _elements(result: Any) -> int:
    return sum(tensor.numel() for tensor in tensors_of(result))


def _has_drifted(early: int, late: int) -> bool:
    return abs(late - early) > MAX_DRIFT * early


def _may_drift(model: ModelUnderTest) -> Callable[[Any], bool]:
    """Return a filter without what affects no work: weights, norms' statistics, FSDP's state."""
    norms = (m for m in model.module.modules() if isinstance(m, nn.modules.batchnorm._NormBase))
    statistics = {id(buffer) for norm in norms for buffer in norm.buffers()}

    def may_drift(node: Any) -> bool:
        is_fsdps = type(node).__module__.startswith("torch.distributed")
        if is_fsdps and not isinstance(node, nn.Module):
            return False
        return not isinstance(node, nn.Parameter) and id(node) not in statistics

    return may_drift


def _may_be_masked(tensor: Tensor) -> bool:
    finite = tensor.isfinite()
    return bool(finite.any()) and bool((finite | (tensor == -math.inf)).all())


class _RefusingComputedInfinity(TorchDispatchMode):
    """Raises when an operator makes an infinity from finite operands, as an overflow does."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Checked first, since the operator may work in place.
        was_given = _has_infinity((args, kwargs))
        result = func(*args, **kwargs or {})
        if not was_given and "empty" not in func.name() and _has_infinity(result):
            raise Unmeasurable(
                f"a step computed infinity in {func.name()}, so it has no timing. If the output "
                "is meant to be masked, write the -inf with masked_fill."
            )
        return result


class _RefusingChoicesAmongNan(TorchDispatchMode):
    """Raises when an operator such as `argmax` is given NaN, which its result would not show."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator = func.name().removeprefix("aten::").partition(".")[0]
        if operator in _CHOICES and bool(args[0].isnan().any()):
            raise Unmeasurable(
                f"a step computed NaN and passed it to {func.name()}, so it has no timing. Check "
                "the model, its inputs and the dtype."
            )
        return func(*args, **kwargs or {})


def _has_infinity(value: Any) -> bool:
    return any(
        bool(leaf.cpu().isinf().any()) if isinstance(leaf, Tensor) else math.isinf(leaf)
        for leaf in tree_leaves(value)
        if isinstance(leaf, Tensor | float)
    )


def _listed(names: list[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
