"""Shows runs and live machines as tables for a terminal, and as rows for JSON."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from accelbench_provider.lifecycle.status import MachineStatus
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.reporting.markdown import shortened
from accelbench_provider.reporting.terminal import plain_table, printable
from accelbench_provider.results.run_status import RunStatus

_MAX_DETAIL = 200


def runs_table(runs: Sequence[RunStatus]) -> Table:
    def row(run: RunStatus) -> tuple[str, ...]:
        marks = ["EMULATED"] if run.emulated else []
        marks += [] if run.excluded is None else [f"excluded: {run.excluded}"]
        detail = "; ".join(shortened(text, _MAX_DETAIL) for text in (*marks, run.detail) if text)
        return run.run, run.fleet, run.state, _dollars(run.cost or None), detail

    return _table(("run", "fleet", "state", "cost", "detail"), map(row, runs))


def machines_table(machines: Sequence[MachineStatus], now: float) -> Table:
    def row(machine: MachineStatus) -> tuple[str, ...]:
        attempt = machine.attempt
        return (
            machine.run,
            machine.fleet,
            machine.target + (" (EMULATED)" if machine.emulated else ""),
            attempt.name,
            f"{attempt.zone} {attempt.capacity}",
            machine.state(now),
            _dollars(machine.cost(now)),
            timestamp(_ends_by(machine, now))[:16].replace("T", " "),
        )

    headings = ("run", "fleet", "target", "machine", "where", "state", "cost", "ends by (UTC)")
    return _table(headings, map(row, machines))


def machine_fields(machine: MachineStatus, now: float) -> dict[str, object]:
    attempt, state = machine.attempt, machine.state(now)
    return {
        "run": machine.run,
        "fleet": machine.fleet,
        "target": machine.target,
        "machine": attempt.name,
        "zone": attempt.zone,
        "capacity": attempt.capacity,
        "state": state,
        "emulated": machine.emulated,
        "requested": timestamp(attempt.created),
        "cost": machine.cost(now),
        "price": attempt.price,
        "ends_by": timestamp(_ends_by(machine, now)),
        "expires": timestamp(attempt.expires),
        "reach": machine.ending.reach if machine.ending and state == "held" else None,
    }


def _ends_by(machine: MachineStatus, now: float) -> float:
    """Return the end of a machine's hold, or else its own deadline."""
    if machine.held_until and machine.state(now) == "held":
        return machine.held_until
    return machine.attempt.self_delete_at


def _dollars(amount: float | None) -> str:
    return "" if amount is None else f"${amount:,.2f}"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = plain_table()
    for heading in headings:
        if heading == "cost":
            table.add_column(heading, justify="right", no_wrap=True)
        else:
            # An id that is folded over two lines cannot be copied into the next command.
            table.add_column(heading, overflow="fold", no_wrap=heading in ("run", "state"))
    for cells in rows:
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table
