"""How each try at sending a run to a sink ended.

Receipts lie directly in the run's folder, since readers take any folder there for a target's.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import RUNS
from accelbench_provider.stores import Store

_RECEIPT = re.compile(r".*/receipt\.([\w-]+)\.(\d{6})\.json")


@dataclass(frozen=True)
class Delivery:
    """`sink` is its label. `detail` says why it is not sent, and holds no secret."""

    sink: str
    is_sent: bool
    url: str | None = None
    detail: str = ""
    # An emulated run that was kept from a real sink. It is no failure.
    is_withheld: bool = False
    # How many the sink has of this run.
    records: int = 0
    # A hash of which records the run had then.
    contents: str = ""

    @property
    def has_failed(self) -> bool:
        return not (self.is_sent or self.is_withheld)

    def __str__(self) -> str:
        if self.is_sent:
            count = f"{self.records:,} record{'s' * (self.records != 1)}"
            return f"{self.sink}: has {count}{f' at {self.url}' if self.url else '.'}"
        return f"{self.sink}: {'withheld' if self.is_withheld else 'FAILED'}: {self.detail}"


def deliveries(store: Store, fleet: str, run: str) -> list[Delivery]:
    """The latest state of each sink that the run was ever sent to."""
    found = []
    for label, number in _latest(store, fleet, run).items():
        name = _name(fleet, run, label, number)
        try:
            found.append(codec.decode(Delivery, store.read(name) or b"", f"{store.url}/{name}"))
        except FormatError as error:
            found.append(Delivery(label, is_sent=False, detail=str(error)))
    return found


def note(store: Store, fleet: str, run: str, delivery: Delivery) -> None:
    number = _latest(store, fleet, run).get(delivery.sink, 0) + 1
    while not store.create(_name(fleet, run, delivery.sink, number), codec.encode(delivery)):
        number += 1


def _latest(store: Store, fleet: str, run: str) -> dict[str, int]:
    found = map(_RECEIPT.fullmatch, store.names(f"{RUNS}/{fleet}/{run}"))
    return {match[1]: int(match[2]) for match in found if match}


def _name(fleet: str, run: str, label: str, number: int) -> str:
    return f"{RUNS}/{fleet}/{run}/receipt.{label}.{number:06}.json"
