"""Checks whether a machine is tuned for timing, and locks its GPUs' clocks.

`variables` is an experiment's environment: its PATH leads to `nvidia-smi`, and its
CUDA_VISIBLE_DEVICES chooses the GPUs. Inspect only while no experiment runs, since whatever is on
the device counts as another user.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from accelbench_provider.protocol.options import Device
from accelbench_provider.runner.preflight import gpus, host
from accelbench_provider.runner.preflight.clocks import locked_clocks
from accelbench_provider.runner.preflight.smi import SmiError, smi

__all__ = ["Preflight", "SmiError", "device_state", "inspect_machine", "locked_clocks"]

MAX_STATE_CHARACTERS = 16_384


@dataclass(frozen=True)
class Preflight:
    """What a check found. `facts` go in a record's `details`. Each fault includes its remedy."""

    facts: dict[str, str]
    faults: tuple[str, ...]

    @property
    def refusal(self) -> str:
        return f"the machine is not tuned, and `tuning: require` is set. {' '.join(self.faults)}"


def inspect_machine(
    device: Device, variables: Mapping[str, str] = os.environ, root: Path = Path("/")
) -> Preflight:
    """Check the processor and the device. Never raises. `root` holds /sys and /proc.

    A setting that the machine hides, as most virtual ones do, is `unknown` and is no fault.
    """
    facts, faults = host.inspect_processor(root)
    if device != "cpu":
        more_facts, more_faults = (
            gpus.inspect(variables) if device == "cuda" else host.inspect_tpu(root)
        )
        facts, faults = facts | more_facts, faults + more_faults
    return Preflight(facts | {"tuned": "no" if faults else "yes"}, tuple(faults))


def device_state(device: Device, variables: Mapping[str, str] = os.environ) -> str | None:
    """Return `nvidia-smi`'s output or its error, or None if the device is not a GPU."""
    if device != "cuda":
        return None
    try:
        return smi(variables)[:MAX_STATE_CHARACTERS]
    except SmiError as error:
        return str(error)
