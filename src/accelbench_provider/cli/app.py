"""The commands, and how errors become exit codes."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from accelbench_provider import __version__
from accelbench_provider.cli import (
    artifacts,
    bisecting,
    doctor,
    fleets,
    image,
    importing,
    reading,
    regressions,
    reporting,
    running,
    sending,
    spending,
    verdicts,
)
from accelbench_provider.cli.console import say
from accelbench_provider.cli.streams import guarded_streams, output_failure
from accelbench_provider.errors import AccelbenchError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for module in (
    fleets,
    doctor,
    running,
    reading,
    reporting,
    sending,
    artifacts,
    importing,
    verdicts,
    regressions,
    bisecting,
    spending,
):
    for name, command in module.COMMANDS.items():
        app.command(name)(command)
app.add_typer(image.app, name="image")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"accelbench {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Benchmark PyTorch on accelerator fleets.

    Exits 0 on success, 1 if a benchmark or a check failed, 2 on bad input or on data that could
    not be read or written, and 3 if a comparison is undecided.
    """


def main() -> None:
    with guarded_streams():
        status = _run()
        sys.stdout.flush()
        if failure := output_failure():
            say(f"cannot write to standard output: {failure.strerror}. The output is incomplete.")
    # Closing the terminal both cancels a run and takes its output away.
    sys.exit(2 if failure and status != running.INTERRUPTED else status)


def _run() -> str | int | None:
    try:
        app()
    except SystemExit as stop:
        return stop.code
    except (AccelbenchError, OSError) as error:
        say(str(error))
        return 2
    return 0
