"""Checks that two sides were measured alike: on the same hardware, definition and environment."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.names import quoted, suggest
from accelbench_provider.results.compare.sides import Reading

_DEFINING = ("dtype", "batch_size", "dataset_version", "smoke", "seed", "matmul_precision")
KINDS = {
    "hardware": ("device", "device_name", "cpu", "chips_used", "threads", "packed", "emulated"),
    "definition": (*_DEFINING, "definition_hash"),
    "environment": ("versions", "image", "driver", "isolation", "environment_hash"),
}
# No `--allow` makes a difference in these comparable.
_MUST_MATCH = ("unit", "better")
# Each key changes when any of its fields does, so allowing such a field also allows the key.
_DERIVED_FROM = {
    "environment_hash": ("versions", "image"),
    "versions": ("image",),
    "definition_hash": _DEFINING,
    "device_name": ("device",),
}
# The two sides may always be different revisions.
_REVISION = "commit"
_FIELDS = [field for fields in KINDS.values() for field in fields]


class UnlikeSidesError(SpecError):
    """The two sides differ in a way that makes their numbers incomparable."""


@dataclass(frozen=True)
class Difference:
    """A field that differs: one of a record's, or a library's version such as `versions.torch`."""

    field: str
    before: str | None
    after: str | None


def allowed_fields(words: Iterable[str]) -> frozenset[str]:
    """Expand the words of `--allow`, which are fields, keys of `KINDS` or `all`, into fields."""
    fields: set[str] = set()
    for word in words:
        name = word if "." in word else word.lower().replace("-", "_")
        if name == "all":
            fields.update(_FIELDS)
        elif name in KINDS:
            fields.update(KINDS[name])
        elif name in _FIELDS or name.startswith("versions."):
            fields.add(name)
        else:
            remedy = suggest(word, [*KINDS, "all", *_FIELDS])
            raise SpecError(f"{quoted(word)} is not a difference that can be allowed. {remedy}")
    stems = {field.partition(".")[0] for field in fields}
    return frozenset(fields | {f for f, inputs in _DERIVED_FROM.items() if stems & set(inputs)})


def differences(base: Sequence[Reading], contender: Sequence[Reading]) -> Iterator[Difference]:
    """Yield the fields that differ. A field that either side leaves unset is no difference."""
    before, after = _values_by_field(base), _values_by_field(contender)
    for field in before:
        is_mixed = field in _MUST_MATCH and len(before[field]) > 1
        if field in after and (before[field] != after[field] or is_mixed):
            yield Difference(field, *(" or ".join(sorted(s[field])) for s in (before, after)))


def refuse(found: dict[Difference, str], allowed: Collection[str]) -> None:
    """Raise unless every difference is allowed. `found` maps each to a benchmark that has it."""
    for difference, name in found.items():
        if difference.field in _MUST_MATCH:
            remedy = "Measure both sides the same way."
            raise UnlikeSidesError(f"{_describe(difference, name)}. {remedy}")
    refused: dict[str, str] = {}
    for difference, name in found.items():
        if not {difference.field, difference.field.partition(".")[0]} & set(allowed):
            refused.setdefault(difference.field, _describe(difference, name))
    if refused:
        stems = {field.partition(".")[0] for field in refused}
        kinds = [kind for kind, fields in KINDS.items() if stems & set(fields)]
        raise UnlikeSidesError(
            f"the two sides differ in {' and '.join(kinds)}:\n"
            + "".join(f"  {line}\n" for line in list(refused.values())[:10])
            + "Measure them alike or, if that is what you are comparing, "
            f"add --allow {','.join(kinds)}."
        )


def _describe(difference: Difference, name: str) -> str:
    return (
        f"{difference.field} is {quoted(difference.before)} in the base and "
        f"{quoted(difference.after)} in the contender, for {quoted(name)}"
    )


def _values_by_field(readings: Sequence[Reading]) -> dict[str, set[str]]:
    values = defaultdict(set)
    for reading in readings:
        for field in (*_MUST_MATCH, *_FIELDS):
            if field == "versions":
                for library, version in reading.versions.items():
                    if library != _REVISION:
                        values[f"versions.{library}"].add(version)
                continue
            # A result file has fewer fields than a record, and names its host's CPU in its details.
            value = reading.details.get(field) if field == "cpu" else getattr(reading, field, None)
            # A number with no unit cannot be compared with one that has a unit.
            if field == "unit" or value not in (None, "", "unknown"):
                values[field].add(str(value))
    return values
