"""Groups a run's records into the batches that are sent to a destination.

A batch is written to the store before it is sent, and never changes. A repeated send therefore has
the same records under the same key. Records that a run gains later form a new batch.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, astuple, dataclass

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import GroupFiles, OutcomeName, read_object, run_folder
from accelbench_provider.protocol.records import Outcome, Record
from accelbench_provider.results.repository import open_run
from accelbench_provider.results.storage.compaction import read_outcomes
from accelbench_provider.results.storage.damage import Losses, Warn
from accelbench_provider.stores import Store


@dataclass(frozen=True)
class StoredRecord:
    """A record, and where it is stored."""

    record: Record
    target: str
    outcome: OutcomeName
    position: int

    @property
    def id(self) -> str:
        """A hash of where the record is stored, by which a receiver can drop duplicates."""
        place = [self.record.fleet, self.record.run, self.target, *astuple(self.outcome)]
        return codec.digest([*place, self.position], 32)

    def fields(self) -> dict[str, object]:
        """Return the record's fields, with `id`, `experiment` and `outcome`.

        An experiment may be run again. Within a run, a target and an `experiment`, only the records
        with the greatest `outcome` count.
        """
        name = self.outcome
        rank = f"{name.attempt:04}.{name.boot}.{name.round:04}"
        return {"id": self.id, "experiment": name.key, "outcome": rank, **vars(self.record)}


@dataclass(frozen=True)
class Span:
    """Consecutive records of one outcome."""

    target: str
    outcome: OutcomeName
    start: int
    stop: int


@dataclass(frozen=True)
class Batch:
    key: str
    spans: tuple[Span, ...]

    @property
    def size(self) -> int:
        return sum(span.stop - span.start for span in self.spans)


@dataclass(frozen=True)
class SendResult:
    """Marks a batch as sent, with a link to it."""

    url: str | None


class StoredRun:
    """One run's records, read once and shared by all its sinks."""

    def __init__(self, store: Store, fleet: str, id: str, warn: Warn) -> None:
        self.store, self.fleet, self.id, self._warn = store, fleet, id, warn
        self.folder = run_folder(fleet, id)
        # What could not be read, and so cannot be sent.
        self.damage: list[str] = []

    @functools.cached_property
    def entries(self) -> list[StoredRecord]:
        """The records of each experiment's latest outcome."""
        return [
            StoredRecord(record, target, name, position)
            for (target, name), records in self._outcomes.items()
            for position, record in enumerate(records)
        ]

    @functools.cached_property
    def emulated(self) -> bool:
        return any(entry.record.emulated for entry in self.entries)

    @functools.cached_property
    def contents(self) -> str:
        """A hash of which outcomes the run has now."""
        return codec.digest(sorted((target, name.path) for target, name in self._outcomes))

    def entries_of(self, batch: Batch) -> Iterator[StoredRecord]:
        for span in batch.spans:
            files = GroupFiles(self.store, self.fleet, self.id, span.target)
            # A newer attempt may have taken an outcome's place since the batch was made.
            records = self._outcomes.get((span.target, span.outcome)) or (
                files.require(span.outcome.path, Outcome).records
            )
            for position in range(span.start, span.stop):
                yield StoredRecord(records[position], span.target, span.outcome, position)

    @functools.cached_property
    def _outcomes(self) -> dict[tuple[str, OutcomeName], tuple[Record, ...]]:
        found: dict[tuple[str, OutcomeName], tuple[Record, ...]] = {}
        for files in open_run(self.store, self.fleet, self.id):
            outcomes = read_outcomes(files, losses := Losses(self._warn))
            found |= {(files.target, name): records for name, records in outcomes.items()}
            self.damage += sorted(losses.found)
        return found


Packer = Callable[[Sequence[StoredRecord]], Iterable[Sequence[StoredRecord]]]


class BatchQueue:
    """The batches of one run for one destination."""

    def __init__(self, run: StoredRun, destination: str) -> None:
        self._run, self._destination = run, destination
        self._prefix = f"{run.folder}/batch.{codec.digest(destination)}"
        self._batches: list[Batch] = []
        self._last = 0
        self._sent_markers: set[str] = set()
        # The keys of the batches that this process created, which cannot have been sent before.
        self.new: set[str] = set()

    def fill(self, pack: Packer) -> list[Batch]:
        """Put every record that is in no batch yet into one, and return all the batches."""
        while True:
            self._reload()
            # If another sender adds the next batch first, read the batches again.
            if all(self._add(entries) for entries in pack(self._unbatched()) if entries):
                return self._batches

    def is_sent(self, batch: Batch) -> bool:
        return self._sent_marker(batch) in self._sent_markers

    def mark_sent(self, batch: Batch, url: str | None) -> None:
        self._run.store.create(self._sent_marker(batch), codec.encode(SendResult(url)))

    def url_of(self, batch: Batch) -> str | None:
        try:
            return read_object(self._run.store, self._sent_marker(batch), SendResult).url
        except FormatError:
            # Even a damaged marker proves that the batch was sent.
            return None

    def _reload(self) -> None:
        store = self._run.store
        names = [name for name in store.names(self._run.folder) if name.startswith(self._prefix)]
        self._sent_markers = {name for name in names if name.endswith(".sent.json")}
        self._last = 0
        self._batches = []
        for name in names:
            if found := re.search(r"\.(\d{6})\.json$", name):
                self._batches.append(read_object(store, name, Batch))
                self._last = int(found[1])

    def _unbatched(self) -> list[StoredRecord]:
        taken = {
            (span.target, span.outcome, position)
            for batch in self._batches
            for span in batch.spans
            for position in range(span.start, span.stop)
        }
        return [e for e in self._run.entries if (e.target, e.outcome, e.position) not in taken]

    def _add(self, entries: Sequence[StoredRecord]) -> bool:
        run, spans = self._run, _spans(entries)
        key = codec.digest([self._destination, run.fleet, run.id, [*map(asdict, spans)]], 32)
        batch = Batch(key, spans)
        if not run.store.create(f"{self._prefix}.{self._last + 1:06}.json", codec.encode(batch)):
            return False
        self._last += 1
        self._batches.append(batch)
        self.new.add(key)
        return True

    def _sent_marker(self, batch: Batch) -> str:
        return f"{self._prefix}.{batch.key}.sent.json"


def _spans(entries: Iterable[StoredRecord]) -> tuple[Span, ...]:
    spans: list[Span] = []
    for entry in entries:
        place, start = (entry.target, entry.outcome), entry.position
        if spans and (spans[-1].target, spans[-1].outcome, spans[-1].stop) == (*place, start):
            start = spans.pop().start
        spans.append(Span(*place, start, entry.position + 1))
    return tuple(spans)
