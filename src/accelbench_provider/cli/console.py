"""Terminal output. Data goes to stdout, and progress and errors go to stderr."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterable

import typer
from rich.console import Console, RenderableType

from accelbench_provider.reporting.terminal import printable
from accelbench_provider.results.storage.damage import Notice


def say(text: str) -> None:
    """Print a line to stderr."""
    # A terminal that has been closed must not interrupt a teardown.
    with contextlib.suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def say_left_out(text: str) -> None:
    say(text if isinstance(text, Notice) else f"Left out: {text}")


def exit_if_incomplete(is_incomplete: bool) -> None:
    """Exit 2 if something could not be read. Call this after printing all that could be."""
    if is_incomplete:
        say("The output is incomplete, because the files named above cannot be read.")
        raise typer.Exit(2)


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def show(parts: Iterable[RenderableType]) -> None:
    """Print tables or text to stdout, 200 columns wide unless it is a terminal."""
    console = Console(width=None if sys.stdout.isatty() else 200, highlight=False)
    for part in parts:
        console.print(part)
