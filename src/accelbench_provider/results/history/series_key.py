"""Defines a series' identity, and joins the different spellings under which it was stored."""

from __future__ import annotations

import dataclasses
import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from accelbench_provider.formats.directions import Directions
from accelbench_provider.formats.units import (
    conversion,
    is_time,
    metric_stem,
    scale_of,
    split_unit,
)
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.identity import (
    LABELS,
    base_name,
    full_name,
    labels_of,
    normalized,
    stored_suffixes,
)
from accelbench_provider.protocol.records import METRICS, Better


@dataclass(frozen=True, kw_only=True)
class SeriesKey:
    """The fields that records must share to be compared over time.

    `metric`, `unit` and `better` are the newest record's. `model`, `mode`, `backend` and `variant`
    are set only if the name does not already contain them.
    """

    name: str
    metric: str
    unit: str = ""
    better: Better | None = None
    fleet: str | None = None
    target: str | None = None
    device: str | None = None
    device_name: str | None = None
    dtype: str | None = None
    batch_size: int | None = None
    packed: bool = False
    chips_used: int | None = None
    config_hash: str | None = None
    model: str | None = None
    mode: str | None = None
    backend: str | None = None
    variant: str | None = None

    @property
    def full_name(self) -> str:
        return full_name(self)

    @property
    def id(self) -> str:
        """The id that notes store. Unset fields are left out, so adding a field changes no id."""
        is_built_in = METRICS.get(self.metric, ("",))[0] == self.unit
        unit = self.unit if is_built_in else scale_of(self.unit)[0]
        return _id(replace(self, unit=unit), self.full_name, self.better or "lower")

    @property
    def ids(self) -> frozenset[str]:
        """Every id under which a note on this series may have been stored."""
        names = (self.full_name, *(self.name + suffix for suffix in ("", *stored_suffixes(self))))
        units = {self.unit, scale_of(self.unit)[0]}
        # Earlier releases did not read a file's `fleet` column.
        keys = [replace(self, unit=u, fleet=f) for u in units for f in {self.fleet, None}]
        spellings = list(itertools.product(keys, names))
        spellings += [(key, key.name) for key, _ in _earlier_spellings(self)]
        return frozenset(
            _id(key, form, better)
            for key, name in spellings
            for form in {name, unicodedata.normalize("NFD", name)}
            for better in ("lower", "higher")
        )


IDENTITY = tuple(field.name for field in dataclasses.fields(SeriesKey))


def _id(key: SeriesKey, name: str, better: str) -> str:
    fields = {field: value for field, value in vars(key).items() if value and field not in LABELS}
    metric = metric_stem(key.metric, key.unit)
    return digest(fields | {"name": name, "metric": metric, "better": better}, 20)


class KeySpelling(NamedTuple):
    """One combination of fields as stored, and the first and last time at which it occurs."""

    key: SeriesKey
    first: int
    last: int


class Joined(NamedTuple):
    """One series. `factors` maps each of its spellings' indices to a factor to the key's unit."""

    key: SeriesKey
    factors: dict[int, float]


def join(spellings: Sequence[KeySpelling], directions: Directions) -> Iterator[Joined]:
    """Group the spellings that measure the same thing."""
    keys = [_canonical(spelling.key) for spelling in spellings]
    groups: dict[SeriesKey, dict[int, float]] = defaultdict(dict)
    for index, key in enumerate(keys):
        metric, unit = metric_stem(key.metric, key.unit), scale_of(key.unit)[0]
        groups[replace(key, metric=metric, unit=unit, better=None)][index] = 1
    successors = defaultdict(list)
    for key in list(groups):
        for earlier, factor in _earlier_spellings(key):
            if earlier in groups and _precedes(groups[earlier], groups[key], spellings):
                successors[earlier].append((key, factor))
    continued: dict[SeriesKey, dict[int, float]] = defaultdict(dict)
    for earlier, ((key, factor), *others) in successors.items():
        if not others and key not in successors:
            continued[key] |= dict.fromkeys(groups.pop(earlier), factor)
    for shared, own in groups.items():
        newest = keys[max(own, key=lambda n: (spellings[n].last, keys[n].better is not None, n))]
        factors = {n: conversion(keys[n].unit, newest.unit) or 1 for n in own} | continued[shared]
        key = replace(newest, better=directions.of(newest.name, newest.metric, newest.better))
        yield Joined(key, factors)


def _canonical(key: SeriesKey) -> SeriesKey:
    texts: dict[str, Any] = {f: normalized(v) for f, v in vars(key).items() if isinstance(v, str)}
    texts |= dict.fromkeys(LABELS) | labels_of(key) | {"name": base_name(key)}
    return replace(key, **texts)


def _earlier_spellings(key: SeriesKey) -> Iterator[tuple[SeriesKey, float]]:
    """Yield the keys that earlier releases gave to the same records, each with its factor."""
    stem, suffix = split_unit(key.metric)
    if not key.unit and suffix and is_time(suffix):
        # They read `tok_s` as the metric `tok`, in seconds.
        yield replace(key, metric=stem, unit="s"), conversion("s", suffix) or 1
    if key.variant and "=" in key.variant:
        # They put into the name only the settings that varied within a file.
        settings = key.variant.split(",")
        for count in range(min(len(settings), 3) + 1):
            for chosen in itertools.combinations(settings[:12], count):
                name = f"{key.name}[{','.join(chosen)}]" if chosen else key.name
                yield replace(key, name=name, variant=None), 1


def _precedes(
    old: dict[int, float], new: dict[int, float], spellings: Sequence[KeySpelling]
) -> bool:
    return max(spellings[n].last for n in old) < min(spellings[n].first for n in new)
