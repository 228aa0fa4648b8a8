"""Teardown: releasing all that a group holds, and seeing it gone."""

from __future__ import annotations

import contextlib

from accelbench_provider.errors import StoreError
from accelbench_provider.lifecycle.decisions import RELEASE_TIMEOUT
from accelbench_provider.lifecycle.driver import Driver, Surroundings
from accelbench_provider.lifecycle.steps import (
    End,
    GiveUp,
    Pause,
    Reached,
    Release,
    Start,
    Step,
    Wait,
    Watch,
    next_action_at,
)
from accelbench_provider.provisioners.base import ProvisionError, Resource
from accelbench_provider.wire.ledger import Ending

# How long to go on when nothing is known to be left, but the cloud cannot be asked.
LISTING_TIMEOUT = 300.0


class Clearing(Driver):
    """Works with a store that cannot be read: resources are also found by their labels."""

    def __init__(self, surroundings: Surroundings, watch: Watch | None = None) -> None:
        super().__init__(surroundings, watch)
        self._releasable: list[Resource] = []

    def _begin(self) -> Watch:
        now = self.clock()
        try:
            return Watch(self._close_ledger(now), now)
        except StoreError as error:
            self.log(f"Going on without the ledger: {error}")
            return Watch(0, now)

    def _close_ledger(self, now: float) -> int:
        history = self.ledger.read()
        self.ledger.note_round(history.round, "closing", now)
        if history.last and history.last.ending is None:
            self.ledger.end(history.last.attempt, Ending("stopped", "it was torn down", now))
        return history.round

    def advance(self) -> Pause:
        pause = super().advance()
        if isinstance(pause, Reached):
            round = self.watch.round or self._close_ledger(self.clock())
            self.ledger.note_round(round, "closed", self.clock())
        return pause

    def look(self) -> Step:
        resources: set[Resource] = set()
        unlisted = ""
        try:
            owned = self.provisioner.owned()
            resources = {item.resource for item in owned if item.group == self.scope.group}
        except ProvisionError as error:
            unlisted = str(error)
        with contextlib.suppress(StoreError):
            history = self.ledger.read()
            if self.watch.round not in (0, history.round):
                return GiveUp("the group was cleared, and a newer try has taken over")
            # Each earlier attempt was seen gone before the next began.
            resources |= {Resource.of(history.last.attempt)} if history.last else set()

        seen = {resource: self._observe(resource) for resource in resources}
        left = {resource: sight for resource, sight in seen.items() if sight.phase != "absent"}
        if not left and not unlisted:
            return Reached()
        self._releasable = [resource for resource, sight in left.items() if sight.releasable]
        what = ", ".join(sorted(f"{r.name} in {r.zone}" for r in left)) or "this group's machines"
        deadline = self.watch.since + (RELEASE_TIMEOUT if left else LISTING_TIMEOUT)
        now = self.clock()
        if now >= deadline:
            cause = self.watch.trouble or unlisted or " ".join(s.detail for s in left.values())
            return GiveUp(f"{what} may still be running. Delete by hand. {cause}".strip())
        if self._releasable and now >= next_action_at(self.watch, self.provisioner.poll_interval):
            return Release()
        return Wait(f"waiting for {what} to go", deadline)

    def _act(self, step: Start | End | Release) -> None:
        self._release(*self._releasable)
