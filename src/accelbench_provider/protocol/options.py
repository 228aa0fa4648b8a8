"""The devices, modes, backends and other options that a fleet chooses and a plan stores."""

from __future__ import annotations

import re
from typing import Literal

Device = Literal["cpu", "cuda", "tpu"]
Mode = Literal["eval", "train"]
Backend = Literal["eager", "inductor", "xla", "openxla"]
Dtype = Literal["float32", "bfloat16", "float16"]
Isolation = Literal["fork", "fresh"]
Tuning = Literal["record", "require", "lock"]
MatmulPrecision = Literal["highest", "high", "medium"]

# The keys of `compile_options` that are arguments of torch.compile. The rest go to its backend.
COMPILE_ARGUMENTS = ("mode", "fullgraph", "dynamic", "options")
XLA_BACKENDS = ("xla", "openxla")


def why_unsupported(device: Device, backend: Backend, release: str | None) -> str | None:
    """Return why a backend cannot run on a device, as far as is known without the machine."""
    if device == "tpu" and backend == "inductor":
        return "inductor does not compile for TPUs"
    if device == "cuda" and backend in XLA_BACKENDS and release:
        numbers = tuple(int(part) for part in re.findall(r"\d+", release)[:2])
        if not numbers or numbers > (2, 7):
            return f"XLA on CUDA ended with release 2.7, and this is {release}"
    return None
