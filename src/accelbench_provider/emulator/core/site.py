"""What a rented machine is plugged into."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from accelbench_provider.emulator.core.context import Context
from accelbench_provider.emulator.core.executor import Executor, Image


@dataclass(frozen=True)
class Site:
    context: Context
    executor: Executor
    #: Pulls an image's reference to a machine in a zone.
    pull: Callable[[str, str], Image]
    #: The variables that point a machine at the emulator, given its zone and whether its
    #: credentials may write to storage.
    wiring: Callable[[str, bool], Mapping[str, str]]
