"""The reconciler of `teardown`: deletes all of a group's resources, and waits until they go."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

from accelbench_provider.errors import StoreError
from accelbench_provider.lifecycle import cloud_calls, steps
from accelbench_provider.lifecycle.decisions import RELEASE_TIMEOUT
from accelbench_provider.lifecycle.reconciler import (
    READS_PER_MACHINE,
    Reconciler,
    ReconcilerContext,
)
from accelbench_provider.protocol.call_notes import Verb
from accelbench_provider.protocol.ledger import Ending, LedgerHistory, RoundNote
from accelbench_provider.provisioners.base import (
    Observation,
    PartialListing,
    ProvisionError,
    Resource,
)

# Seconds to keep trying when nothing is known to be left, but the cloud cannot be listed.
LISTING_TIMEOUT = 300.0


class TeardownReconciler(Reconciler):
    """Finds resources in the ledger and also by their labels, so it works without the store."""

    opening_note: ClassVar[RoundNote] = "closing"
    ending_detail: ClassVar[str] = "it was torn down"

    def __init__(self, context: ReconcilerContext, watch: steps.WatchState | None = None) -> None:
        super().__init__(context, watch)
        # Whether the cloud last showed nothing left. The ledger may not say so yet.
        self.is_all_gone = False
        self._listed: list[Resource] = []
        self._releasable: list[Resource] = []
        self._unrecorded_ends: list[steps.End] = []
        # If observing takes longer than the pause between deletes, the task must still get to wait.
        self._has_just_released = False
        self._wait = steps.Wait("waiting for this group's machines to go", float("inf"))
        self._store_error: StoreError | None = None

    def do_without_store(self, error: StoreError) -> None:
        """Stop using a store that has failed, until the machines are gone."""
        if self.watch.blind_since is None:
            self.log(f"Going on without the ledger: {error}")
        self._store_error = error

    def _next_step(self) -> steps.Step:
        if not self._may_read("all", READS_PER_MACHINE * max(len(self._listed), 1)):
            return self._wait
        history = self._read_ledger()
        if history and not self.watch.round:
            return steps.Begin()
        if history and self.watch.round != history.round:
            return steps.GiveUp("the group was cleared, and a newer try has taken over")
        entries = {Resource.of(e.attempt): e for e in self._history.entries if e.usage is None}
        seen = {r: self._observe(r) for r in dict.fromkeys([*entries, *self._listed])}
        listing_error = ""
        # A listing covers the whole project, so it is made only at the start and at the end.
        if not self._listed or all(machine.phase == "absent" for machine in seen.values()):
            listing_error = self._add_listed(seen)

        now = self.clock()
        self._unrecorded_ends = [
            steps.End(entry.attempt, Ending("stopped", self.ending_detail, now, seen[r].is_up))
            for r, entry in entries.items()
            if history and entry.ending is None
        ]
        left = {r: machine for r, machine in seen.items() if machine.phase != "absent"}
        self.is_all_gone = not left and not listing_error
        step = steps.Reached() if self.is_all_gone else self._step_for(left, listing_error, now)
        # Deletes come before writes, since every further step waits for any call that stalls.
        if isinstance(step, steps.Release) and not self._has_just_released:
            return step
        if self._unrecorded_ends:
            return self._unrecorded_ends[0]
        if history and (gone := [entry for r, entry in entries.items() if r not in left]):
            return steps.RecordUsage(gone[0])
        if isinstance(step, steps.Release):
            return self._wait
        if isinstance(step, steps.Reached) and (error := self._store_error):
            # The machines are gone, so now wait for the store and bring the ledger up to date.
            self._store_error = None
            raise error
        return step

    def _read_ledger(self) -> LedgerHistory | None:
        if self._store_error is None:
            try:
                self._history = self.ledger.read()
                return self._history
            except StoreError as error:
                self.do_without_store(error)
        return None

    def _add_listed(self, seen: dict[Resource, Observation]) -> str:
        """Add to `seen` what the cloud lists for this group. Return any error of the listing."""
        try:
            owned, listing_error = cloud_calls.owned(self.provisioner), ""
        except PartialListing as error:
            owned, listing_error = error.found, str(error)
            used = {entry.attempt.zone for entry in self._history.entries}
            # Every attempt enters the ledger first, so nothing of this group is in any other zone.
            if self._store_error is None and error.zones and used.isdisjoint(error.zones):
                listing_error = ""
        except ProvisionError as error:
            return str(error)
        self._listed = [item.resource for item in owned if item.group == self.scope.group]
        seen.update({found: self._observe(found) for found in self._listed if found not in seen})
        return listing_error

    def _step_for(
        self, left: dict[Resource, Observation], listing_error: str, now: float
    ) -> steps.Step:
        """Release what is left, wait for it to go, or give up."""
        self._releasable = [r for r, machine in left.items() if machine.releasable]
        # What could not be read may not answer a delete either, so it goes last.
        self._releasable.sort(key=lambda resource: left[resource].phase == "unknown")
        what = ", ".join(sorted(f"{r.name} in {r.zone}" for r in left)) or "this group's machines"
        # Teardown treats the whole group as one shard.
        state = self.watch.shard(0)
        deadline = self.watch.since + (RELEASE_TIMEOUT if left else LISTING_TIMEOUT)
        if now >= deadline:
            cause = state.trouble or listing_error or " ".join(m.detail for m in left.values())
            reason = f"{what} may still be running, until the reaper finds it. {cause}"
            return steps.GiveUp(reason.strip())
        again = state.retry_at(self.provisioner.poll_interval, self.scope.group)
        self._wait = steps.Wait(f"waiting for {what} to go", deadline)
        return steps.Release() if self._releasable and now >= again else self._wait

    def _act(self, step: steps.Action) -> None:
        try:
            match step:
                case steps.Begin():
                    self.ledger.note_round(self._history.round, self.opening_note, self.clock())
                    self.watch = replace(self.watch, round=self._history.round)
                case steps.End():
                    self._record_ends()
                case steps.RecordUsage(entry):
                    self._record_usage(entry)
                case _:
                    self._has_just_released = True
                    self._release(0, *self._releasable)
                    self._record_ends()
        except StoreError as error:
            self.do_without_store(error)

    def _record_ends(self) -> None:
        for end in self._unrecorded_ends:
            self.ledger.end(end.attempt, end.ending)

    def _note_call(self, resource: Resource, verb: Verb, error: ProvisionError | None) -> None:
        if self._store_error is None:
            super()._note_call(resource, verb, error)

    def _record_pause(self, pause: steps.Pause) -> None:
        self._has_just_released = False
        if isinstance(pause, steps.Reached):
            self.reservations.close(self.watch.round)
            self.ledger.note_round(self.watch.round, "closed", self.clock())
