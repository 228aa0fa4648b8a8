"""The changes in a history as JSON and as Markdown, grouped by night."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from accelbench_provider.analysis.changes import MIN_HISTORY
from accelbench_provider.reporting.comparisons import described
from accelbench_provider.reporting.markdown import amount, code, counted, percent, table
from accelbench_provider.results.provenance import Difference
from accelbench_provider.results.regressions import Change, Night, Survey, by_night

_HEADINGS = ("Benchmark", "Verdict", "State", "Before:", "After:", "Change:")
# Shown beside a name where the changes differ in it.
_QUALIFIERS = ("metric", "fleet", "device", "device_name", "dtype", "batch_size", "packed")


def as_json(survey: Survey) -> dict[str, Any]:
    return {
        "threshold": survey.threshold,
        "series": survey.judged,
        "too_short": survey.too_short,
        "changes": list(map(_fields, survey.changes)),
        "nights": [
            {
                "night": night,
                "names": list(dict.fromkeys(change.key.name for change in changes)),
                "differences": list(map(vars, _differences(changes))),
            }
            for night, changes in by_night(survey.changes).items()
        ],
    }


def as_markdown(survey: Survey) -> str:
    return "\n".join(_lines(survey)) + "\n"


def of_the_night(night: Night) -> str:
    """What is new, and what may become so."""
    if not night.history.judged:
        return f"No series has the {MIN_HISTORY} points that telling a change from noise takes.\n"
    suspected = [change for change in night.history.changes if change.state == "suspected"]
    text = as_markdown(replace(night.history, changes=[*night.announced.changes, *suspected]))
    older = sum(c.is_open for c in night.history.changes if c not in night.announced.changes)
    return text + f"\nAnnounced earlier, and still open: {counted(older, 'regression')}.\n" * bool(
        older
    )


def summary(survey: Survey) -> str:
    """One line, such as `1 open regression, 2 suspected changes`."""
    counts = Counter(map(_kind, survey.changes))
    kinds = sorted(counts, key=lambda kind: (kind != "open regression", kind))
    return ", ".join(counted(counts[kind], kind) for kind in kinds) or "no changes"


def _kind(change: Change) -> str:
    if change.state != "confirmed":
        return f"{change.state} change"
    return "open regression" if change.is_open else "undone " * bool(change.undone) + change.verdict


def _fields(change: Change) -> dict[str, Any]:
    return vars(change.key) | {
        "time": change.time,
        "night": change.night,
        "verdict": change.verdict,
        "change": change.change,
        "state": change.state,
        "before": change.before,
        "after": change.after,
        "gradual": change.is_gradual,
        "undone": change.undone,
        "reason": change.reason,
        "differences": list(map(vars, change.differences)),
    }


def _differences(changes: Sequence[Change]) -> list[Difference]:
    """Those that most of the changes share come first."""
    counts = Counter(difference for change in changes for difference in change.differences)
    return [difference for difference, _ in counts.most_common()]


def _lines(survey: Survey) -> Iterator[str]:
    yield f"### Benchmarks over time: {summary(survey)}"
    yield ""
    yield f"Changes over {survey.threshold * 100:g}%, in {survey.judged:,} series."
    if survey.too_short:
        yield f"Not judged: {survey.too_short:,} with fewer than {MIN_HISTORY} points."
    keys = {change.key for change in survey.changes}
    fields = [field for field in _QUALIFIERS if len({getattr(key, field) for key in keys}) > 1]
    for night, changes in by_night(survey.changes).items():
        yield from ("", f"#### {night}", "")
        if differences := _differences(changes):
            yield from (f"What differed: {described(differences)}.", "")
        yield from table(_HEADINGS, (_cells(change, fields) for change in changes))


def _cells(change: Change, fields: Sequence[str]) -> list[str]:
    key = change.key
    values = ((field, getattr(key, field)) for field in ("target", *fields))
    remarks = [
        change.state,
        "built up gradually" * change.is_gradual,
        f"undone on {change.undone[:10]}" if change.undone else "",
        code(change.reason) if change.reason else "",
    ]
    return [
        " ".join(map(code, [key.name, *(f"{field}={value}" for field, value in values if value)])),
        f"**{change.verdict}**" if change.is_open else change.verdict,
        ", ".join(filter(None, remarks)),
        amount(change.before, key.unit),
        amount(change.after, key.unit),
        percent(change.change),
    ]
