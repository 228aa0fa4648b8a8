"""Shows attempts' times and costs as a table for a terminal."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from accelbench_provider.reporting.markdown import counted
from accelbench_provider.reporting.terminal import plain_table, printable
from accelbench_provider.results.usage import AttemptUsage
from accelbench_provider.spec.values import format_duration


def usage_table(attempts: Sequence[AttemptUsage]) -> Iterator[RenderableType]:
    for (fleet, run), group in itertools.groupby(attempts, lambda a: (a.fleet, a.run)):
        rows = list(group)
        table = plain_table()
        for heading in ("target", "attempt", "where", "ended"):
            table.add_column(heading, overflow="fold")
        for heading in ("queue", "boot", "run", "idle", "cost"):
            table.add_column(heading, justify="right", no_wrap=True)
        for row in rows:
            times = (row.queue, row.boot, row.running, row.idle)
            cells = (
                row.target,
                str(row.attempt),
                f"{row.zone} {row.capacity}",
                row.ended or "not yet",
                *("" if seconds is None else format_duration(round(seconds)) for seconds in times),
                "" if row.cost is None else f"${row.cost:,.2f}",
            )
            table.add_row(*(Text(printable(cell)) for cell in cells))
        yield Text(f"{fleet}, run {run}", "bold")
        yield table
        yield Text(total_cost(rows))


def total_cost(attempts: Sequence[AttemptUsage]) -> str:
    text = f"Estimated cost: ${sum(a.cost or 0 for a in attempts):,.2f} at list prices"
    if open_count := sum(attempt.cost is None for attempt in attempts):
        text += f", without {counted(open_count, 'machine')} not yet seen to be gone"
    return f"{text} (EMULATED: nothing was billed)" if any(a.emulated for a in attempts) else text
