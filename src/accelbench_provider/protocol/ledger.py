"""The ledger: every attempt that a group made, how it ended, and which round the group is in.

An attempt has one file, its entry. Each later fact about it, or about a round, is a note: a small
file that is written once.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar, cast

from accelbench_provider.protocol.layout import GroupFiles, attempt_path
from accelbench_provider.protocol.ledger_gaps import attempt_numbers, round_notes
from accelbench_provider.protocol.markers import Attempt, Marker

T = TypeVar("T")

Cause = Literal[
    "done",
    "lost",
    "preempted",
    "no_capacity",
    "no_quota",
    "zero_quota",
    # The zone does not take this project's requests for this kind of machine.
    "zone_refused",
    "slow_down",
    "fatal",
    "stopped",
]
# `abandoned` says why no more machines were tried. `closing` is written as teardown begins, and
# `closed` once every machine is gone. `waiting` says which of the fleet's limits held an attempt
# back, and `holding` that nothing is left to do but keep a failed machine.
RoundNote = Literal["opened", "waiting", "holding", "cancelled", "abandoned", "closing", "closed"]

_ENTRY = re.compile(r"ledger/attempt-(\d+)\.json")


def round_path(round: int, note: RoundNote) -> str:
    return f"ledger/round-{round:04}.{note}.json"


@dataclass(frozen=True)
class Ending:
    cause: Cause
    detail: str
    time: float
    # Whether the machine was still up, and therefore still billed.
    was_running: bool = False
    # Until when the machine is held for debugging, and how a person gets a shell on it.
    held_until: float | None = None
    reach: str = ""
    # Whether the machine was lost before its runner had started.
    before_start: bool = False


@dataclass(frozen=True)
class Usage:
    """An attempt's times in seconds, and its cost in US dollars at list price."""

    queue: float
    boot: float
    run: float
    # From the runner's end until the machine was gone.
    idle: float
    cost: float

    @property
    def billed(self) -> float:
        return self.boot + self.run + self.idle

    def __str__(self) -> str:
        times = f"queue {self.queue:,.0f} s, boot {self.boot:,.0f} s, run {self.run:,.0f} s"
        cost = f", about ${self.cost:,.2f}" if self.cost else ""
        return f"{times}, idle {self.idle:,.0f} s{cost}"


@dataclass(frozen=True)
class LedgerEntry:
    attempt: Attempt
    requested: bool = False
    ending: Ending | None = None
    # When it left the queue.
    allocated: float | None = None
    # Written once its machine has been seen to be gone.
    usage: Usage | None = None


@dataclass(frozen=True)
class LedgerHistory:
    """A ledger's contents. `notes` are those of the current round."""

    entries: tuple[LedgerEntry, ...] = ()
    round: int = 1
    notes: frozenset[str] = frozenset()
    # Attempts are numbered across shards, so two tasks can never both add the next.
    next_number: int = 1

    def of_shard(self, shard: int) -> LedgerHistory:
        return replace(self, entries=tuple(e for e in self.entries if e.attempt.shard == shard))

    def entry_named(self, name: str) -> LedgerEntry | None:
        return next((entry for entry in self.entries if entry.attempt.name == name), None)

    @property
    def live(self) -> LedgerEntry | None:
        return self.last if self.last and self.last.ending is None else None

    @property
    def last(self) -> LedgerEntry | None:
        return self.entries[-1] if self.entries else None

    @property
    def this_round(self) -> tuple[LedgerEntry, ...]:
        return tuple(entry for entry in self.entries if entry.attempt.round == self.round)


@dataclass
class Ledger:
    files: GroupFiles
    # Files never change, so each is read once however often the ledger is polled.
    _cache: dict[str, Any] = field(default_factory=dict)

    def read(self) -> LedgerHistory:
        paths = set(self.files.paths("ledger"))
        numbers = sorted(int(match[1]) for match in map(_ENTRY.fullmatch, paths) if match)
        notes = round_notes(paths)
        round = max((number for number, _ in notes), default=1)
        return LedgerHistory(
            entries=tuple(self._entry(number, paths) for number in numbers),
            round=round,
            notes=frozenset(note for number, note in notes if number == round),
            # A lost entry's number is not used again: the new attempt would inherit its notes.
            next_number=max(attempt_numbers(paths), default=0) + 1,
        )

    def add(self, attempt: Attempt) -> bool:
        """Add an attempt's entry. Return False if another task took its number first."""
        return self.files.put(attempt_path(attempt.number), attempt)

    def note_requested(self, attempt: Attempt, now: float) -> None:
        self.files.put(attempt_path(attempt.number, "requested"), Marker(now))

    def note_allocated(self, attempt: Attempt, time: float) -> None:
        self.files.put(attempt_path(attempt.number, "allocated"), Marker(time))

    def note_usage(self, attempt: Attempt, usage: Usage) -> None:
        self.files.put(attempt_path(attempt.number, "usage"), usage)

    def end(self, attempt: Attempt, ending: Ending) -> None:
        self.files.put(attempt_path(attempt.number, "ended"), ending)

    def has_ended(self, attempt: Attempt) -> bool:
        return self.files.read(attempt_path(attempt.number, "ended")) is not None

    def note_round(self, round: int, note: RoundNote, now: float, detail: str = "") -> None:
        self.files.put(round_path(round, note), Marker(now, detail))

    def detail_of(self, round: int, note: RoundNote) -> str | None:
        found = self.files.get(round_path(round, note), Marker)
        return found.detail if found else None

    def why_abandoned(self, round: int) -> str | None:
        return self.detail_of(round, "abandoned")

    def _entry(self, number: int, paths: set[str]) -> LedgerEntry:
        def note(name: str, kind: type[T]) -> T | None:
            path = attempt_path(number, name)
            return self._read(path, kind) if path in paths else None

        allocated = note("allocated", Marker)
        return LedgerEntry(
            self._read(attempt_path(number), Attempt),
            attempt_path(number, "requested") in paths,
            note("ended", Ending),
            allocated.time if allocated else None,
            note("usage", Usage),
        )

    def _read(self, path: str, kind: type[T]) -> T:
        if path not in self._cache:
            self._cache[path] = self.files.require(path, kind)
        return cast(T, self._cache[path])
