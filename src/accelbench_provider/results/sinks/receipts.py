"""Stores a receipt for each try at sending a run to a sink.

Receipts are files directly in the run's folder, because any subfolder there is read as a target.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import read_object, run_folder
from accelbench_provider.stores import Store

_RECEIPT = re.compile(r".*/receipt\.([\w-]+)\.(\d{6})\.json")


@dataclass(frozen=True)
class Delivery:
    """One receipt. `sink` is the sink's label. `detail` says why sending failed, with no secret."""

    sink: str
    is_sent: bool
    url: str | None = None
    detail: str = ""
    # Whether the run is emulated and the sink real, so nothing was sent. This is not a failure.
    is_withheld: bool = False
    # How many of this run's records the sink has.
    records: int = 0
    # `StoredRun.contents` at the time of sending.
    contents: str = ""

    @property
    def has_failed(self) -> bool:
        return not (self.is_sent or self.is_withheld)

    def __str__(self) -> str:
        if self.is_sent:
            count = f"{self.records:,} record{'' if self.records == 1 else 's'}"
            return f"{self.sink}: has {count}{f' at {self.url}' if self.url else '.'}"
        return f"{self.sink}: {'withheld' if self.is_withheld else 'FAILED'}: {self.detail}"


def deliveries(store: Store, fleet: str, run: str) -> list[Delivery]:
    """Return the latest receipt of each sink that the run was ever sent to."""
    found = []
    for label, number in _latest(store, fleet, run).items():
        name = _name(fleet, run, label, number)
        try:
            found.append(read_object(store, name, Delivery))
        except FormatError as error:
            found.append(Delivery(label, is_sent=False, detail=str(error)))
    return found


def write_receipt(store: Store, fleet: str, run: str, delivery: Delivery) -> None:
    number = _latest(store, fleet, run).get(delivery.sink, 0) + 1
    while not store.create(_name(fleet, run, delivery.sink, number), codec.encode(delivery)):
        number += 1


def _latest(store: Store, fleet: str, run: str) -> dict[str, int]:
    found = map(_RECEIPT.fullmatch, store.names(run_folder(fleet, run)))
    return {match[1]: int(match[2]) for match in found if match}


def _name(fleet: str, run: str, label: str, number: int) -> str:
    return f"{run_folder(fleet, run)}/receipt.{label}.{number:06}.json"
