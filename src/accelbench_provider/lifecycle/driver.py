"""The loop that `provision`, `run` and `teardown` share: look, decide, act."""

from __future__ import annotations

import abc
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from accelbench_provider.errors import StoreError
from accelbench_provider.lifecycle.steps import End, Pause, Release, Start, Step, Watch
from accelbench_provider.provisioners.base import (
    Observation,
    Provisioner,
    ProvisionError,
    Resource,
    Scope,
)
from accelbench_provider.wire.ledger import Ledger


@dataclass(frozen=True)
class Surroundings:
    scope: Scope
    provisioner: Provisioner
    log: Callable[[str], None]
    clock: Callable[[], float] = time.time


class Driver(abc.ABC):
    """Triggers call `look`, which changes nothing. Operators call `advance`."""

    def __init__(self, surroundings: Surroundings, watch: Watch | None) -> None:
        self.scope = surroundings.scope
        self.provisioner = surroundings.provisioner
        self.log = surroundings.log
        self.clock = surroundings.clock
        self.ledger = Ledger(self.scope.files)
        self.watch = watch or self._begin()

    @abc.abstractmethod
    def _begin(self) -> Watch:
        """What a task does when it starts, as against when it resumes."""

    @abc.abstractmethod
    def look(self) -> Step:
        """Observe, and decide."""

    @abc.abstractmethod
    def _act(self, step: Start | End | Release) -> None: ...

    def advance(self) -> Pause:
        """Act until there is nothing to do but wait or stop."""
        while isinstance(step := self.look(), Start | End | Release):
            self._act(step)
        return step

    def console_url(self) -> str | None:
        """Where a person can look at the last attempt."""
        with contextlib.suppress(StoreError):
            if last := self.ledger.read().last:
                return self.provisioner.console_url(Resource.of(last.attempt))
        return None

    def _observe(self, resource: Resource) -> Observation:
        try:
            return self.provisioner.observe(resource)
        except ProvisionError as error:
            # Even a denial says nothing of the machine, whose heartbeats may go on.
            return Observation("unknown", str(error))

    def _release(self, *resources: Resource) -> None:
        trouble = ""
        for resource in resources:
            self.log(f"Releasing {resource.name} in {resource.zone}")
            try:
                self.provisioner.release(resource)
            except ProvisionError as error:
                trouble = str(error)
        self._note_action(trouble)

    def _note_action(self, trouble: str) -> None:
        if trouble:
            self.log(f"That did not work, and will be tried again: {trouble}")
        actions = self.watch.actions + 1
        self.watch = replace(self.watch, acted_at=self.clock(), actions=actions, trouble=trouble)
