"""Names the benchmark that a record belongs to, from that record alone."""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Iterator
from typing import Protocol

# The fields that tell apart benchmarks of one name.
LABELS = ("model", "mode", "backend", "variant")


class Named(Protocol):
    """A record, a measurement or a series' key. Each also has the fields in `LABELS`."""

    @property
    def name(self) -> str: ...
    @property
    def unit(self) -> str: ...


def normalized(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def base_name(record: Named) -> str:
    """Return the name in NFC, without any `[backend=eager]` that repeats the record's fields."""
    name = normalized(record.name)
    if name.endswith("]") and "=" in name:
        # Earlier releases could add a suffix twice: once within a file, and once across files.
        for suffix in [*stored_suffixes(record)] * 2:
            name = name.removesuffix(suffix) or name
    return name


def labels_of(record: Named) -> dict[str, str]:
    """Return the record's model, mode, backend and variant, except those that its name spells."""
    path = f"/{base_name(record)}/"
    return {
        field: text
        for field, text in _given(record, LABELS)
        # A model's name may be followed by its settings, as in `net[step=native]/eval/eager`.
        if f"/{text}/" not in path and f"/{text}[" not in path
    }


def full_name(record: Named) -> str:
    """Return the name with its labels, such as `net[backend=eager]`, to show or to group by."""
    labels = [
        text if field == "variant" and "=" in text else f"{field}={text}"
        for field, text in labels_of(record).items()
    ]
    return f"{base_name(record)}[{','.join(labels)}]" if labels else base_name(record)


def stored_suffixes(record: Named) -> Iterator[str]:
    """Yield each suffix that earlier releases may have stored at the end of this record's name."""
    labels = [f"{field}={text}" for field, text in _given(record, (*LABELS, "unit"))]
    for count in range(len(labels), 0, -1):
        for chosen in itertools.combinations(labels, count):
            yield f"[{','.join(chosen)}]"


def _given(record: Named, fields: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(field, normalized(text)) for field in fields if (text := getattr(record, field))]
