"""What must be the same on both sides before their numbers can be compared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.names import quoted, suggest
from accelbench_provider.results.sides import Reading

_DEFINING = ("dtype", "batch_size", "dataset_version", "smoke", "seed", "matmul_precision")
KINDS = {
    "hardware": ("device", "device_name", "cpu", "chips_used", "threads", "packed", "emulated"),
    "definition": (*_DEFINING, "definition_hash"),
    "environment": ("versions", "image", "driver", "isolation", "environment_hash"),
}
# No option makes these comparable.
_MEANING = ("unit", "better")
# Each of these changes with the fields beside it, so allowing one of those allows it too.
_FOLLOWS = {
    "environment_hash": ("versions", "image"),
    "versions": ("image",),
    "definition_hash": _DEFINING,
    "device_name": ("device",),
}
# The revision under test is what a comparison is for.
_REVISION = "commit"
_FIELDS = [field for fields in KINDS.values() for field in fields]


class UnlikeSidesError(SpecError):
    """The two sides differ in a way that makes their numbers incomparable."""


@dataclass(frozen=True)
class Difference:
    """`field` is a record's, or one of its `versions`, such as `versions.torch`."""

    field: str
    before: str | None
    after: str | None


def allowed_fields(words: Iterable[str]) -> frozenset[str]:
    """From fields, kinds of field, and `all`."""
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
    return frozenset(fields | {f for f, leaders in _FOLLOWS.items() if stems & set(leaders)})


def differences(base: Sequence[Reading], contender: Sequence[Reading]) -> Iterator[Difference]:
    """What a side does not say is no difference."""
    before, after = _facts(base), _facts(contender)
    for field in before:
        is_mixed = field in _MEANING and len(before[field]) > 1
        if field in after and (before[field] != after[field] or is_mixed):
            yield Difference(field, *(" or ".join(sorted(s[field])) for s in (before, after)))


def refuse(found: dict[Difference, str], allowed: Collection[str]) -> None:
    """`found` has a benchmark in which each difference shows."""
    for difference, name in found.items():
        if difference.field in _MEANING:
            remedy = "Measure both sides the same way."
            raise UnlikeSidesError(f"{_described(difference, name)}. {remedy}")
    refused: dict[str, str] = {}
    for difference, name in found.items():
        if not {difference.field, difference.field.partition(".")[0]} & set(allowed):
            refused.setdefault(difference.field, _described(difference, name))
    if refused:
        stems = {field.partition(".")[0] for field in refused}
        kinds = [kind for kind, fields in KINDS.items() if stems & set(fields)]
        raise UnlikeSidesError(
            f"the two sides differ in {' and '.join(kinds)}:\n"
            + "".join(f"  {line}\n" for line in list(refused.values())[:10])
            + "Measure them alike or, if that is what you are comparing, "
            f"add --allow {','.join(kinds)}."
        )


def _described(difference: Difference, name: str) -> str:
    return (
        f"{difference.field} is {quoted(difference.before)} in the base and "
        f"{quoted(difference.after)} in the contender, for {quoted(name)}"
    )


def _facts(readings: Sequence[Reading]) -> dict[str, set[str]]:
    facts = defaultdict(set)
    for reading in readings:
        for field in (*_MEANING, *_FIELDS):
            if field == "versions":
                for library, version in reading.versions.items():
                    if library != _REVISION:
                        facts[f"versions.{library}"].add(version)
                continue
            # A result file has fewer fields than a record, and names its host's CPU in its details.
            value = reading.details.get(field) if field == "cpu" else getattr(reading, field, None)
            # A number with no unit cannot be compared with one that has a unit.
            if field == "unit" or value not in (None, "", "unknown"):
                facts[field].add(str(value))
    return facts
