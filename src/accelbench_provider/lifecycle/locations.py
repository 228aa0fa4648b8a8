"""An index of the ledgers: everywhere that machines were ever rented, and by which group.

It spares the reaper reading every past run, and outlives a target's removal from its fleet.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from accelbench_provider.errors import FormatError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.markers import Marker
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.stores import Store

_PLACES = "rentals/places"
_GROUPS = "rentals/groups"
_REAPERS = "rentals/reapers"


@dataclass(frozen=True)
class RentalLocation:
    installation: str
    emulated: bool
    # Of the first target that rented there.
    target_spec: dict[str, Any]


@dataclass(frozen=True)
class _Group:
    fleet: str
    run: str
    target: str


def register(scope: Scope, plan: Plan) -> None:
    files = scope.files
    key = codec.digest([scope.installation, plan.emulated, parse_target(plan.target_spec).place])
    # Read first: a bucket allows one write a second to a name, and many targets share this one.
    if files.store.read(name := f"{_PLACES}/{key}.json") is None:
        place = RentalLocation(scope.installation, plan.emulated, plan.target_spec)
        files.store.create(name, codec.encode(place))
    group = _Group(files.fleet, files.run, files.target)
    files.store.create(f"{_GROUPS}/{scope.group}.json", codec.encode(group))


def places(store: Store, complain: Callable[[str], None]) -> Iterator[tuple[str, RentalLocation]]:
    """Each with its file's URL."""
    for name in store.names(_PLACES):
        try:
            if (data := store.read(name)) is not None:
                yield (
                    f"{store.url}/{name}",
                    codec.decode(RentalLocation, data, f"{store.url}/{name}"),
                )
        except FormatError as error:
            complain(str(error))


def note_reaping(store: Store, installation: str, now: float) -> None:
    store.replace(f"{_REAPERS}/{codec.digest(installation)}.json", codec.encode(Marker(now)))


def last_reaped(store: Store, installation: str) -> float | None:
    """When the reaper last visited this installation, if it ever has."""
    data = store.read(name := f"{_REAPERS}/{codec.digest(installation)}.json")
    return None if data is None else codec.decode(Marker, data, f"{store.url}/{name}").time


def group_files(store: Store, group: str) -> GroupFiles | None:
    """By the label that a group's resources carry."""
    data = store.read(name := f"{_GROUPS}/{group}.json") if group.isalnum() else None
    if data is None:
        return None
    found = codec.decode(_Group, data, f"{store.url}/{name}")
    return GroupFiles(store, found.fleet, found.run, found.target)
