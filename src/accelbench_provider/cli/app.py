"""The commands, and how errors become exit codes."""

from __future__ import annotations

import io
import os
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
    reporting,
    running,
    sending,
    spending,
    verdicts,
)
from accelbench_provider.cli.console import say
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

    Exits 0 on success, 1 if a benchmark failed, and 2 on bad input.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except AccelbenchError as error:
        say(str(error))
        sys.exit(2)
    except BrokenPipeError:
        # Whoever was reading, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
