"""Reserves money and machines, so that a fleet's targets and runs together keep to its limits.

Each change writes the fleet's whole state under the next version number, which only one writer can
get. So two tasks can never both take the last dollar or the last machine.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from accelbench_provider.errors import FormatError, NewerFormatError, StoreError
from accelbench_provider.lifecycle.budget import BILLING_TAIL, FleetLimits
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.stores import Store

# Older runs' spending is forgotten, so that the state stays small.
RUNS_REMEMBERED = 10
_FOLDER = "bookings"
_VERSION = re.compile(r"/[0-9]{10}\.json$")
# Listings begin between one and two times this many versions back, at the name in `_START`.
_START_EVERY = 100
_START = "start.txt"


@dataclass(frozen=True)
class Reservation:
    """Holds one machine, and the most that it can cost, until its billing must have stopped."""

    attempt: Attempt
    hourly: float

    @property
    def until(self) -> float:
        return self.attempt.expires + BILLING_TAIL

    @property
    def dollars(self) -> float:
        return self.hourly * (self.until - self.attempt.created) / 3600


@dataclass(frozen=True)
class GroupSpending:
    """What one target has spent and reserved in one run."""

    run: str
    target: str
    # The fraction of `max_cost` that is kept for this group until it is closed.
    share: float = 0.0
    spent: float = 0.0
    closed: bool = False
    # Its open reservations, and the highest number of an attempt that has been charged.
    bookings: tuple[Reservation, ...] = ()
    settled: int = 0
    # What its share was worth, in dollars, when it last reserved.
    allowance: float | None = None

    @property
    def used(self) -> float:
        return self.spent + sum(reservation.dollars for reservation in self.bookings)


@dataclass(frozen=True)
class ActiveAttempt:
    """An attempt that counts against `max_machines`, and its group."""

    run: str
    target: str
    attempt: Attempt


@dataclass(frozen=True)
class RemainingBudget:
    """What the fleet's limits leave for a target's next attempts."""

    # None means no limit.
    dollars: float | None = None
    # If `max_machines` is full: the attempts that fill it, and when one is sure to be gone.
    active: tuple[ActiveAttempt, ...] = ()
    full_until: float | None = None
    # Until when other machines of the run may still return money that they reserved.
    refunds_until: float | None = None
    # An attempt that was reserved, and whose task died before adding it to the ledger.
    reserved: Attempt | None = None


@dataclass(frozen=True)
class ReservationState:
    """One version of a fleet's reservations."""

    accounts: tuple[GroupSpending, ...] = ()

    def with_account(self, new: GroupSpending, now: float) -> ReservationState:
        """Replace one group's spending, and forget old runs that have no live reservation."""
        others = [a for a in self.accounts if (a.run, a.target) != (new.run, new.target)]
        recent = sorted({account.run for account in others})[-RUNS_REMEMBERED:]
        alive = {a.run for a in others if any(now < r.until for r in a.bookings)}
        return ReservationState((*(a for a in others if a.run in {*recent, *alive, new.run}), new))

    def remaining(
        self, own: GroupSpending, limits: FleetLimits, number: int, now: float
    ) -> RemainingBudget:
        reserved = next((r.attempt for r in own.bookings if r.attempt.number == number), None)
        budget = RemainingBudget(reserved=reserved)
        live = [(a, r) for a in self.accounts for r in a.bookings if now < r.until]
        if limits.max_machines is not None and len(live) >= limits.max_machines:
            active = tuple(ActiveAttempt(a.run, a.target, r.attempt) for a, r in live)
            budget = replace(budget, active=active, full_until=min(r.until for _, r in live))
        if limits.max_cost is None:
            return budget
        others = [a for a in self.accounts if a.run == own.run and a.target != own.target]
        # A target that has reserved nothing yet has no account, but keeps its share.
        unclaimed_share = max(1 - own.share - sum(account.share for account in others), 0)
        taken = limits.max_cost * unclaimed_share + own.used
        for other in others:
            kept = other.share * limits.max_cost
            # Groups may differ on the default limit, since one may plan before another is mapped.
            excess = other.used - ((limits.has_default_cost and other.allowance) or kept)
            taken += kept + (excess if other.closed else max(excess, 0))
        refunds_until = max((r.until for a, r in live if a.run == own.run), default=None)
        return replace(budget, dollars=limits.max_cost - taken, refunds_until=refunds_until)


def open_reservations(
    store: Store, warn: Callable[[str], None]
) -> Iterator[tuple[GroupFiles, Attempt]]:
    """Yield the reserved attempts of every fleet. A fleet whose state is unreadable is skipped."""
    for fleet in store.folders(_FOLDER):
        try:
            state = Reservations(GroupFiles(store, fleet, "", ""), time.time, warn).read()
        except FormatError as error:
            warn(str(error))
            continue
        for account in state.accounts:
            files = GroupFiles(store, fleet, account.run, account.target)
            yield from ((files, reservation.attempt) for reservation in account.bookings)


@dataclass
class Reservations:
    """Reads and changes one group's part of its fleet's reservations."""

    files: GroupFiles
    clock: Callable[[], float]
    warn: Callable[[str], None] = lambda message: None
    _newest_name: str = ""
    _state: ReservationState = field(default_factory=ReservationState)

    def read(self) -> ReservationState:
        """Return the newest version that is not damaged. The next write supersedes any that are."""
        store = self.files.store
        names = self._new_versions()
        for name in reversed(names):
            try:
                data = store.read(name) or b""
                self._state = codec.decode(ReservationState, data, f"{store.url}/{name}")
                break
            except NewerFormatError:
                raise
            except FormatError as error:
                self.warn(f"{error} The version before it is used. Delete the damaged file.")
        self._newest_name = max(names, default=self._newest_name)
        return self._state

    def remaining(self, limits: FleetLimits, share: float, number: int) -> RemainingBudget:
        """Return what the limits leave for the attempt that will have this number."""
        if limits == FleetLimits():
            return RemainingBudget()
        state = self.read()
        return state.remaining(replace(self._own, share=share), limits, number, self.clock())

    def reserve(self, limits: FleetLimits, share: float, new: Reservation) -> Attempt | None:
        """Return the attempt that is now reserved under `new`'s number, or None if none can be."""
        while limits != FleetLimits():
            budget = self.remaining(limits, share, new.attempt.number)
            if budget.reserved:
                return budget.reserved
            too_costly = budget.dollars is not None and new.dollars > max(budget.dollars, 0) + 1e-4
            # A frozen task may ask for an attempt that is long over, and nobody would free it.
            is_stale = new.attempt.number <= self._own.settled
            if budget.full_until is not None or too_costly or is_stale:
                return None
            bookings = (*self._own.bookings, new)
            own = replace(self._own, share=share, closed=False, bookings=bookings)
            if self._write(replace(own, allowance=limits.max_cost and share * limits.max_cost)):
                break
        return new.attempt

    def charge(self, number: int, billed_seconds: float) -> None:
        """Replace an attempt's reservation with what it cost. Safe to repeat."""

        def charged(own: GroupSpending) -> GroupSpending:
            if not (ours := [r for r in own.bookings if r.attempt.number == number]):
                return own
            spent = own.spent + sum(r.hourly * billed_seconds / 3600 for r in ours)
            rest = tuple(r for r in own.bookings if r not in ours)
            return replace(own, spent=spent, bookings=rest, settled=max(own.settled, number))

        self._change(charged)

    def close(self, round: int) -> None:
        """Leave this group's unspent share to the others, once a round's machines are all gone."""

        def closed(own: GroupSpending) -> GroupSpending:
            newer = tuple(r for r in own.bookings if r.attempt.round > round)
            return replace(own, closed=own in self._state.accounts and not newer, bookings=newer)

        self._change(closed)

    def restore(self, accounts: Sequence[GroupSpending]) -> None:
        """Put back those of one run's accounts that have been forgotten."""
        for account in accounts:
            group = account.run, account.target
            while all((a.run, a.target) != group for a in self.read().accounts):
                self._write(account)

    @property
    def _own(self) -> GroupSpending:
        group = self.files.run, self.files.target
        found = (a for a in self._state.accounts if (a.run, a.target) == group)
        return next(found, GroupSpending(*group))

    @property
    def _folder(self) -> str:
        return f"{_FOLDER}/{self.files.fleet}"

    def _new_versions(self) -> list[str]:
        """List the versions after the last one read, or at first only the recent ones."""
        store = self.files.store

        def after(name: str) -> list[str]:
            return sorted(filter(_VERSION.search, store.names(self._folder, name)))

        start = None if self._newest_name else store.read(f"{self._folder}/{_START}")
        # A start that is damaged, or lies beyond the newest version, only costs a longer listing.
        recent = after(f"{self._folder}/{start.decode()}.json") if start and start.isdigit() else []
        return recent or after(self._newest_name)

    def _change(self, change: Callable[[GroupSpending], GroupSpending]) -> None:
        while True:
            self.read()
            if (new := change(self._own)) == self._own or self._write(new):
                return

    def _write(self, account: GroupSpending) -> bool:
        """Write the next version. False means that another task wrote it first."""
        store, number = self.files.store, int(self._newest_name[-15:-5] or 0) + 1
        if number % _START_EVERY == 0:
            with contextlib.suppress(StoreError):
                store.replace(f"{self._folder}/{_START}", b"%010d" % (number - _START_EVERY))
        state = self._state.with_account(account, self.clock())
        return store.create(f"{self._folder}/{number:010}.json", codec.encode(state))
