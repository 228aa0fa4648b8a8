"""Data goes to stdout, and everything else to stderr."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable

import typer
from rich.console import Console, RenderableType

from accelbench_provider.reporting.terminal import printable

# What each module of commands offers, by name.
Commands = dict[str, Callable[..., None]]


def say(text: str) -> None:
    # A terminal that has been closed must not interrupt a teardown.
    with contextlib.suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def say_left_out(text: str) -> None:
    say(f"Left out: {text}")


def exit_if_incomplete(is_incomplete: bool) -> None:
    """Exit 2 once a command has printed or written everything that it could read."""
    if is_incomplete:
        say("The output is incomplete, because the files named above cannot be read.")
        raise typer.Exit(2)


def show(parts: Iterable[RenderableType]) -> None:
    console = Console(width=None if sys.stdout.isatty() else 200, highlight=False)
    for part in parts:
        console.print(part)
