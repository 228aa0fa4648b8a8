"""The reaper: deleting those resources of an installation that no run will come back for."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from accelbench_provider.errors import AccelbenchError, SpecError, StoreError
from accelbench_provider.lifecycle import abandoned, cloud_calls, locations
from accelbench_provider.lifecycle.decisions import RELEASE_TIMEOUT, is_held
from accelbench_provider.lifecycle.reservations import open_reservations
from accelbench_provider.lifecycle.usage import record_usage
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.ledger import Ending, Ledger, LedgerEntry, LedgerHistory
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import (
    Credentials,
    Observation,
    Owned,
    PartialListing,
    Provisioner,
    ProvisionError,
    Resource,
    Scope,
)
from accelbench_provider.spec.targets import Target, parse_target
from accelbench_provider.stores import Store

# How many polls one reaping waits for its deletes. What is left then is the next one's.
TIMEOUT_POLLS = 30
LISTING_TRIES = 3


@dataclass
class ReapCandidate:
    """A resource that should go."""

    provisioner: Provisioner
    owned: Owned
    why: str
    files: GroupFiles | None = None
    is_gone: bool = False
    seen_up_at: float = 0.0
    refusal: ProvisionError | None = None

    @property
    def is_denied(self) -> bool:
        return self.refusal is not None and self.refusal.cause == "fatal"

    def __str__(self) -> str:
        return f"{self.owned.resource.name} in {self.owned.resource.zone}: {self.why}"


@dataclass
class ReapResult:
    catches: list[ReapCandidate] = field(default_factory=list)
    spared: int = 0
    places: int = 0
    installations: list[str] = field(default_factory=list)
    # Each means that something may be left running unseen.
    problems: list[str] = field(default_factory=list)


def why_reap(
    owned: Owned,
    machine: Observation,
    entry: LedgerEntry | None,
    history: LedgerHistory,
    now: float,
) -> str | None:
    """`entry` was read before the machine was looked at, and is None if it cannot be found."""
    if now >= owned.expires:
        return "it has expired"
    if entry is None:
        # Without the ledger, a machine that is still being asked for looks like a lost one.
        return machine.detail if machine.phase == "broken" and machine.cause != "lost" else None
    if entry.ending:
        return None if is_held(entry, history, machine, now) else "its attempt is over"
    return machine.detail if entry.requested and machine.phase in ("broken", "deleting") else None


@dataclass(frozen=True)
class Sweep:
    """The short pass that every run makes. It takes only what has expired, and asks once."""

    # An emulated run keeps to emulated places, and a real one to real ones.
    is_emulated: bool
    deadline: float


@dataclass
class Reaper:
    store: Store
    installation: str
    # Resolved. Wherever the store's past runs rented is searched as well.
    targets: Sequence[Target]
    credentials: Credentials
    clock: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep
    sweep: Sweep | None = None

    def reap(self, *, dry_run: bool = False, held: Collection[str] = ()) -> ReapResult:
        """`held` names the fleets whose machines go even if they are being kept for debugging."""
        reaping, seen = ReapResult(), set[Resource]()
        for provisioner, listing in self._listings(reaping):
            for owned in listing:
                if owned.resource in seen:
                    continue
                seen.add(owned.resource)
                if not (ours := owned if owned.is_labelled else self._recorded(owned, reaping)):
                    continue
                if self.sweep and (self.clock() < ours.expires or self._is_out_of_time()):
                    reaping.spared += 1
                elif catch := self._examine(provisioner, ours, dry_run, held, reaping):
                    reaping.catches.append(catch)
                    if not dry_run:
                        # At once: the next place may not answer, and the task has a time limit.
                        self._step(catch, reaping)
                else:
                    reaping.spared += 1
        if not dry_run:
            self._delete(reaping)
            self._free_bookings(seen, reaping)
        if not (dry_run or self.sweep):
            with contextlib.suppress(StoreError):
                locations.note_reaping(self.store, self.installation, self.clock())
        return reaping

    def _recorded(self, unlabelled: Owned, reaping: ReapResult) -> Owned | None:
        """The resource with its expiry, if one of this installation's ledgers has its name."""
        resource = unlabelled.resource
        try:
            files = locations.group_files(self.store, unlabelled.group)
            scope = files and Scope(self.installation, files, self.credentials)
            if not scope or scope.group != unlabelled.group:
                return None
            entry = Ledger(scope.files).read().entry_named(resource.name)
        except StoreError as error:
            reaping.problems.append(f"{resource.name} has no labels, and may be ours: {error}")
            return None
        return replace(unlabelled, expires=entry.attempt.expires) if entry else None

    def _free_bookings(self, listed: Collection[Resource], reaping: ReapResult) -> None:
        """A machine that ended itself, with no run watching, would else keep its booking."""
        # If the store is out of reach, that has been said.
        with contextlib.suppress(StoreError):
            for files, attempt in open_reservations(self.store, reaping.problems.append):
                if Resource.of(attempt) in listed or self._is_out_of_time():
                    continue
                scope = Scope(self.installation, files, self.credentials)
                try:
                    if self.sweep and files.plan().emulated != self.sweep.is_emulated:
                        continue
                    if abandoned.is_gone(scope, attempt, self.clock()):
                        abandoned.free(files, attempt, self.clock)
                except SpecError:
                    # A missing connection or extra, which the listing of its place has reported.
                    continue
                except AccelbenchError as error:
                    reaping.problems.append(f"the booking of {attempt.name} was kept: {error}")

    def _is_out_of_time(self) -> bool:
        return self.sweep is not None and self.clock() >= self.sweep.deadline

    def _places(self, reaping: ReapResult) -> Iterator[tuple[Target, bool | None, str]]:
        """Each target, whether it was emulated, and what to do if it cannot be listed."""
        yield from ((target, None, "") for target in self.targets)
        try:
            for url, place in locations.places(self.store, reaping.problems.append):
                if place.installation == self.installation:
                    remedy = f" A past run rented there. If nothing can be left, delete {url}."
                    try:
                        yield parse_target(place.target_spec), place.emulated, remedy
                    except AccelbenchError as error:
                        reaping.problems.append(f"{error}{remedy}")
        except StoreError as error:
            reaping.problems.append(f"past runs' places are unknown: {error}")

    def _provisioners(self, reaping: ReapResult) -> Iterator[tuple[Provisioner, str, str]]:
        """One for each place, with the target's label and what to do if it cannot be listed."""
        scope = Scope(self.installation, GroupFiles(self.store, "", "", ""), self.credentials)
        tried = set()
        for target, was_emulated, remedy in self._places(reaping):
            is_other_kind = self.sweep and was_emulated not in (None, self.sweep.is_emulated)
            if target.place in tried or is_other_kind:
                continue
            try:
                provisioner = provisioner_for(target, scope)
            except AccelbenchError as error:
                reaping.problems.append(f"{target.label}: {error}{remedy}")
                continue
            if not target.is_remote or was_emulated in (None, provisioner.is_emulated):
                tried.add(target.place)
                yield provisioner, target.label, remedy

    def _listings(self, reaping: ReapResult) -> Iterator[tuple[Provisioner, list[Owned]]]:
        """List each place. One that does not answer is tried again after all the others."""
        waiting = deque((1, *place) for place in self._provisioners(reaping))
        while waiting and not self._is_out_of_time():
            tries, provisioner, label, remedy = waiting.popleft()
            if tries > 1:
                self.sleep(provisioner.poll_interval)
            try:
                found = cloud_calls.owned(provisioner)
                reaping.places += 1
            except AccelbenchError as error:
                found = error.found if isinstance(error, PartialListing) else []
                may_pass = isinstance(error, ProvisionError) and error.cause == "slow_down"
                if may_pass and tries < LISTING_TRIES and not self.sweep:
                    waiting.append((tries + 1, provisioner, label, remedy))
                else:
                    reaping.problems.append(f"{label}: {error}{remedy}")
                    reaping.places += bool(found)
            yield provisioner, found

    def _examine(
        self,
        provisioner: Provisioner,
        owned: Owned,
        dry_run: bool,
        fleets: Collection[str],
        reaping: ReapResult,
    ) -> ReapCandidate | None:
        files, history, is_blind = None, LedgerHistory(), False
        try:
            if files := locations.group_files(self.store, owned.group):
                history = Ledger(files).read()
                # The target that made it knows its namespace, and whether it has a pool.
                target = parse_target(files.plan().target_spec)
                provisioner = provisioner_for(
                    target, Scope(self.installation, files, self.credentials)
                )
        except AccelbenchError as error:
            files, history, is_blind = None, LedgerHistory(), True
            reaping.problems.append(f"{owned.resource.name}: {error}")
            if not owned.is_labelled:
                return None
        entry = history.entry_named(owned.resource.name)
        machine = cloud_calls.observe(provisioner, owned.resource)
        if is_blind and machine.cause == "preempted" and self.clock() < owned.expires:
            # It is the only proof of the preemption, which its run would else take for a death.
            return None
        if held := bool(files and files.fleet in fleets):
            history = replace(history, notes=frozenset({"cancelled"}))
        why = why_reap(owned, machine, entry, history, self.clock())
        if files and entry and entry.ending is None:
            try:
                word, now = abandoned.last_word(files, entry.attempt), self.clock()
                # A TPU that may not delete itself would else stand idle until its expiry.
                if word and now >= word.time + (0 if held else entry.attempt.hold):
                    why = why or "its runner has ended"
                if why and not dry_run:
                    # As the run would see it, so that one that is still there draws that lesson.
                    ending = word or Ending(machine.cause, f"{why} (reaped)", now)
                    ending = replace(ending, time=now, was_running=machine.is_up)
                    Ledger(files).end(entry.attempt, ending)
            except StoreError as error:
                reaping.problems.append(f"{owned.resource.name}: {error}")
        return ReapCandidate(provisioner, owned, why, files) if why else None

    def _delete(self, reaping: ReapResult) -> None:
        """Repeat the deletes, each of which has been asked for once, until all is gone."""
        for poll in range(1, TIMEOUT_POLLS):
            left = [c for c in reaping.catches if not (c.is_gone or c.is_denied)]
            if not left or self._is_out_of_time():
                break
            if poll > 1:
                self.sleep(max(catch.provisioner.poll_interval for catch in left))
            for catch in left:
                self._step(catch, reaping)
        for catch in reaping.catches:
            is_overdue = self.clock() > catch.owned.expires + RELEASE_TIMEOUT
            if not catch.is_gone and (catch.is_denied or is_overdue):
                reaping.problems.append(
                    f"{catch}, and it will not go. {catch.refusal or ''}".strip()
                )

    def _step(self, catch: ReapCandidate, reaping: ReapResult) -> None:
        resource, catch.refusal = catch.owned.resource, None
        try:
            machine = cloud_calls.observe(catch.provisioner, resource)
            if machine.is_up:
                catch.seen_up_at = self.clock()
            catch.is_gone = machine.phase == "absent"
            if not catch.is_gone and machine.releasable:
                cloud_calls.release(catch.provisioner, resource)
            if catch.is_gone and catch.files:
                entry = Ledger(catch.files).read().entry_named(resource.name)
                if entry and entry.ending and entry.usage is None:
                    record_usage(catch.files, entry, catch.seen_up_at, self.clock)
        except ProvisionError as error:
            catch.refusal = error
        except StoreError as error:
            reaping.problems.append(f"{resource.name}: {error}")
