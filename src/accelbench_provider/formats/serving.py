"""Turns one load test of a model server into rows, whichever tool ran it.

For a request that was sent at S, whose n output tokens came from F to L:

- `time_to_first_token` is F - S.
- `time_per_output_token` is (L - F) / (n - 1).
- `request_latency` is from S to the end of the reply.

Each is the median of the requests that succeeded, and has a `_p90` and a `_p99` if the file does.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from accelbench_provider.errors import KeyPath, SpecError
from accelbench_provider.formats.measurement import RawColumns
from accelbench_provider.formats.variants import spelled

# A metric's suffix, and the statistic as both tools name it.
STATISTICS = {"": "median", "_p90": "p90", "_p99": "p99"}
FAILED_REQUESTS = "failed_requests"

# Names of folders and files that many models share.
_COMMON_NAME = re.compile(
    r"hf|models?|weights|final|merged|best|latest|main|snapshots|v?\d+|"
    r"(checkpoint|ckpt|step|global_step|epoch)s?[-_]?\d*|(bf|fp|int)\d+|awq|gptq|[\da-f]{40}",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class LoadTest:
    """What a tool reports for one model under one load. A value of None was not measured."""

    tool: str
    model: str
    # The load and the lengths, which tell one series from another.
    settings: dict[str, Any]
    time: Any
    completed: int
    failed: int
    # Requests that were still running when the test's time was up.
    unfinished: int = 0
    # The value and the unit of each metric.
    latencies: dict[str, tuple[Any, str]]
    rates: dict[str, tuple[Any, str]]
    # The limits that a request must meet to count towards `goodput`.
    goodput_limits: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, Any] = field(default_factory=dict)
    place: KeyPath


def whole_number(value: Any) -> int | None:
    """Return a count, which a file that has been through pandas may spell as `100.0`."""
    is_count = type(value) in (int, float) and 0 <= value < 2**53 and value == int(value)
    return int(value) if is_count else None


def request_count(parent: dict[str, Any], key: str, place: KeyPath) -> int:
    """Return a count of requests. Raises `SpecError`, with `place`, if it is not one."""
    if (count := whole_number(parent.get(key))) is None:
        message = f"{key!r} is not a count of requests. Fix this entry, or remove it."
        raise SpecError(message, (*place, key))
    return count


def columns_of(tests: Sequence[LoadTest]) -> RawColumns:
    found = [(row, test.place) for test in tests for row in _rows(test)]
    raw = RawColumns.of_rows([row for row, _ in found], [place for _, place in found])
    # A label may name a revision as well as a setting, so it only flags repeats that differ in it.
    return replace(raw, ignored=lambda: {"label": [r["details"].get("label") for r, _ in found]})


def _rows(test: LoadTest) -> Iterator[dict[str, Any]]:
    model, sent = _portable(test.model), test.completed + test.failed + test.unfinished
    shared = {
        "name": f"{test.tool}/{model}",
        "model": model,
        "variant": _variant(test.settings),
        "time": test.time,
        "details": test.details | {"requests": sent},
        "versions": test.versions,
        "value": None,
    }
    failures = shared | {"metric": FAILED_REQUESTS, "unit": "count", "better": "lower"}
    doubt = None
    if not test.completed:
        error = f"none of its {sent:,} requests succeeded"
        shared |= {"status": "failed", "error": error}
        yield failures | shared
    elif test.failed:
        # The slowest requests are the likeliest to fail, which flatters the rest.
        doubt = f"{test.failed:,} of its {sent:,} requests failed"
        yield failures | {"status": "failed", "error": doubt}
    else:
        yield failures | {"value": 0}
        if test.unfinished > test.completed:
            doubt = f"{test.unfinished:,} of its {sent:,} requests were cut off. Run it for longer"
    for metric, (value, unit) in (test.latencies | test.rates).items():
        # Both tools write 0 for a time that no request has, as when each reply is one token.
        if value is None or (test.completed and metric in test.latencies and value == 0):
            continue
        row = shared | {"metric": metric, "unit": unit, "value": value, "disturbed": doubt}
        if metric == "goodput":
            row["variant"] = _variant(test.settings | test.goodput_limits)
        yield row


def _variant(settings: dict[str, Any]) -> str:
    given = sorted((key, value) for key, value in settings.items() if value not in (None, ""))
    return ",".join(f"{key}={_portable(value)}" for key, value in given)


def _portable(value: Any) -> str:
    """Spell a setting the same way on every machine: 4.0 as 4, and a path from its last name.

    That is the last part that tells it from others: `/mnt/llama/hf` is `llama/hf`.
    """
    if type(value) is float:
        return f"{value:.12g}"
    if not (text := spelled(value)).startswith(("/", "./")):
        return text
    parts = PurePosixPath(text.lstrip("/")).parts
    named = (n for n, part in enumerate(parts) if not _COMMON_NAME.fullmatch(part))
    return "/".join(parts[max(named, default=0) :]) or text
