"""The ledger: every attempt that a group made, how it ended, and which round the group is in."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

from accelbench_provider.wire.layout import GroupFiles, attempt_path
from accelbench_provider.wire.markers import Attempt, Marker

Cause = Literal[
    "done",
    "lost",
    "preempted",
    "no_capacity",
    "no_quota",
    "zero_quota",
    "slow_down",
    "fatal",
    "stopped",
]
# `closing` is written as teardown begins, and `closed` once every machine is gone.
RoundNote = Literal["opened", "cancelled", "closing", "closed"]

_ENTRY = re.compile(r"ledger/attempt-(\d+)\.json")
_ROUND = re.compile(r"ledger/round-(\d+)\.(\w+)\.json")


@dataclass(frozen=True)
class Ending:
    cause: Cause
    detail: str
    time: float


@dataclass(frozen=True)
class Entry:
    attempt: Attempt
    requested: bool = False
    ending: Ending | None = None


@dataclass(frozen=True)
class History:
    entries: tuple[Entry, ...] = ()
    round: int = 1
    notes: frozenset[str] = frozenset()

    @property
    def last(self) -> Entry | None:
        return self.entries[-1] if self.entries else None

    @property
    def this_round(self) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if entry.attempt.round == self.round)


@dataclass
class Ledger:
    files: GroupFiles
    # Objects never change, so each is read once however often the ledger is polled.
    _attempts: dict[int, Attempt] = field(default_factory=dict)
    _endings: dict[int, Ending] = field(default_factory=dict)

    def read(self) -> History:
        paths = self.files.paths("ledger")
        numbers = sorted(int(match[1]) for match in map(_ENTRY.fullmatch, paths) if match)
        notes = [(int(match[1]), match[2]) for match in map(_ROUND.fullmatch, paths) if match]
        round = max((number for number, _ in notes), default=1)
        return History(
            entries=tuple(self._entry(number, set(paths)) for number in numbers),
            round=round,
            notes=frozenset(note for number, note in notes if number == round),
        )

    def add(self, attempt: Attempt) -> bool:
        """False if another task took this number first."""
        return self.files.put(attempt_path(attempt.number), attempt)

    def note_requested(self, attempt: Attempt, now: float) -> None:
        self.files.put(attempt_path(attempt.number, "requested"), Marker(now))

    def end(self, attempt: Attempt, ending: Ending) -> None:
        self.files.put(attempt_path(attempt.number, "ended"), ending)

    def has_ended(self, attempt: Attempt) -> bool:
        return self.files.read(attempt_path(attempt.number, "ended")) is not None

    def note_round(self, round: int, note: RoundNote, now: float) -> None:
        self.files.put(f"ledger/round-{round:04}.{note}.json", Marker(now))

    def _entry(self, number: int, paths: set[str]) -> Entry:
        if number not in self._attempts:
            self._attempts[number] = self.files.require(attempt_path(number), Attempt)
        ended = attempt_path(number, "ended")
        if ended in paths and number not in self._endings:
            self._endings[number] = self.files.require(ended, Ending)
        requested = attempt_path(number, "requested") in paths
        return Entry(self._attempts[number], requested, self._endings.get(number))
