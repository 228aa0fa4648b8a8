"""Stops a run from outside, whether or not anything is still driving it."""

from __future__ import annotations

from collections.abc import Collection

from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import CANCELLED, GroupFiles, attempt_path, run_folder
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.ledger_gaps import attempt_numbers, round_notes
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.stores import Store


def needs_teardown(files: GroupFiles) -> bool:
    """Tell whether a group is not closed, or may have a machine.

    This goes by the names in the ledger, so a damaged file cannot hide a machine.
    """
    paths = files.paths("ledger")
    return (_current_round(paths), "closed") not in round_notes(paths) or _has_machines(paths)


def note_cancelled(store: Store, fleet: str, run: str, now: float) -> list[GroupFiles]:
    """Stop a run from renting any further machine, and end its holds. Return its groups.

    This must succeed before a machine is deleted, or a live task would replace that machine.
    """
    # A target stores its plan before it looks for this file, so it finds it or is listed below.
    store.create(f"{run_folder(fleet, run)}/{CANCELLED}", codec.encode(Marker(now)))
    targets = store.folders(run_folder(fleet, run))
    groups = [GroupFiles(store, fleet, run, target) for target in targets]
    for files in filter(needs_teardown, groups):
        Ledger(files).note_round(_current_round(files.paths("ledger")), "cancelled", now)
    return groups


def close_if_released(files: GroupFiles, now: float) -> bool:
    """Close a cancelled group without asking a cloud, if its ledger has seen every machine go."""
    if _has_machines(paths := files.paths("ledger")):
        return False
    Ledger(files).note_round(_current_round(paths), "closed", now)
    return True


class CancelReconciler(TeardownReconciler):
    """Tears a cancelled group down, and leaves the note `closing` to the DAG's own `teardown`.

    A task that starts after that note takes itself to have been cleared, and rents a new machine.
    """

    opening_note = "cancelled"
    ending_detail = "the run was cancelled"


def _current_round(paths: Collection[str]) -> int:
    return max((number for number, _ in round_notes(paths)), default=1)


def _has_machines(paths: Collection[str]) -> bool:
    return any(attempt_path(number, "usage") not in paths for number in attempt_numbers(paths))
