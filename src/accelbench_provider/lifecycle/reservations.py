"""The money and machines that a fleet has spoken for, across all its targets and runs.

Each change writes the whole book under the next number, which only one writer can get. So two
tasks can never both take the last dollar or the last machine.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from accelbench_provider.errors import FormatError, NewerFormatError
from accelbench_provider.lifecycle.budget import BILLING_TAIL, FleetLimits
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.stores import Store

# Older runs' spending is forgotten, so that the book stays small.
RUNS_REMEMBERED = 10
_FOLDER = "bookings"
_VERSION = re.compile(r"/[0-9]{10}\.json$")


@dataclass(frozen=True)
class Reservation:
    attempt: Attempt
    hourly: float

    @property
    def lapses(self) -> float:
        return self.attempt.expires + BILLING_TAIL

    @property
    def dollars(self) -> float:
        return self.hourly * (self.lapses - self.attempt.created) / 3600


@dataclass(frozen=True)
class GroupSpending:
    """One target's part of one run."""

    run: str
    target: str
    # Of `max_cost`, the fraction that is kept for it until it is closed.
    share: float = 0.0
    spent: float = 0.0
    closed: bool = False
    bookings: tuple[Reservation, ...] = ()
    # The highest attempt whose booking has been settled.
    settled: int = 0

    @property
    def used(self) -> float:
        return self.spent + sum(booking.dollars for booking in self.bookings)


@dataclass(frozen=True)
class ActiveAttempt:
    """An attempt that counts against `max_machines`, and whose it is."""

    run: str
    target: str
    attempt: Attempt


@dataclass(frozen=True)
class RemainingBudget:
    """What the fleet's limits leave for a target's next attempts. None is no limit."""

    dollars: float | None = None
    # When a machine is sure to be free, if none is now.
    full_until: float | None = None
    # Until when other machines of the run may yet hand money back.
    owed_until: float | None = None
    # An attempt that was booked, and whose task died before entering it in the ledger.
    booked: Attempt | None = None
    # The attempts that fill `max_machines`, if it is full.
    holders: tuple[ActiveAttempt, ...] = ()


@dataclass(frozen=True)
class ReservationState:
    accounts: tuple[GroupSpending, ...] = ()

    def account(self, run: str, target: str) -> GroupSpending:
        found = (a for a in self.accounts if (a.run, a.target) == (run, target))
        return next(found, GroupSpending(run, target))

    def with_account(self, new: GroupSpending, now: float) -> ReservationState:
        others = [a for a in self.accounts if (a.run, a.target) != (new.run, new.target)]
        recent = sorted({account.run for account in others})[-RUNS_REMEMBERED:]
        alive = {a.run for a in others if any(now < booking.lapses for booking in a.bookings)}
        return ReservationState((*(a for a in others if a.run in {*recent, *alive, new.run}), new))

    def room(
        self, own: GroupSpending, limits: FleetLimits, number: int, now: float
    ) -> RemainingBudget:
        booked = next((b.attempt for b in own.bookings if b.attempt.number == number), None)
        live = [(a.run, b.lapses) for a in self.accounts for b in a.bookings if now < b.lapses]
        is_full = limits.max_machines is not None and len(live) >= limits.max_machines
        room = RemainingBudget(booked=booked)
        if is_full:
            holders = tuple(
                ActiveAttempt(a.run, a.target, booking.attempt)
                for a in self.accounts
                for booking in a.bookings
                if now < booking.lapses
            )
            room = replace(room, full_until=min(at for _, at in live), holders=holders)
        if limits.max_cost is None:
            return room
        others = [a for a in self.accounts if a.run == own.run and a.target != own.target]
        unheard_of = max(1 - own.share - sum(account.share for account in others), 0)
        taken = limits.max_cost * unheard_of + own.used
        for other in others:
            taken += other.used if other.closed else max(other.used, other.share * limits.max_cost)
        owed_until = max((at for run, at in live if run == own.run), default=None)
        return replace(room, dollars=limits.max_cost - taken, owed_until=owed_until)


def open_reservations(
    store: Store, warn: Callable[[str], None]
) -> Iterator[tuple[GroupFiles, Attempt]]:
    """List the booked attempts of every fleet. One fleet's damaged file hides no other's."""
    for fleet in store.folders(_FOLDER):
        try:
            book = Reservations(GroupFiles(store, fleet, "", ""), time.time, warn).read()
        except FormatError as error:
            warn(str(error))
            continue
        for account in book.accounts:
            files = GroupFiles(store, fleet, account.run, account.target)
            yield from ((files, booking.attempt) for booking in account.bookings)


@dataclass
class Reservations:
    """One group's dealings with its fleet's book."""

    files: GroupFiles
    clock: Callable[[], float]
    warn: Callable[[str], None] = lambda message: None
    _last: str = ""
    _book: ReservationState = field(default_factory=ReservationState)

    def read(self) -> ReservationState:
        self._catch_up()
        return self._book

    def room(self, limits: FleetLimits, share: float, number: int) -> RemainingBudget:
        """For the attempt that will have this number."""
        if limits == FleetLimits():
            return RemainingBudget()
        self._catch_up()
        return self._book.room(replace(self._own, share=share), limits, number, self.clock())

    def book(self, limits: FleetLimits, share: float, booking: Reservation) -> Attempt | None:
        """The attempt that is now booked under its number, or None if there is no room."""
        while limits != FleetLimits():
            room = self.room(limits, share, booking.attempt.number)
            if room.booked:
                return room.booked
            is_dear = room.dollars is not None and booking.dollars > max(room.dollars, 0) + 1e-4
            # A stalled task may ask for an attempt that is long over, and nobody would free it.
            is_stale = booking.attempt.number <= self._own.settled
            if room.full_until is not None or is_dear or is_stale:
                return None
            bookings = (*self._own.bookings, booking)
            if self._write(replace(self._own, share=share, closed=False, bookings=bookings)):
                break
        return booking.attempt

    def settle(self, number: int, billed_seconds: float) -> None:
        def settled(own: GroupSpending) -> GroupSpending:
            ours = [booking for booking in own.bookings if booking.attempt.number == number]
            spent = own.spent + sum(booking.hourly * billed_seconds / 3600 for booking in ours)
            rest = tuple(booking for booking in own.bookings if booking not in ours)
            highest = max(own.settled, number * bool(ours))
            return replace(own, spent=spent, bookings=rest, settled=highest)

        self._change(settled)

    def close(self, round: int) -> None:
        """Leave what this group did not spend to the others. All its machines are gone."""

        def closed(own: GroupSpending) -> GroupSpending:
            newer = tuple(booking for booking in own.bookings if booking.attempt.round > round)
            return replace(own, closed=own in self._book.accounts and not newer, bookings=newer)

        self._change(closed)

    @property
    def _own(self) -> GroupSpending:
        return self._book.account(self.files.run, self.files.target)

    @property
    def _folder(self) -> str:
        return f"{_FOLDER}/{self.files.fleet}"

    def _change(self, change: Callable[[GroupSpending], GroupSpending]) -> None:
        while True:
            self._catch_up()
            if (new := change(self._own)) == self._own or self._write(new):
                return

    def _catch_up(self) -> None:
        """Read the newest version of the book that is whole. The next write mends the rest."""
        store = self.files.store
        names = sorted(n for n in store.names(self._folder, self._last) if _VERSION.search(n))
        for name in reversed(names):
            try:
                self._book = codec.decode(
                    ReservationState, store.read(name) or b"", f"{store.url}/{name}"
                )
                break
            except NewerFormatError:
                raise
            except FormatError as error:
                self.warn(f"{error} The version before it is used. Delete the damaged file.")
        self._last = max(names, default=self._last)

    def _write(self, account: GroupSpending) -> bool:
        name = f"{self._folder}/{int(self._last[-15:-5] or 0) + 1:010}.json"
        book = self._book.with_account(account, self.clock())
        return self.files.store.create(name, codec.encode(book))
