"""Applies `tuning`: records the machine's settings, and may require or lock them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import ChipSlot
from accelbench_provider.runner.environment import program_environment
from accelbench_provider.runner.preflight import inspect_machine, locked_clocks
from accelbench_provider.runner.workloads.base import WrongMachine


@contextlib.contextmanager
def tuned(channel: Channel, scratch: Path) -> Iterator[dict[str, str]]:
    """Check the machine, and yield the facts for every record. Locked clocks last for the block.

    This comes before anything runs, so that our own work cannot pass for another user's, and a
    machine that is refused has cost the least.
    """
    tuning, device = channel.plan.tuning, channel.device
    variables = program_environment(device, {}, scratch, ChipSlot(is_whole=True))
    with contextlib.ExitStack() as held:
        locked = {}
        if "lock" in tuning and device == "cuda":
            locked = held.enter_context(locked_clocks(channel.log, variables))
        found = inspect_machine(device, variables)
        if "require" in tuning and found.faults:
            raise WrongMachine(found.refusal)
        for fault in found.faults:
            channel.log(f"Not tuned: {fault}")
        yield found.facts | locked
