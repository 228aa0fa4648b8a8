"""Measures how much of a model torch.compile really compiled.

Dynamo runs a function in eager, with no error, when it or the backend gives up on it. Its counters
say how many graphs were compiled, but not how much work was left outside them.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import profiler
from torch._dynamo.utils import CleanupManager

_GRAPH = "accelbench::compiled_graph"
# Operators inside these are compiled, belong to a backward pass or to another operator, or only
# gather sharded weights.
_ENCLOSING = (_GRAPH, "autograd::engine", "aten::", "FSDP::")


def compiled_share(compiled: Callable[[], Any], eager: Callable[[], Any]) -> float:
    """Return the share of the forward pass's work that `compiled` does inside compiled graphs.

    An operator's work is the number of elements that it takes, which does not vary with the
    machine's load as its time does. A view does none. `eager` is called only if some work was left
    outside.
    """
    with _marking_graphs():
        left = uncompiled_work(compiled)
    return 1 - left / max(uncompiled_work(eager), left) if left else 1.0


def uncompiled_work(run: Callable[[], Any]) -> int:
    """Return the number of elements that the forward operators outside compiled graphs take."""
    activities = [profiler.ProfilerActivity.CPU]
    with profiler.profile(activities=activities, record_shapes=True) as profile:
        run()
    events = profile.events()
    # Under FSDP, gloo copies the weights in threads of its own.
    callers = {event.thread for event in events if event.name.startswith("FSDP::")}
    return sum(
        sum(map(_elements, event.input_shapes))
        for event in events
        if not callers or event.thread in callers
        if event.name.startswith("aten::") and not (_is_view(event.name) or _is_enclosed(event))
    )


@functools.cache
def _is_view(name: str) -> bool:
    """Whether an operator may return its input's own memory, as `detach` and `reshape` do."""
    overloads = getattr(torch.ops.aten, name.removeprefix("aten::"), None)
    return overloads is not None and any(getattr(overloads, each).is_view for each in overloads)


def _elements(shape: list[Any]) -> int:
    """Count a profiled shape's elements. A list of tensors has a list of shapes."""
    if shape and isinstance(shape[0], list):
        return sum(map(_elements, shape))
    return int(math.prod(shape))


def _is_enclosed(event: Any) -> bool:
    while event := event.cpu_parent:
        if event.name.startswith(_ENCLOSING):
            return True
    return False


@contextlib.contextmanager
def _marking_graphs() -> Iterator[None]:
    """Make each compiled graph show in a profile. Dynamo calls them through global names."""
    graphs = [
        (hook.scope, hook.name, hook.scope[hook.name])
        for hooks in list(CleanupManager.instance.values.values())
        for hook in hooks
        if hook.name.startswith("__compiled_fn") and hook.name in hook.scope
    ]
    if not graphs:
        raise LookupError(f"the compiled graphs cannot be found in torch {torch.__version__}")
    for scope, name, graph in graphs:
        scope[name] = _marked(graph)
    try:
        yield
    finally:
        for scope, name, graph in graphs:
            scope[name] = graph


def _marked(graph: Callable[..., Any]) -> Any:
    def call(*args: Any) -> Any:
        with profiler.record_function(_GRAPH):
            return graph(*args)

    return torch.compiler.disable(call)  # type: ignore[no-untyped-call]
