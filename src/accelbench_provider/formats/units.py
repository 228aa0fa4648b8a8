"""Works out a metric's unit and direction, and converts between units."""

from __future__ import annotations

import functools
import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

from accelbench_provider.formats.directions import direction_of, is_rate
from accelbench_provider.formats.measurement import UNNAMED
from accelbench_provider.protocol.records import GENERAL_METRICS, Better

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
_PER = re.compile(r" ?/ ?|[ _-]per[ _-]", re.IGNORECASE)
_BRACKETED = re.compile(r"(.*\S) ?[(\[]([^()\[\]]+)[)\]]")
# `min` and `h` at the end of a name are more often a minimum and a height.
_SUFFIXED = re.compile(r"(.+?)(?<!per)(?:_in)?[_ ](ns|us|ms|s|secs?|[a-z]*seconds)", re.IGNORECASE)
_TIME_WORD = re.compile(r"time|latenc|duration|elapsed|delay|overhead|(?<![a-z])(wall|ttft|tpot)")
# The last word of `tok_s` or `ops_ms` is something to count, unlike that of `time_per_token_ms`.
_COUNTED = re.compile(
    r"(?<![a-z])(?<!per.)(?<!first.)"
    r"([km]?(tok|token|op)|img|image|sample|seq|req|it|item|row|frame|msg|"
    r"byte|[kmgt]i?b|[kmgtp]?flop|rate)s?$"
)
_PLURAL = re.compile(r"(?<![a-z])(?<!per.)(?<!first.)[a-z]*[^s\W\d_]s$")
# The names of times that no work can make zero, unlike `idle_time` or `queue_delay`.
_WORK_TIME = re.compile(
    r"(.*[_ /-])?(latency|latencies|duration|elapsed|runtime|walltime|ttft|tpot)([_ ]p?\d+)?|"
    r"((step|iter|epoch|batch|train|eval|inference|total|run|elapsed|mean|median|avg)[_ ])?time"
)
_SIZE = re.compile(r"([kmgtp]i?|(?:kilo|mega|giga|tera|kibi|mebi|gibi|tebi))?(b|bytes?|bits?)")
_MULTIPLE = re.compile(r"([kKMGTP]) ?(?i:(hz|flop|op|tok|token|sample|item|elem|req|img|j|w))[sS]?")
_SYNONYMS = {"tok": "token", "it": "iter", "iteration": "iter", "img": "image", "req": "request"}
_SYNONYMS |= {"operation": "op", "percent": "%", "pct": "%"}


class Meaning(NamedTuple):
    """A metric's unit and direction. A file's value * `times` / `over` is in `unit`."""

    metric: str
    unit: str
    better: Better | None
    times: int = 1
    over: int = 1


def split_unit(label: str) -> tuple[str, str | None]:
    """Split `latency (ms)` or `latency_ms` into `latency` and `ms`, even if it may be a rate."""
    if len(label) > 200:
        return label, None
    match = _BRACKETED.fullmatch(label) or _SUFFIXED.fullmatch(label)
    return (match[1], match[2]) if match else (label, None)


def time_unit_in(label: str) -> str | None:
    """Return the unit of time that ends a name, unless the name could be a rate, as `tok_s` is."""
    stem, unit = split_unit(label)
    if not unit or not is_time(unit):
        return None
    label, stem = label.lower(), stem.lower()
    if label.endswith((")", "]", f"_in_{unit.lower()}")) or stem.endswith("latencies"):
        return unit
    if _COUNTED.search(stem):
        return None
    if label.endswith(("seconds", "secs")):
        return unit
    if _PLURAL.search(stem) or direction_of(stem) == "higher":
        return None
    return unit if _TIME_WORD.search(stem) or _fraction(unit) != (1, 1) else None


def metric_stem(metric: str, unit: str) -> str:
    """Return a time's name without its unit, so that `load_ms` and `load_us` are one metric."""
    stem, named = split_unit(metric)
    return stem if unit == "s" and named and is_time(named) else metric


def meaning(metric: str | None, unit: str | None) -> Meaning:
    """Return the unit and direction of a metric, which keeps its name. Times become seconds."""
    metric = metric or UNNAMED
    unit = unit or time_unit_in(metric) or ""
    if fraction := _fraction(unit):
        return Meaning(metric, "s", "lower", *fraction)
    if metric in GENERAL_METRICS:
        return Meaning(metric, unit or GENERAL_METRICS[metric][0], GENERAL_METRICS[metric][1])
    dimension = scale_of(unit)[0]
    if dimension.startswith("s/"):
        return Meaning(metric, unit, "lower")
    label = f"{metric} {'per s' if unit.lower() == 'ops' else unit}"
    is_size = dimension in ("byte", "byte/op")
    better = direction_of(label, is_size=is_size)
    may_be_rate = not unit and is_time(split_unit(metric)[1] or "")
    return Meaning(metric, unit, None if may_be_rate and better == "lower" else better)


def is_time(unit: str) -> bool:
    return _fraction(unit) is not None


def is_unit(word: str) -> bool:
    """Whether letters after a number are surely its unit, and not a typing error."""
    return is_time(word) or is_rate(word) or (len(word) > 1 and _is_size(word)) or word == "%"


def time_error(metric: str, unit: str, value: float) -> str | None:
    """Say why a value cannot be a time, or return None. Only a compile time may be zero."""
    if value > 0 or (value == 0 and "compil" in metric.lower()):
        return None
    if unit and scale_of(unit)[0].partition("/")[0] != "s":
        return None
    if not unit and not _WORK_TIME.fullmatch(metric_stem(metric, "s").lower()):
        return None
    return f"the time is negative ({f'{value} {unit}'.strip()})" if value else "the time is zero"


def conversion(unit: str, to: str) -> float | None:
    """Return the factor that converts values from one unit to another, or None if none does."""
    (dimension, size), (wanted, other) = scale_of(unit), scale_of(to)
    return float(size / other) if dimension == wanted else None


@functools.lru_cache(maxsize=1024)
def scale_of(unit: str) -> tuple[str, Fraction]:
    """Return a unit's dimension and its size in that dimension: `MB/ms` is 10**9 `byte/s`."""
    unit = unicodedata.normalize("NFKC", unit).strip(" .")
    if fraction := _fraction(unit):
        return "s", Fraction(*fraction)
    unit = re.sub(r"^([kKMGT]?i?[bB])ps$", r"\1/s", unit)
    unit = re.sub(r"^([KMGTP]?FLOP)S$|^([kmgtp]flop)s$", lambda m: f"{m[0][:-1].upper()}/s", unit)
    above, *below = _PER.split(unit)
    dimension, size = _simple_scale(above)
    for divisor, divisor_size in map(_simple_scale, below):
        dimension, size = f"{dimension}/{divisor}", size / divisor_size
    return dimension, size


def _simple_scale(unit: str) -> tuple[str, Fraction]:
    if fraction := _fraction(unit):
        return "s", Fraction(*fraction)
    if size := _SIZE.fullmatch(unit.lower()):
        prefix = size[1] or ""
        power = "kmgtp".index(prefix[0]) + 1 if prefix else 0
        base = 1024 if prefix[1:] == "i" or prefix.endswith("bi") else 1000
        # `Mb` is a megabit, but `mb` is how people type megabytes.
        is_bits = size[2].startswith("bit") or (unit[0].isupper() and unit[-1] == "b")
        return "byte", Fraction(base**power, 8 if is_bits else 1)
    multiple = 1
    if prefixed := _MULTIPLE.fullmatch(unit):
        multiple, unit = 1000 ** ("kmgtp".index(prefixed[1].lower()) + 1), prefixed[2]
    word = unit.lower().removesuffix("s")
    return _SYNONYMS.get(word, word), Fraction(multiple)


def _is_size(unit: str) -> bool:
    return scale_of(unit)[0] == "byte"


def _fraction(unit: str) -> tuple[int, int] | None:
    return _TIMES.get(_EACH.sub("", unicodedata.normalize("NFKC", unit).strip(" .").lower()))
