"""The reaper: deletes those resources of an installation that no run will come back for."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from accelbench_provider.auth.base import Credentials
from accelbench_provider.errors import AccelbenchError, SpecError, StoreError
from accelbench_provider.lifecycle import abandoned, cloud_calls, locations
from accelbench_provider.lifecycle.decisions import RELEASE_TIMEOUT, is_held
from accelbench_provider.lifecycle.reservations import open_reservations
from accelbench_provider.lifecycle.status import runner_end
from accelbench_provider.lifecycle.usage import record_usage
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.ledger import Ending, Ledger, LedgerEntry, LedgerHistory
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import (
    Observation,
    OwnedResource,
    PartialListing,
    Provisioner,
    ProvisionError,
    Resource,
    Scope,
)
from accelbench_provider.spec.targets import Target, parse_target
from accelbench_provider.stores import Store

# How many polls one pass waits for its deletes. What remains is left to the next pass.
TIMEOUT_POLLS = 30
LISTING_TRIES = 3


@dataclass
class ReapCandidate:
    """A resource to delete, and how its deletion is going."""

    provisioner: Provisioner
    owned: OwnedResource
    why: str
    files: GroupFiles | None = None
    is_gone: bool = False
    seen_up_at: float = 0.0
    last_error: ProvisionError | None = None

    @property
    def is_denied(self) -> bool:
        return self.last_error is not None and self.last_error.cause == "fatal"

    def __str__(self) -> str:
        return f"{self.owned.resource.name} in {self.owned.resource.zone}: {self.why}"


@dataclass
class ReapResult:
    candidates: list[ReapCandidate] = field(default_factory=list)
    # How many resources were left alone, and how many places were listed.
    spared: int = 0
    places: int = 0
    installations: list[str] = field(default_factory=list)
    # Each problem means that a machine may be left running unseen.
    problems: list[str] = field(default_factory=list)


def why_reap(
    owned: OwnedResource,
    machine: Observation,
    entry: LedgerEntry | None,
    history: LedgerHistory,
    now: float,
) -> str | None:
    """Return why a resource should be deleted, or None to leave it.

    `entry` must be read before `machine` is observed, and is None if it cannot be found.
    """
    if now >= owned.expires:
        return "it has expired"
    if entry is None:
        # Without the ledger, a machine that is still being requested looks like a lost one.
        return machine.detail if machine.phase == "broken" and machine.cause != "lost" else None
    if entry.ending:
        return None if is_held(entry, history, machine, now) else "its attempt is over"
    return machine.detail if entry.requested and machine.phase in ("broken", "deleting") else None


@dataclass(frozen=True)
class ExpirySweep:
    """Limits the short pass that each run makes: only what has expired, and no second listing."""

    # An emulated run searches only emulated places, and a real run only real ones.
    is_emulated: bool
    deadline: float


@dataclass
class Reaper:
    """Searches the places of some resolved targets, and those where past runs rented."""

    store: Store
    installation: str
    targets: Sequence[Target]
    credentials: Credentials
    clock: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep
    sweep: ExpirySweep | None = None

    def reap(self, *, dry_run: bool = False, held: Collection[str] = ()) -> ReapResult:
        """Make one pass. The fleets named in `held` lose even the machines that are on hold."""
        result, listed = ReapResult(), set[Resource]()
        for provisioner, listing in self._listings(result):
            for owned in listing:
                if owned.resource in listed:
                    continue
                listed.add(owned.resource)
                if not (ours := owned if owned.is_labelled else self._identify(owned, result)):
                    continue
                if self.sweep and (self.clock() < ours.expires or self._is_out_of_time()):
                    result.spared += 1
                elif candidate := self._examine(provisioner, ours, dry_run, held, result):
                    result.candidates.append(candidate)
                    if not dry_run:
                        # At once: the next place may not answer, and the task has a time limit.
                        self._delete(candidate, result)
                else:
                    result.spared += 1
        if not dry_run:
            self._await_deletes(result)
            self._free_reservations(listed, result)
        if not (dry_run or self.sweep):
            with contextlib.suppress(StoreError):
                locations.note_reaping(self.store, self.installation, self.clock())
        return result

    def _scope(self, files: GroupFiles) -> Scope:
        return Scope(self.installation, files, self.credentials)

    def _is_out_of_time(self) -> bool:
        return self.sweep is not None and self.clock() >= self.sweep.deadline

    def _places(self, result: ReapResult) -> Iterator[tuple[Target, bool | None, str]]:
        """Yield each target, whether a past run emulated it, and a hint for its errors."""
        yield from ((target, None, "") for target in self.targets)
        try:
            for url, place in locations.places(self.store, result.problems.append):
                if place.installation == self.installation:
                    hint = f" A past run rented there. If nothing can be left, delete {url}."
                    try:
                        yield parse_target(place.target_spec), place.emulated, hint
                    except AccelbenchError as error:
                        result.problems.append(f"{error}{hint}")
        except StoreError as error:
            result.problems.append(f"past runs' places are unknown: {error}")

    def _provisioners(self, result: ReapResult) -> Iterator[tuple[Provisioner, str, str]]:
        """Yield one provisioner for each place, with a label and a hint for its errors."""
        scope, covered = self._scope(GroupFiles(self.store, "", "", "")), set()
        for target, was_emulated, hint in self._places(result):
            is_excluded = self.sweep and was_emulated not in (None, self.sweep.is_emulated)
            if target.place in covered or is_excluded:
                continue
            try:
                provisioner = provisioner_for(target, scope)
            except AccelbenchError as error:
                result.problems.append(f"{target.label}: {error}{hint}")
                continue
            if not target.is_remote or was_emulated in (None, provisioner.is_emulated):
                covered.add(target.place)
                yield provisioner, target.label, hint

    def _listings(self, result: ReapResult) -> Iterator[tuple[Provisioner, list[OwnedResource]]]:
        """List each place. One that does not answer is tried again after all the others."""
        queue = deque((1, *place) for place in self._provisioners(result))
        while queue and not self._is_out_of_time():
            tries, provisioner, label, hint = queue.popleft()
            if tries > 1:
                self.sleep(provisioner.poll_interval)
            try:
                found = cloud_calls.owned(provisioner)
                result.places += 1
            except AccelbenchError as error:
                found = error.found if isinstance(error, PartialListing) else []
                is_transient = isinstance(error, ProvisionError) and error.cause == "slow_down"
                if is_transient and tries < LISTING_TRIES and not self.sweep:
                    queue.append((tries + 1, provisioner, label, hint))
                else:
                    result.problems.append(f"{label}: {error}{hint}")
                    result.places += 1 if found else 0
            yield provisioner, found

    def _identify(self, unlabelled: OwnedResource, result: ReapResult) -> OwnedResource | None:
        """Return an unlabelled resource with its expiry, if one of our ledgers has its name."""
        name = unlabelled.resource.name
        try:
            files = locations.group_files(self.store, unlabelled.group)
            if not files or self._scope(files).group != unlabelled.group:
                return None
            entry = Ledger(files).read().entry_named(name)
        except StoreError as error:
            result.problems.append(f"{name} has no labels, and may be ours: {error}")
            return None
        return replace(unlabelled, expires=entry.attempt.expires) if entry else None

    def _examine(
        self,
        provisioner: Provisioner,
        owned: OwnedResource,
        dry_run: bool,
        held: Collection[str],
        result: ReapResult,
    ) -> ReapCandidate | None:
        """Decide whether to delete a resource, and if so end its attempt in the ledger."""
        files, history, store_failed = None, LedgerHistory(), False
        try:
            if files := locations.group_files(self.store, owned.group):
                history = Ledger(files).read()
                # Only the target that made it knows its namespace, and whether it has a pool.
                target = parse_target(files.plan().target_spec)
                provisioner = provisioner_for(target, self._scope(files))
        except AccelbenchError as error:
            files, history, store_failed = None, LedgerHistory(), True
            result.problems.append(f"{owned.resource.name}: {error}")
            if not owned.is_labelled:
                return None
        entry = history.entry_named(owned.resource.name)
        machine = cloud_calls.observe(provisioner, owned.resource)
        if store_failed and machine.cause == "preempted" and self.clock() < owned.expires:
            # The resource is the only proof of the preemption, without which its run would blame an
            # experiment.
            return None
        if ignores_hold := bool(files and files.fleet in held):
            history = replace(history, notes=frozenset({"cancelled"}))
        why = why_reap(owned, machine, entry, history, self.clock())
        if files and entry and entry.ending is None:
            try:
                end = runner_end(entry.attempt, files.markers(entry.attempt.number), files.require)
                # A TPU that may not delete itself would otherwise stand idle until its expiry.
                if end and (ignores_hold or self.clock() >= (end.held_until or 0)):
                    why = why or "its runner has ended"
                if why and not dry_run:
                    # Record the cause that its run would, so that a live run fails over as usual.
                    cause = end.cause if end else machine.cause
                    detail = end.detail if end else f"{why} (reaped)"
                    ending = Ending(cause, detail, self.clock(), machine.is_up)
                    Ledger(files).end(entry.attempt, ending)
            except StoreError as error:
                result.problems.append(f"{owned.resource.name}: {error}")
        return ReapCandidate(provisioner, owned, why, files) if why else None

    def _delete(self, candidate: ReapCandidate, result: ReapResult) -> None:
        """Request a candidate's deletion, or record its usage if it is gone."""
        resource, candidate.last_error = candidate.owned.resource, None
        try:
            machine = cloud_calls.observe(candidate.provisioner, resource)
            if machine.is_up:
                candidate.seen_up_at = self.clock()
            candidate.is_gone = machine.phase == "absent"
            if not candidate.is_gone and machine.releasable:
                cloud_calls.release(candidate.provisioner, resource)
            if candidate.is_gone and candidate.files:
                entry = Ledger(candidate.files).read().entry_named(resource.name)
                if entry and entry.ending and entry.usage is None:
                    record_usage(candidate.files, entry, candidate.seen_up_at, self.clock)
        except ProvisionError as error:
            candidate.last_error = error
        except StoreError as error:
            result.problems.append(f"{resource.name}: {error}")

    def _await_deletes(self, result: ReapResult) -> None:
        """Repeat the deletes until every candidate is gone, and report those that are stuck."""
        for poll in range(1, TIMEOUT_POLLS):
            left = [c for c in result.candidates if not (c.is_gone or c.is_denied)]
            if not left or self._is_out_of_time():
                break
            if poll > 1:
                self.sleep(max(candidate.provisioner.poll_interval for candidate in left))
            for candidate in left:
                self._delete(candidate, result)
        for candidate in result.candidates:
            is_overdue = self.clock() > candidate.owned.expires + RELEASE_TIMEOUT
            if not candidate.is_gone and (candidate.is_denied or is_overdue):
                error = candidate.last_error or ""
                result.problems.append(f"{candidate}, and it will not go. {error}".strip())

    def _free_reservations(self, listed: Collection[Resource], result: ReapResult) -> None:
        """Free the reservations of machines that deleted themselves while no run was watching."""
        # An unreachable store has been reported already.
        with contextlib.suppress(StoreError):
            for files, attempt in open_reservations(self.store, result.problems.append):
                if Resource.of(attempt) in listed or self._is_out_of_time():
                    continue
                try:
                    if self.sweep and files.plan().emulated != self.sweep.is_emulated:
                        continue
                    if abandoned.is_gone(self._scope(files), attempt, self.clock()):
                        abandoned.free(files, attempt, self.clock)
                except SpecError:
                    # A missing connection or extra, which the listing of its place has reported.
                    continue
                except AccelbenchError as error:
                    result.problems.append(f"the reservation of {attempt.name} was kept: {error}")
