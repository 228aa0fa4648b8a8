"""Infers the batch size of a user's model, and checks it against the model's inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from accelbench_provider.runner.workloads.models.errors import Unmeasurable
from accelbench_provider.runner.workloads.models.pytree import is_array, tensors_of, walk

MAX_SHAPES_SHOWN = 6
_SEQUENCE_LAYERS = (nn.RNNBase, nn.MultiheadAttention)
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_LAYERS = (*_SEQUENCE_LAYERS, *_CONVOLUTIONS, nn.RNNCellBase, nn.EmbeddingBag)


def first_shape(inputs: Any) -> tuple[int, ...]:
    """Return the shape of the first input tensor that has a dimension, or () without one."""
    return next((_shape(tensor) for tensor in tensors_of(inputs) if tensor.dim()), ())


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return (tensor.size(0),) if tensor.is_nested else tuple(tensor.shape)


def _shapes(arguments: list[Any]) -> list[tuple[int, ...]]:
    """Return the shape of each tensor and array in the arguments, and the length of each list."""
    shapes = []
    for path, node in walk(arguments, enters=lambda node: not isinstance(node, nn.Module)):
        if isinstance(node, Tensor):
            shapes.append(_shape(node))
        elif isinstance(node, PackedSequence):
            shapes.append((int(node.batch_sizes[0]),))
        elif is_array(node):
            shapes.append(tuple(getattr(node, "shape", ())))
        elif path and isinstance(node, list | tuple):
            shapes.append((len(node),))
    return [shape for shape in shapes if shape]


def _sample_counts(arguments: list[Any]) -> set[int]:
    """Return how many samples each sorted index numbers, as one does in a batch of graphs."""
    vectors = (t.cpu() for t in tensors_of(arguments) if t.dim() == 1 and not t.is_nested)
    indices = (t for t in vectors if t.dtype in (torch.int32, torch.int64) and len(t))
    return {int(t[-1]) + 1 for t in indices if t[0] == 0 and set(t.diff().tolist()) <= {0, 1}}


def check_batch_size(
    name: str, batch_size: int, arguments: list[Any], rebuild: Callable[[int], list[Any]]
) -> None:
    """Raise unless the inputs follow the batch size that their function was given.

    It usually is the first input's length. Any other dimension may equal it by chance, so the
    function is then asked for another batch size, to see whether that dimension changes in step.
    """
    shapes = _shapes(arguments)
    # A module with no inputs makes its own data, so there is nothing to check.
    if not shapes or first_shape(arguments)[:1] == (batch_size,):
        return
    other = _another_size(batch_size)
    try:
        rebuilt = rebuild(other)
    except Exception:
        # The function allows only some batch sizes, so it does read the argument.
        follows = any(batch_size in shape for shape in shapes)
    else:
        follows = any(
            # Offsets into a ragged batch have one element more than it has samples.
            (size - batch_size, resized - other) == (1, 1)
            or (size and size % batch_size == 0 and size * other == resized * batch_size)
            for shape, second in zip(shapes, _shapes(rebuilt), strict=False)
            for size, resized in zip(shape, second, strict=False)
        ) or (batch_size in _sample_counts(arguments) and other in _sample_counts(rebuilt))
    if not follows:
        shown = ", ".join(str(list(shape)) for shape in shapes[:MAX_SHAPES_SHOWN])
        raise Unmeasurable(
            f"{name} was given batch_size={batch_size}, but its inputs have the shapes {shown}, "
            "which do not follow it. Build the inputs from batch_size, or remove that argument."
        )


def check_stated_batch_size(
    name: str, batch_size: int, arguments: list[Any], rebuild: Callable[[int], list[Any]]
) -> None:
    """Raise if a function states the batch size that it is given, and its inputs ignore that.

    They may follow it in any way, as ragged or packed inputs do.
    """
    shapes = _shapes(arguments)
    if not shapes or first_shape(arguments)[:1] == (batch_size,):
        return
    try:
        rebuilt = rebuild(_another_size(batch_size))
    except Exception:
        # The function allows only some batch sizes, so it does read the argument.
        return
    if _shapes(rebuilt) == shapes and _sample_counts(rebuilt) == _sample_counts(arguments):
        raise Unmeasurable(
            f"{name} returned the batch_size {batch_size} that it was given, but its inputs have "
            "the same shapes at another. Build the inputs from batch_size, or remove that argument."
        )


def _another_size(batch_size: int) -> int:
    return batch_size // 2 if batch_size % 2 == 0 else 2 * batch_size


def is_batch_in_doubt(arguments: list[Any], output_shape: tuple[int, ...]) -> bool:
    """Whether the output is as long as a later input, and not as the first, which may be a mask."""
    lengths = [_shape(tensor)[:1] for tensor in tensors_of(arguments) if tensor.dim()]
    return output_shape[:1] in lengths[1:] and output_shape[:1] != lengths[0]


def observed_batch_size(
    module: nn.Module, arguments: list[Any], forward: Callable[[], Any]
) -> int | None:
    """Return the batch size, if the module's layers show that it is not the first input's length.

    Recurrent and attention layers put the sequence first by default. An input may also be a list
    of samples, a packed sequence, or one sample with no batch dimension.
    """
    shape = first_shape(arguments)
    if not shape:
        return None
    if isinstance(arguments[0], PackedSequence):
        return int(arguments[0].batch_sizes[0])
    listed = len(arguments[0]) if isinstance(arguments[0], list | tuple) else None
    leading = {_shape(tensor)[:2] for tensor in tensors_of(arguments)}
    found: list[int] = []

    def observe(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = next(iter([*args, *kwargs.values()]), None)
        if isinstance(given, PackedSequence):
            found.append(int(given.batch_sizes[0]))
        elif not isinstance(given, Tensor) or given.is_nested:
            return
        elif isinstance(layer, nn.EmbeddingBag):
            offsets = args[1] if len(args) > 1 else kwargs.get("offsets")
            if offsets is not None and given.shape == shape:
                found.append(len(offsets) - layer.include_last_offset)
        elif isinstance(layer, nn.RNNCellBase):
            if given.dim() == 2 and len(given) in shape[:2]:
                found.append(len(given))
        elif isinstance(layer, _SEQUENCE_LAYERS) and given.dim() == 2:
            found.append(1 if len(given) == shape[0] else shape[0])
        elif isinstance(layer, _SEQUENCE_LAYERS):
            batch, length = given.shape[:2] if layer.batch_first else given.shape[1::-1]
            is_sequence = length == shape[0] and (batch == 1 or (length, batch) in leading)
            found.append(batch if is_sequence or batch == listed else shape[0])
        elif isinstance(layer, _CONVOLUTIONS) and given.dim() == len(layer.kernel_size) + 2:
            is_one_image = len(given) == 1 and given.shape[1:] == shape
            is_permuted = sorted(given.shape) == sorted(shape)
            is_shown = is_one_image or is_permuted or len(given) == listed
            found.append(len(given) if is_shown else shape[0])
        elif given.shape == shape:
            found.append(listed or 1)

    kinds = (*_LAYERS, *([nn.Linear] if len(shape) == 1 else []))
    layers = [layer for layer in module.modules() if isinstance(layer, kinds)]
    hooks = [layer.register_forward_pre_hook(observe, with_kwargs=True) for layer in layers]
    try:
        if layers:
            forward()
    finally:
        for hook in hooks:
            hook.remove()
    return found[0] if found else None
