"""What a metric's unit is, and whether more of it is better."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from accelbench_provider.formats.measurement import UNNAMED
from accelbench_provider.protocol.records import METRICS, Better

# A unit of time as a fraction of a second. Dividing by 1000 is exact where 0.001 is not.
_TIMES = {
    word: fraction
    for words, fraction in {
        "ns nsec nanos nanosecond nanoseconds": (1, 10**9),
        "us \u03bcs usec micros microsecond microseconds": (1, 10**6),
        "ms msec millis millisecond milliseconds": (1, 1000),
        "s sec secs second seconds": (1, 1),
        "min mins minute minutes": (60, 1),
        "h hr hrs hour hours": (3600, 1),
    }.items()
    for word in words.split()
}
_EACH = re.compile(r" ?(/| per ) ?(op|it|iter|iteration|step|call|loop|run|batch|epoch)$")
_BRACKETED = re.compile(r"(.*\S) ?[(\[]([^()\[\]]+)[)\]]")
# `min` and `h` at the end of a name are more often a minimum and a height.
_SUFFIXED = re.compile(r"(.+?)(?<!per)(?:_in)?[_ ](ns|us|ms|s|secs?|[a-z]*seconds)", re.IGNORECASE)
_RATE = re.compile(r"(/|per[-_ ]) ?(s|sec|second|ms|min|minute)(?![a-z])|hz$")
_AMOUNT = re.compile(r"%|[kmgt]i?b|bytes", re.IGNORECASE)
_GAINS = re.compile(
    r"(?<![a-z])(throughput|goodput|bandwidth|speed|speedup|accuracy|acc|precision|recall|f1|auc|"
    r"bleu|score|reward|mfu|utili[sz]ation|efficiency|[fqrti]ps|[kmgtp]?flops|iops|"
    r"(bigger|higher) is better)(?![a-z])|per[-_ ]?sec|(/|per[-_ ])s(ec)?(?![a-z/_\d])"
)
_ONLY_LETTERS = bytes(code if 97 <= code <= 122 else 32 for code in range(256))
_COSTS = re.compile(r"(?<![a-z])(time|latency|duration|loss|error|(smaller|lower) is better)\b")


class Meaning(NamedTuple):
    """A value times `times` over `over` is in `unit`. `better` is None if nothing says."""

    metric: str
    unit: str
    better: Better | None
    times: int = 1
    over: int = 1


def split_unit(label: str) -> tuple[str, str | None]:
    """`latency (ms)` and `latency_ms` as `latency` and `ms`."""
    if len(label) > 200:
        return label, None
    match = _BRACKETED.fullmatch(label) or _SUFFIXED.fullmatch(label)
    return (match[1], match[2]) if match else (label, None)


def meaning(metric: str | None, unit: str | None) -> Meaning:
    metric = metric or UNNAMED
    stem, named = split_unit(metric)
    if named and _fraction(named) and (not unit or _fraction(unit) == _fraction(named)):
        # In seconds, `latency_ms` would be a lie.
        metric, unit = stem, named
    if unit and (fraction := _fraction(unit)):
        return Meaning(metric, "s", "lower", *fraction)
    if metric in METRICS:
        return Meaning(metric, unit or METRICS[metric][0], METRICS[metric][1])
    unit = unit or ""
    if _RATE.search(unit.lower()) or unit.lower() == "ops" or is_gain(unit) or is_gain(metric):
        return Meaning(metric, unit, "higher")
    is_cost = metric != UNNAMED or unit.lower().endswith(("b", "bytes"))
    return Meaning(metric, unit, "lower" if is_cost else None)


def is_time(unit: str) -> bool:
    return _fraction(unit) is not None


def is_unit(word: str) -> bool:
    """Whether letters after a number are surely its unit, and no slip of the finger."""
    return is_time(word) or bool(_RATE.search(word.lower()) or _AMOUNT.fullmatch(word))


def gains_among(labels: Collection[str]) -> set[str]:
    """Many names are made of few words, and usually none of those could say that more is better."""
    text = " ".join(labels).lower().encode("ascii", "replace")
    words = set(text.translate(_ONLY_LETTERS).split())
    if words & {b"better", b"per", b"s", b"sec", b"f"} or _GAINS.search(b" ".join(words).decode()):
        return set(filter(is_gain, labels))
    return set()


def is_gain(label: str) -> bool:
    """Whether a name says that more is better."""
    label = label.lower()
    return bool(_GAINS.search(label)) and not _COSTS.search(label.replace("_", " "))


def _fraction(unit: str) -> tuple[int, int] | None:
    return _TIMES.get(_EACH.sub("", unicodedata.normalize("NFKC", unit).strip(" .").lower()))
