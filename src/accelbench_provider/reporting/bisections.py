"""Formats a bisection's outcome as JSON and as Markdown."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accelbench_provider.analysis.bisection import Culprit
from accelbench_provider.protocol.comparison import ComparedRevision
from accelbench_provider.reporting.markdown import amount, change_cells, code, counted, table
from accelbench_provider.results.compare.verdicts import ComparisonRow

_HEADINGS = ("Benchmark", "Verdict", "Before:", "After:", "Change:", "Interval:")
_MAX_LISTED = 10


@dataclass(frozen=True, kw_only=True)
class Bisection:
    sides: Sequence[ComparedRevision]
    culprits: Sequence[Culprit]
    # The good revision against the bad one, with the same keys as the culprits' findings.
    rows: Mapping[str, ComparisonRow]
    # The benchmarks that are slower at the bad revision, but have no culprit.
    unexplained: Sequence[str]
    # The sides that did not build or where a benchmark failed, and why.
    skipped: Mapping[int, str]
    # Changed paths that were not measured, because they are benchmark definitions.
    set_aside: Sequence[str]
    comparisons: int
    notes: Sequence[str]


def summary(bisection: Bisection) -> str:
    confirmed = sum(culprit.is_confirmed for culprit in bisection.culprits)
    counts = {
        "culprit": confirmed,
        "suspect": len(bisection.culprits) - confirmed,
        "unexplained slowdown": len(bisection.unexplained),
    }
    nothing = "no slowdown found" + (" outside the definitions" if bisection.set_aside else "")
    return ", ".join(counted(n, what) for what, n in counts.items() if n) or nothing


def not_measured(paths: Sequence[str]) -> str:
    return (
        f"Definitions come from the base, so changes to {', '.join(map(code, paths))} were not "
        "measured. If that is the code under test, set `definitions: []`."
    )


def as_json(bisection: Bisection) -> dict[str, Any]:
    def side(number: int) -> dict[str, Any]:
        found = bisection.sides[number]
        return {key: getattr(found, key) for key in ("label", "title", "commit", "image")}

    def results(culprit: Culprit) -> Iterator[dict[str, Any]]:
        for key, finding in culprit.findings.items():
            row = bisection.rows[key]
            named = {"name": row.name, "metric": row.metric, "qualifiers": dict(row.qualifiers)}
            fields = {name: value for name, value in vars(finding).items() if name != "is_worse"}
            yield named | {"unit": row.unit} | fields

    return {
        "good": side(0),
        "bad": side(-1),
        "culprits": [
            {
                "revisions": list(map(side, culprit.revisions)),
                "confirmed": culprit.is_confirmed,
                "results": list(results(culprit)),
            }
            for culprit in bisection.culprits
        ],
        "unexplained": bisection.unexplained,
        "skipped": [side(number) | {"reason": why} for number, why in bisection.skipped.items()],
        "heats": bisection.comparisons,
        "notes": bisection.notes,
    }


def as_markdown(bisection: Bisection) -> str:
    return "\n".join(_lines(bisection)) + "\n"


def _lines(bisection: Bisection) -> Iterator[str]:
    sides = bisection.sides
    yield from (f"### Bisection: {summary(bisection)}", "")
    yield (
        f"{counted(len(sides) - 1, 'revision')} from {code(sides[0].label)} to "
        f"{code(sides[-1].label)}, in {counted(bisection.comparisons, 'comparison')}."
    )
    for note in bisection.notes:
        yield from ("", note)
    if bisection.set_aside:
        yield from ("", not_measured(bisection.set_aside))
    for culprit in bisection.culprits:
        yield from ("", *_culprit(bisection, culprit))
    if bisection.unexplained:
        names = ", ".join(map(code, bisection.unexplained))
        yield from ("", f"Slower at the bad end, with no revision to blame: {names}.")
    if bisection.skipped:
        yield from ("", "Skipped, because they did not build or a benchmark failed:", "")
        yield from (f"- {_named(sides[n])}: {code(why)}" for n, why in bisection.skipped.items())


def _culprit(bisection: Bisection, culprit: Culprit) -> Iterator[str]:
    found = [bisection.sides[number] for number in culprit.revisions]
    what = "Culprit" if culprit.is_confirmed else "Suspect, not confirmed"
    if len(found) == 1:
        yield from (f"#### {what}: {_named(found[0])}", "")
    else:
        yield from (f"#### {what}: among {len(found):,} revisions", "")
        yield from (f"- {_named(side)}" for side in found[:_MAX_LISTED])
        if len(found) > _MAX_LISTED:
            yield f"- and on to {_named(found[-1])}"
        yield ""
    cells = (
        [
            code(key),
            finding.verdict,
            amount(finding.base, bisection.rows[key].unit),
            amount(finding.contender, bisection.rows[key].unit),
            *change_cells(finding.change, finding.interval),
        ]
        for key, finding in culprit.findings.items()
    )
    yield from table(_HEADINGS, cells)


def _named(side: ComparedRevision) -> str:
    return " ".join(map(code, filter(None, [side.label, side.title])))
