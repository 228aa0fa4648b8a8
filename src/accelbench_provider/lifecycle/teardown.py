"""Teardown: releasing all that a group holds, and seeing it gone."""

from __future__ import annotations

from dataclasses import replace

from accelbench_provider.errors import StoreError
from accelbench_provider.lifecycle import cloud_calls
from accelbench_provider.lifecycle.decisions import RELEASE_TIMEOUT
from accelbench_provider.lifecycle.reconciler import (
    READS_OF_A_MACHINE,
    Reconciler,
    ReconcilerContext,
)
from accelbench_provider.lifecycle.steps import (
    Action,
    Begin,
    End,
    GiveUp,
    Pause,
    Reached,
    RecordUsage,
    Release,
    Step,
    Wait,
    WatchState,
    next_action_at,
)
from accelbench_provider.protocol.call_notes import Verb
from accelbench_provider.protocol.ledger import Ending, LedgerHistory
from accelbench_provider.provisioners.base import (
    Observation,
    PartialListing,
    ProvisionError,
    Resource,
)

# How long to go on when nothing is known to be left, but the cloud cannot be asked.
LISTING_TIMEOUT = 300.0


class TeardownReconciler(Reconciler):
    """Works with a store that cannot be reached: resources are also found by listing them."""

    def __init__(self, surroundings: ReconcilerContext, watch: WatchState | None = None) -> None:
        super().__init__(surroundings, watch)
        # As of the last look. The ledger may not say so yet.
        self.is_all_gone = False
        self._labelled: list[Resource] = []
        self._releasable: list[Resource] = []
        self._endings: list[End] = []
        # If a look outlasts the pause between two deletes, the task must still get to wait.
        self._has_just_released = False
        self._waiting = Wait("waiting for this group's machines to go", float("inf"))
        # Once the store has failed, the machines are seen to before it is tried again.
        self._store_error: StoreError | None = None

    def _look(self) -> Step:
        if not self._may_read("all", READS_OF_A_MACHINE * max(len(self._labelled), 1)):
            return self._waiting
        history = self._read()
        if history and not self.watch.round:
            return Begin()
        if history and self.watch.round != history.round:
            return GiveUp("the group was cleared, and a newer try has taken over")
        entries = {Resource.of(e.attempt): e for e in self._history.entries if e.usage is None}
        seen = {r: self._observe(r) for r in dict.fromkeys([*entries, *self._labelled])}
        unlisted = ""
        # A listing covers the whole project, so it is made at the start and at the end alone.
        if not self._labelled or all(sight.phase == "absent" for sight in seen.values()):
            unlisted = self._list(seen)

        now = self.clock()
        self._endings = [
            End(entry.attempt, Ending("stopped", "it was torn down", now, seen[resource].is_up))
            for resource, entry in entries.items()
            if history and entry.ending is None
        ]
        left = {resource: sight for resource, sight in seen.items() if sight.phase != "absent"}
        self.is_all_gone = not left and not unlisted
        step = Reached() if self.is_all_gone else self._about(left, unlisted, now)
        # Deleting comes first, since each look waits out any call that is stalled.
        if isinstance(step, Release) and not self._has_just_released:
            return step
        if self._endings:
            return self._endings[0]
        for resource, entry in entries.items() if history else ():
            if resource not in left:
                return RecordUsage(entry)
        if isinstance(step, Release):
            return self._waiting
        if isinstance(step, Reached) and (error := self._store_error):
            self._store_error = None
            raise error
        return step

    def _read(self) -> LedgerHistory | None:
        if self._store_error is None:
            try:
                self._history = self.ledger.read()
                return self._history
            except StoreError as error:
                self.do_without_store(error)
        return None

    def do_without_store(self, error: StoreError) -> None:
        """Leave the store alone until the machines are gone."""
        if self.watch.blind_since is None:
            self.log(f"Going on without the ledger: {error}")
        self._store_error = error

    def _list(self, seen: dict[Resource, Observation]) -> str:
        """Add what the cloud lists for this group. Gives the reason if that cannot be found out."""
        try:
            owned, unlisted = cloud_calls.owned(self.provisioner), ""
        except PartialListing as error:
            owned, unlisted = error.found, str(error)
            used = {entry.attempt.zone for entry in self._history.entries}
            # Every attempt enters the ledger first, so nothing of this group is in any other zone.
            if self._store_error is None and error.zones and used.isdisjoint(error.zones):
                unlisted = ""
        except ProvisionError as error:
            return str(error)
        self._labelled = [item.resource for item in owned if item.group == self.scope.group]
        seen.update({found: self._observe(found) for found in self._labelled if found not in seen})
        return unlisted

    def _about(self, left: dict[Resource, Observation], unlisted: str, now: float) -> Step:
        self._releasable = [r for r, sight in left.items() if sight.releasable]
        # What could not be read may not answer a delete either, so it goes last.
        self._releasable.sort(key=lambda resource: left[resource].phase == "unknown")
        what = ", ".join(sorted(f"{r.name} in {r.zone}" for r in left)) or "this group's machines"
        track = self.watch.track(0)
        deadline = self.watch.since + (RELEASE_TIMEOUT if left else LISTING_TIMEOUT)
        if now >= deadline:
            cause = track.trouble or unlisted or " ".join(sight.detail for sight in left.values())
            return GiveUp(
                f"{what} may still be running, until the reaper finds it. {cause}".strip()
            )
        again = next_action_at(track, self.provisioner.poll_interval, self.scope.group)
        self._waiting = Wait(f"waiting for {what} to go", deadline)
        return Release() if self._releasable and now >= again else self._waiting

    def _act(self, step: Action) -> None:
        try:
            match step:
                case Begin():
                    self.ledger.note_round(self._history.round, "closing", self.clock())
                    self.watch = replace(self.watch, round=self._history.round)
                case End():
                    self._end_all()
                case RecordUsage(entry):
                    self._settle(entry)
                case _:
                    self._has_just_released = True
                    self._release(0, *self._releasable)
                    self._end_all()
        except StoreError as error:
            self.do_without_store(error)

    def _end_all(self) -> None:
        for end in self._endings:
            self.ledger.end(end.attempt, end.ending)

    def _note_call(self, resource: Resource, verb: Verb, error: ProvisionError | None) -> None:
        if self._store_error is None:
            super()._note_call(resource, verb, error)

    def _pausing(self, pause: Pause) -> None:
        self._has_just_released = False
        if isinstance(pause, Reached):
            self.bookings.close(self.watch.round)
            self.ledger.note_round(self.watch.round, "closed", self.clock())
