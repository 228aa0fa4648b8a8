"""Why a run has no folder for one of its targets: it was left out, or `plan` failed.

These lie apart from the runs, so that a run with no records is never taken for the latest.
"""

from __future__ import annotations

from dataclasses import dataclass

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.stores import Store

UNPLANNED = "unplanned"


@dataclass(frozen=True)
class Unplanned:
    is_skipped: bool
    detail: str


def note_unplanned(files: GroupFiles, why: Unplanned, *, is_a_guess: bool = False) -> None:
    """A retry's reason replaces the last, and a guess replaces nothing."""
    write = files.store.create if is_a_guess else files.store.replace
    write(f"{UNPLANNED}/{files.fleet}/{files.run}/{files.target}.json", codec.encode(why))


def unplanned_in(store: Store, fleet: str, run: str) -> dict[str, Unplanned]:
    """By target. One that has a folder was planned on a later try."""
    found = {}
    for name in store.names(f"{UNPLANNED}/{fleet}/{run}"):
        try:
            why = codec.decode(Unplanned, store.read(name) or b"", f"{store.url}/{name}")
        except FormatError as error:
            why = Unplanned(False, str(error))
        found[name.rpartition("/")[2].removesuffix(".json")] = why
    return found
