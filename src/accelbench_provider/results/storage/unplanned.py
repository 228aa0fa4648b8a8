"""Records why a run has no folder for a target: it was left out, or its `plan` task failed.

The reasons are stored outside `runs/`, so that a run with no records is never the latest.
"""

from __future__ import annotations

from dataclasses import dataclass

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import GroupFiles, read_object
from accelbench_provider.stores import Store

UNPLANNED = "unplanned"
EXPECTED = "expected"


@dataclass(frozen=True)
class Unplanned:
    is_skipped: bool
    detail: str
    # Whether Airflow may try `plan` again, as after an outage.
    may_retry: bool = False


@dataclass(frozen=True)
class Expected:
    """`expected/FLEET/RUN.json`: how many groups the run's DAG has."""

    groups: int


def note_expected(store: Store, fleet: str, run: str, groups: int) -> None:
    """Store the count, so that a run does not seem over while a target has yet to plan."""
    if groups > max(expected_groups(store, fleet, run), 1):
        store.replace(f"{EXPECTED}/{fleet}/{run}.json", codec.encode(Expected(groups)))


def expected_groups(store: Store, fleet: str, run: str) -> int:
    """Return the count that `note_expected` stored, or 0 if it is missing or damaged."""
    try:
        return read_object(store, f"{EXPECTED}/{fleet}/{run}.json", Expected).groups
    except FormatError:
        return 0


def note_unplanned(files: GroupFiles, why: Unplanned, *, is_a_guess: bool = False) -> None:
    """Store the reason. It replaces an earlier try's reason, unless it is only a guess."""
    write = files.store.create if is_a_guess else files.store.replace
    write(f"{UNPLANNED}/{files.fleet}/{files.run}/{files.target}.json", codec.encode(why))


def unplanned_in(store: Store, fleet: str, run: str) -> dict[str, Unplanned]:
    """Read a run's reasons, by target. A target that also has a folder was planned on a retry."""
    found = {}
    for name in store.names(f"{UNPLANNED}/{fleet}/{run}"):
        try:
            why = read_object(store, name, Unplanned)
        except FormatError as error:
            why = Unplanned(False, str(error))
        found[name.rpartition("/")[2].removesuffix(".json")] = why
    return found
