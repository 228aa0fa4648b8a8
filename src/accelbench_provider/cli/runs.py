"""The `runs` and `status` commands."""

from __future__ import annotations

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Annotated

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.console import exit_if_incomplete, say, show
from accelbench_provider.cli.request import open_location
from accelbench_provider.cli.spending import RowFormat, Rows
from accelbench_provider.lifecycle.status import MachineStatus, machines_of
from accelbench_provider.reporting.markdown import counted
from accelbench_provider.reporting.runs import machine_fields, machines_table, runs_table
from accelbench_provider.results.repository import RunKey, open_run
from accelbench_provider.results.run_status import run_status
from accelbench_provider.results.selection import ALL, find_runs

TABLE_ROWS = 20
_READERS = 8


def runs(
    location: options.Location,
    fleet: options.Fleets = None,
    last: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help=f"Only the newest N. Default: {TABLE_ROWS} in a table, and all in `jsonl`.",
        ),
    ] = None,
    format: Rows = RowFormat.table,
) -> None:
    """List runs, oldest first, with how each ended and what it cost.

    - `running`: a target has not yet been torn down and collected.
    - `abandoned`: the same, 6 hours after its last machine expired. `cancel` closes such a run.
    - `cancelled`: `cancel`, Ctrl-C or a newer run of its pull request stopped it.
    - `failed`: a target's `plan` failed, or its `verdict` would. Regressions are not looked for.
    - `passed`, `skipped` or `imported`.

    The cost is at list prices, and covers the machines that are gone; `status` has the others.
    `jsonl` also gives each target's state. Exits 0 however the runs ended, or 2 if one is damaged.
    """
    store, now = open_location(location), time.time()
    found = find_runs(store, ALL, fleet, with_unplanned=True)
    shown = found[-(last or (TABLE_ROWS if format is RowFormat.table else len(found))) :]
    with ThreadPoolExecutor(_READERS) as pool:
        statuses = list(pool.map(lambda key: run_status(store, key[0], key[1], now), shown))
    if format is RowFormat.table:
        show([runs_table(statuses)])
    else:
        for each in statuses:
            print(json.dumps(asdict(each)))
    if len(shown) < len(found) and last is None:
        say(f"These are the newest {len(shown)} of {len(found):,} runs. --last N shows more.")
    problems = [problem for each in statuses for problem in each.problems]
    for problem in problems:
        say(problem)
    exit_if_incomplete(bool(problems))


def status(
    location: options.Location, fleet: options.Fleets = None, format: Rows = RowFormat.table
) -> None:
    """List the machines that are not known to be gone, their cost so far, and when they end.

    A machine is `requested`, `booting`, `running`, `held` or `releasing`. It is `leaked` if it
    should have been released 20 minutes ago, and `overdue` once it has expired; `cancel` or `reap`
    deletes those. It ends by the end of its hold, or else by its own deadline.

    This reads the ledgers of every run, and asks no cloud. `reap --dry-run` does ask.
    """
    store, now = open_location(location), time.time()
    damage: list[str] = []

    def read(key: RunKey) -> list[MachineStatus]:
        return [m for files in open_run(store, *key) for m in machines_of(files, damage.append)]

    with ThreadPoolExecutor(_READERS) as pool:
        found = pool.map(read, find_runs(store, ALL, fleet, with_unplanned=True))
        machines = [machine for of_a_run in found for machine in of_a_run]
    if format is RowFormat.jsonl:
        for machine in machines:
            print(json.dumps(machine_fields(machine, now)))
    elif machines:
        show([machines_table(machines, now)])
        cost = sum(machine.cost(now) or 0 for machine in machines if not machine.emulated)
        print(f"{counted(len(machines), 'machine')}, ${cost:,.2f} so far at list prices.")
    elif not damage:
        print("No machine is running.")
    for text in damage:
        say(text)
    exit_if_incomplete(bool(damage))
