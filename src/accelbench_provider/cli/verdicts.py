"""The `compare` command, and the options that it shares with `regressions`."""

from __future__ import annotations

import enum
import json
from dataclasses import replace
from typing import Annotated, Any

import typer

from accelbench_provider.cli.console import Commands, say, say_left_out
from accelbench_provider.cli.credentials import store_at
from accelbench_provider.cli.importing import BetterOption
from accelbench_provider.cli.request import configured_settings
from accelbench_provider.errors import SpecError
from accelbench_provider.results.damage import Losses
from accelbench_provider.spec.values import words
from accelbench_provider.spec.verdicts import listed, parse_percent
from accelbench_provider.stores import Store

UNDECIDED = 3


class Format(str, enum.Enum):
    markdown = "markdown"
    json = "json"


class Rule(str, enum.Enum):
    statistical = "statistical"
    threshold = "threshold"


_SIDE = "A result file, a folder with one for each process, or a stored run as URL@RUN."
FormatOption = Annotated[Format, typer.Option(case_sensitive=False)]
Threshold = Annotated[str, typer.Option(metavar="PCT", help="The least change that matters.")]
Metrics = Annotated[
    list[str] | None,
    typer.Option(metavar="M", help="Names, globs or all. Without it, a model's step_time alone."),
]


def compare(
    base: Annotated[str, typer.Argument(metavar="BASE", help=_SIDE)],
    contender: Annotated[str, typer.Argument(metavar="CONTENDER", help="Likewise.")],
    threshold: Threshold = "5",
    rule: Annotated[
        Rule, typer.Option(case_sensitive=False, help="threshold takes no account of noise.")
    ] = Rule.statistical,
    metrics: Metrics = None,
    better: BetterOption = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="WHAT", help="hardware, definition, environment, a field, or all."),
    ] = None,
    results: Annotated[
        str | None, typer.Option(metavar="URL", help="Where to look for a side that is a run's id.")
    ] = None,
    format: FormatOption = Format.markdown,
) -> None:
    """Say what changed between two sets of results.

    Exits 1 if anything regressed, changed or broke, and 3 if too much is inconclusive to tell.
    """
    from accelbench_provider.formats.directions import Directions
    from accelbench_provider.reporting import comparisons
    from accelbench_provider.results.comparing import compare_sides
    from accelbench_provider.results.provenance import allowed_fields
    from accelbench_provider.results.sides import read_side

    fraction, allowed = threshold_fraction(threshold), allowed_fields(words(allow or []))
    losses = Losses(say_left_out)
    old, new = (read_side(text, open_store, losses, results) for text in (base, contender))
    comparison = compare_sides(
        old,
        new,
        threshold=fraction,
        rule="threshold" if rule is Rule.threshold else "statistical",
        metrics=metric_patterns(metrics),
        allow=allowed,
        directions=Directions.parse(better or []),
    )
    removed = {dict(r.qualifiers).get("target") for r in comparison.rows if r.verdict == "removed"}
    for loss in () if comparison.has_failed else new.lost_plans:
        if removed & {None, loss.files.target}:
            losses(loss)
    comparison = replace(comparison, notes=[*comparison.notes, *losses.found])
    if format is Format.json:
        print_json(comparisons.as_json(comparison))
    else:
        print(comparisons.as_markdown(comparison), end="")
    if losses.found:
        say("The verdicts are incomplete, because the records named above cannot be read.")
        raise typer.Exit(2)
    raise typer.Exit(1 if comparison.has_failed else UNDECIDED if comparison.undecided else 0)


def threshold_fraction(threshold: str) -> float:
    try:
        return parse_percent(threshold) / 100
    except SpecError as error:
        raise SpecError(f"--threshold {error}") from None


def metric_patterns(metrics: list[str] | None) -> list[str]:
    return listed(metrics or [])


def open_store(location: str) -> Store:
    return store_at(location, configured_settings())


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


COMMANDS: Commands = {"compare": compare}
