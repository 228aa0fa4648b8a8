"""Formats the changes found in a history as JSON and as Markdown, grouped by night."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from accelbench_provider.analysis.changes import MIN_HISTORY
from accelbench_provider.formats.measurement import UNNAMED
from accelbench_provider.protocol.records import STEP_TIME, WALL_TIME
from accelbench_provider.reporting.comparisons import described
from accelbench_provider.reporting.markdown import amount, code, counted, percent, table
from accelbench_provider.results.compare.provenance import Difference
from accelbench_provider.results.history.changes import Change
from accelbench_provider.results.history.regressions import (
    HistoryAnalysis,
    RegressionCheck,
    by_night,
)

_HEADINGS = ("Benchmark", "Verdict", "State", "Before:", "After:", "Change:")
# A field is shown beside a benchmark's name only if the changes differ in it.
_QUALIFIERS = ("metric", "fleet", "device", "device_name", "dtype", "batch_size", "packed")
# Any other metric is always shown, since its benchmark may have several.
_OBVIOUS_METRICS = {STEP_TIME, WALL_TIME, UNNAMED, "time"}

_UNREADABLE = "Some records could not be read, so a regression may be hidden.\n"
_DIRECTION_UNKNOWN = (
    "A `changed` series of unknown direction may have become better or worse. Declare its "
    "direction with `--better METRIC=higher` or `lower`, with `better: {METRIC: higher}` on the "
    "workload, or with `better` in its `metrics` or the result file."
)
_UNIT_CHANGED = (
    "A series whose unit changed cannot be compared with its past. Go back to the old unit, "
    "or check the values and run `accelbench accept`."
)


def as_json(analysis: HistoryAnalysis) -> dict[str, Any]:
    return {
        "threshold": analysis.threshold,
        "series": analysis.judged,
        "too_short": analysis.too_short,
        "disturbed": analysis.disturbed,
        "changes": list(map(_fields, analysis.changes)),
        "suite": [
            _fields(change) | {"benchmarks": change.benchmarks, "explained": change.is_explained}
            for change in analysis.suite
        ],
        "stopped": [
            vars(change.key) | {"last": change.time, "missed_runs": change.missed_runs}
            for change in analysis.stopped
        ],
        "nights": [
            {
                "night": night,
                "names": list(dict.fromkeys(change.key.full_name for change in changes)),
                "differences": list(map(vars, _differences(changes))),
            }
            for night, changes in by_night(analysis.changes).items()
        ],
    }


def as_markdown(analysis: HistoryAnalysis) -> str:
    return "\n".join(_lines(analysis)) + "\n"


def describe_check(check: RegressionCheck) -> str:
    """Describe one run's check: new changes, suspected ones, and any unreadable records."""
    history, new = check.history, dict.fromkeys(check.announced.findings)
    unread = _UNREADABLE if check.lost else ""
    if not history.judged and not history.findings:
        return f"{unread}No series has the {MIN_HISTORY} points needed to detect a change.\n"
    suspected = [change for change in history.findings if change.state == "suspected"]
    stopped = [change for change in history.stopped if change not in new]
    text = unread + as_markdown(replace(history, findings=[*new, *suspected, *stopped]))
    if older := [change for change in history.findings if change.is_open and change not in new]:
        kinds = Counter(_kind(change).removeprefix("open ") for change in older)
        text += f"\nAnnounced earlier, and still open: {_counts(kinds)}.\n"
    return text


def summary(analysis: HistoryAnalysis) -> str:
    """Return one line, such as `1 open regression, 2 suspected changes`."""
    shown = [*analysis.changes, *analysis.suite, *analysis.stopped]
    text = _counts(Counter(map(_kind, shown))) or "no changes"
    return (
        f"{text}; {analysis.disturbed:,} disturbed and not judged" if analysis.disturbed else text
    )


def _counts(kinds: Counter[str]) -> str:
    ordered = sorted(kinds, key=lambda kind: (not kind.startswith("open"), kind))
    return ", ".join(counted(kinds[kind], kind) for kind in ordered)


def _kind(change: Change) -> str:
    if change.verdict == "stopped":
        return "stopped benchmark"
    noun = "change" if change.verdict == "changed" else change.verdict
    suite = "suite " if change.benchmarks else ""
    if change.state != "confirmed":
        return f"{change.state} {suite}change"
    state = "open " if change.is_open else "undone " if change.undone else ""
    return state + suite + noun


def _remedy(change: Change) -> str | None:
    if change.verdict != "changed":
        return None
    return _UNIT_CHANGED if change.is_of_unit else _DIRECTION_UNKNOWN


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
        "note": _remedy(change),
        "differences": list(map(vars, change.differences)),
    }


def _differences(changes: Sequence[Change]) -> list[Difference]:
    """Return what differed at these changes, the most widely shared first."""
    counts = Counter(difference for change in changes for difference in change.differences)
    return [difference for difference, _ in counts.most_common()]


def _lines(analysis: HistoryAnalysis) -> Iterator[str]:
    yield f"### Benchmarks over time: {summary(analysis)}"
    yield ""
    yield f"Changes over {analysis.threshold * 100:g}%, in {analysis.judged:,} series."
    if analysis.too_short:
        yield f"Not judged: {analysis.too_short:,} with fewer than {MIN_HISTORY} points."
    if analysis.disturbed:
        yield f"Not judged: {analysis.disturbed:,} series whose newest timing was disturbed."
    keys = {change.key for change in [*analysis.changes, *analysis.stopped]}
    qualifiers = [field for field in _QUALIFIERS if len({getattr(key, field) for key in keys}) > 1]
    if "metric" not in qualifiers and {key.metric for key in keys} - _OBVIOUS_METRICS:
        qualifiers.insert(0, "metric")
    changes = [*analysis.suite, *analysis.changes]
    for remedy in sorted(filter(None, {_remedy(c) for c in changes if c.is_harmful})):
        yield from ("", remedy)
    for night, own in by_night(changes).items():
        yield from ("", f"#### {night}", "")
        if differences := _differences(own):
            yield from (f"What differed: {described(differences)}.", "")
        yield from table(_HEADINGS, (_cells(change, qualifiers) for change in own))
    if analysis.stopped:
        yield from ("", "#### Stopped", "")
        rows = ([_name(c, qualifiers), c.night, f"{c.missed_runs:,}"] for c in analysis.stopped)
        yield from table(("Benchmark", "Last measured", "Runs since:"), rows)


def _name(change: Change, qualifiers: Sequence[str]) -> str:
    if change.benchmarks:
        qualifiers = ("metric", "fleet", "device")
    values = ((field, getattr(change.key, field)) for field in ("target", *qualifiers))
    labels = (f"{field}={value}" for field, value in values if value)
    return " ".join(map(code, [change.key.full_name, *labels]))


def _cells(change: Change, qualifiers: Sequence[str]) -> list[str]:
    remarks = [
        change.state,
        f"the geometric mean of {change.benchmarks:,} benchmarks" if change.benchmarks else "",
        "explained by their own changes" if change.is_explained else "",
        "built up gradually" if change.is_gradual else "",
        f"undone on {change.undone[:10]}" if change.undone else "",
        code(change.reason) if change.reason else "",
    ]
    return [
        _name(change, qualifiers),
        f"**{change.verdict}**" if change.is_open else change.verdict,
        ", ".join(filter(None, remarks)),
        amount(change.before, change.key.unit),
        amount(change.after, change.key.unit),
        percent(change.change),
    ]
