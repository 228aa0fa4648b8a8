"""Formats a comparison as JSON and as Markdown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from accelbench_provider.analysis.comparison import CONFIDENCE
from accelbench_provider.reporting.markdown import (
    amount,
    change_cells,
    code,
    counted,
    percent,
    table,
)
from accelbench_provider.results.compare.provenance import Difference
from accelbench_provider.results.compare.verdicts import (
    FAILING,
    Comparison,
    ComparisonRow,
    SuiteRow,
)

_HEADINGS = ("Benchmark", "Verdict", "Base:", "Contender:", "Change:", "Interval:", "Processes:")
_SUITE_HEADINGS = ("Suite (geometric mean)", "Verdict", "Benchmarks:", "Change:", "Interval:")
_MAX_DIFFERENCES = 10


def as_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "base": comparison.base,
        "contender": comparison.contender,
        "rule": comparison.rule,
        "threshold": comparison.threshold,
        "results": [vars(row) | {"qualifiers": dict(row.qualifiers)} for row in comparison.rows],
        "suite": list(map(vars, comparison.suite)),
        "undecided": comparison.undecided,
        "differences": list(map(vars, comparison.allowed)),
        "notes": comparison.notes,
    }


def summary(comparison: Comparison) -> str:
    """Return one line, such as `1 regression, 12 unchanged`."""
    counts = Counter(row.verdict for row in comparison.rows)
    text = ", ".join(
        counted(count, verdict, None if verdict in ("regression", "improvement") else verdict)
        for verdict, count in counts.items()
    )
    for row in comparison.suite:
        if row.verdict not in ("unchanged", "inconclusive"):
            text += f"; suite {row.verdict} {percent(row.change)}"
    return f"undecided: {text}" if comparison.undecided else text


def as_markdown(comparison: Comparison, max_characters: int | None = None) -> str:
    """Return the Markdown, dropping the least serious rows to stay within `max_characters`."""
    shown = len(comparison.rows)
    while True:
        text = "\n".join(_lines(comparison, shown)) + "\n"
        if max_characters is None or len(text) <= max_characters or not shown:
            return text
        shown = min(shown - 1, shown * max_characters // len(text))


def described(differences: Iterable[Difference]) -> str:
    texts = [
        f"{code(d.field)} from {code(d.before or 'nothing')} to {code(d.after or 'nothing')}"
        for d in differences
    ]
    more = len(texts) - _MAX_DIFFERENCES
    return "; ".join(texts[:_MAX_DIFFERENCES]) + (f"; and {more:,} more" if more > 0 else "")


def _lines(comparison: Comparison, shown: int) -> Iterator[str]:
    yield f"### Benchmarks: {summary(comparison)}"
    yield ""
    yield f"{code(comparison.contender)} against {code(comparison.base)}. {_rule(comparison)}"
    if comparison.undecided:
        yield from ("", f"**Undecided**: {comparison.undecided}.")
    for note in comparison.notes:
        yield from ("", note)
    if comparison.allowed:
        yield from ("", f"Allowed to differ: {described(comparison.allowed)}.")
    if comparison.suite:
        yield from ("", *table(_SUITE_HEADINGS, map(_suite_cells, comparison.suite)))
    with_metric = len({row.metric for row in comparison.rows}) > 1
    notable = [row for row in comparison.rows[:shown] if row.verdict != "unchanged"]
    unchanged = [row for row in comparison.rows[:shown] if row.verdict == "unchanged"]
    if notable:
        yield from ("", *table(_HEADINGS, (_cells(row, with_metric) for row in notable)))
    if unchanged:
        yield from ("", f"<details><summary>{len(unchanged):,} unchanged</summary>", "")
        yield from table(_HEADINGS, (_cells(row, with_metric) for row in unchanged))
        yield from ("", "</details>")
    if left_out := len(comparison.rows) - shown:
        yield from ("", f"There is no room for the other {counted(left_out, 'row')}.")


def _rule(comparison: Comparison) -> str:
    threshold = f"{comparison.threshold * 100:g}%"
    if comparison.rule == "threshold":
        return f"Any change over {threshold} counts, whatever the noise."
    return (
        f"A change counts if it is over {threshold} and stands out from the noise of the whole "
        f"suite. Intervals are at least {CONFIDENCE:.0%}, each taken alone."
    )


def _suite_cells(row: SuiteRow) -> list[str]:
    parts = [row.target, row.metric or row.unit]
    return [
        " ".join(code(part) for part in parts if part) or "all",
        f"**{row.verdict}**" if row.verdict in FAILING else row.verdict,
        f"{row.benchmarks:,}",
        *change_cells(row.change, row.interval),
    ]


def _cells(row: ComparisonRow, with_metric: bool) -> list[str]:
    parts = [row.name, row.metric] if with_metric else [row.name]
    parts += (f"{field}={value}" for field, value in row.qualifiers)
    verdict = f"**{row.verdict}**" if row.verdict in FAILING else row.verdict
    return [
        " ".join(map(code, parts)),
        f"{verdict} {code(row.note)}" if row.note else verdict,
        amount(row.base, row.unit),
        amount(row.contender, row.unit),
        *change_cells(row.change, row.interval),
        "{}, {}".format(*row.processes),
    ]
