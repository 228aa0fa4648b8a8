"""`bisect`: a fleet's workload, run as a search for the revisions that slowed it."""

from __future__ import annotations

from typing import Annotated

import typer

from accelbench_provider.cli import request as options
from accelbench_provider.cli.console import Commands
from accelbench_provider.cli.request import FleetFile, make_request
from accelbench_provider.cli.running import EmulateOption, ResultsOption, execute
from accelbench_provider.cli.verdicts import Format, FormatOption

_END = "A branch, tag or commit, or a nightly image's date."


def bisect(
    fleet: FleetFile,
    good: Annotated[str, typer.Option(metavar="REF", help=_END)],
    bad: Annotated[str, typer.Option(metavar="REF", help="A later one, which is slower.")],
    benchmarks: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Names or globs. Without it, all that got slower."),
    ] = None,
    repository: Annotated[
        str | None, typer.Option(metavar="URL", help="In place of the workload's source.")
    ] = None,
    results: ResultsOption = None,
    models: options.ModelsOption = None,
    targets: options.TargetsOption = None,
    param: options.ParamOption = None,
    emulate: EmulateOption = False,
    format: FormatOption = Format.markdown,
) -> None:
    """Find every commit or nightly image that slowed a fleet's benchmarks, on one machine."""
    ends = {"good": good, "bad": bad, "repository": repository, "benchmarks": benchmarks}
    request = make_request(fleet, results, param, True, models=models, targets=targets, **ends)
    execute(request, results, emulate, as_json=format is Format.json)


COMMANDS: Commands = {"bisect": bisect}
