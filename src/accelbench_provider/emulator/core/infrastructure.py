"""What a service needs to start a rented machine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from accelbench_provider.emulator.core.context import EmulatorContext
from accelbench_provider.emulator.core.executor import Executor, RegistryImage


@dataclass(frozen=True)
class Infrastructure:
    context: EmulatorContext
    executor: Executor
    #: Pulls an image, given its reference and the machine's zone.
    pull: Callable[[str, str], RegistryImage]
    #: The variables that point a machine at the emulator, given its zone and whether its
    #: credentials may write to storage.
    machine_environment: Callable[[str, bool], Mapping[str, str]]
