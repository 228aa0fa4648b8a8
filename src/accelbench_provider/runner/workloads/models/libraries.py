"""Imports libraries ahead of use. This also runs in the fork server, so it must not compute."""

from __future__ import annotations

import contextlib
import importlib

from accelbench_provider.protocol.cases import TORCHBENCH
from accelbench_provider.runner.messages import Libraries


def import_libraries(libraries: Libraries) -> None:
    # torch.optim imports dynamo on first use, and so does counting compilations.
    modules = ["torch", "torch._dynamo", "torch.optim", f"{__package__}.ranks"]
    if libraries.xla:
        modules += ["torch_xla", f"{__package__}.xla"]
    if libraries.compiler:
        modules += ["torch._inductor.compile_fx"]
    for module in modules:
        _try(module)
    for model in libraries.models:
        # A user's module, or TorchBench's, is left to the child: importing it may compute.
        if model.library == TORCHBENCH:
            for library in model.recipe["imports"]:
                _try(library)
        elif model.library != "function":
            _try(model.library, model.recipe["builder"] if model.library == "transformers" else "")


def _try(module: str, lazy_attribute: str = "") -> None:
    # The experiment that needs a broken library reports it; the others go on.
    with contextlib.suppress(Exception):
        getattr(importlib.import_module(module), lazy_attribute, None)
