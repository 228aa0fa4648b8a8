"""Stops a run from outside, whether or not anything is still driving it."""

from __future__ import annotations

from collections.abc import Sequence

from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import CANCELLED, GroupFiles, run_folder
from accelbench_provider.protocol.ledger import round_path
from accelbench_provider.protocol.ledger_gaps import round_notes
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.stores import Store


def cancel_unstarted(store: Store, fleet: str, run: str, now: float) -> None:
    """Keep the run's targets that have not yet started from renting a machine.

    Call this before listing the run's targets. A target stores its plan before it looks for this
    file, so it is either listed or finds the file.
    """
    store.create(f"{run_folder(fleet, run)}/{CANCELLED}", codec.encode(Marker(now)))


def cancel_rounds(groups: Sequence[GroupFiles], now: float) -> None:
    """Note the cancellation in each unfinished round. This ends its failover and any hold.

    It must succeed before a machine is deleted, or a live task would replace that machine. It
    reads no ledger entry, so a damaged one cannot prevent it.
    """
    for files in groups:
        notes = round_notes(files.paths("ledger"))
        round = max((number for number, _ in notes), default=1)
        if (round, "closed") not in notes:
            files.put(round_path(round, "cancelled"), Marker(now))


class CancelReconciler(TeardownReconciler):
    """Tears a cancelled group down, and leaves the note `closing` to the DAG's own `teardown`.

    A task that starts after that note takes itself to have been cleared, and rents a new machine.
    """

    opening_note = "cancelled"
    ending_detail = "the run was cancelled"
