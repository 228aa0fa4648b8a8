"""The `cancel` command."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.console import say
from accelbench_provider.cli.credentials import CommandLineCredentials
from accelbench_provider.cli.request import open_location
from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.lifecycle.cancel import (
    CancelReconciler,
    close_if_released,
    needs_teardown,
    note_cancelled,
)
from accelbench_provider.lifecycle.foreground import context_of, tear_down
from accelbench_provider.protocol.layout import PLAN, GroupFiles
from accelbench_provider.results.repository import open_run
from accelbench_provider.results.run_status import run_status
from accelbench_provider.results.selection import find_run
from accelbench_provider.spec.values import parse_duration

# Seconds to wait for a run's own tasks, if this command cannot reach its machines.
OWN_TASKS_TIMEOUT = 120.0
_POLL_INTERVAL = 2.0


def cancel(
    location: options.Location,
    run: options.RunArgument,
    fleet: options.Fleets = None,
    timeout: Annotated[
        str, typer.Option(metavar="TIME", help="How long to wait for the machines to go.")
    ] = "20m",
) -> None:
    """Stop a run: delete its machines, end any hold, and keep what it has measured.

    It works whether Airflow, `accelbench run` or nothing at all is driving the run. It first notes
    the cancellation in the results location, so that no machine is replaced and no target that has
    yet to start rents one. The run's tasks then fail. `rerun` measures the rest.

    It deletes the machines itself, with the permissions that `reap` needs. If it lacks a target's
    connection, it waits 2 minutes for the run's own tasks to do so. An `--emulate` run is always
    left to its own tasks, so its command must still be running. If Airflow never ran the run's
    `teardown`, the first clear there fails as cancelled, and the second measures.

    Exits 1 if a machine may still be running; it is safe to repeat. Exits 2, and changes nothing,
    if the run has already finished.
    """
    seconds = parse_duration(timeout).total_seconds()
    store = open_location(location)
    key = name, id = find_run(store, run, fleet)
    state = (status := run_status(store, *key, time.time())).state
    if state == "imported":
        raise SpecError(f"run {id} was imported from a file, so it has nothing to cancel.")
    is_open = status.may_plan or any(map(needs_teardown, open_run(store, *key)))
    if state not in ("running", "abandoned") and not is_open:
        raise SpecError(f"run {id} of {name} has already finished ({state}). Nothing was changed.")
    groups = note_cancelled(store, *key, time.time())
    say(f"Cancelling run {id} of {name}: tearing down, and keeping what has finished.")
    deadline = time.monotonic() + seconds
    # Connections are opened here, since the first one imports Airflow and sets the environment.
    stops = [_Stop(files, deadline) for files in groups]
    with ThreadPoolExecutor(len(stops) or 1) as pool:
        try:
            are_done = list(pool.map(_Stop.finish, stops))
        finally:
            # After Ctrl-C, the threads must not keep the command waiting.
            for stop in stops:
                stop.deadline = 0
    if not all(are_done):
        say("The cancellation stands. Run this again, or `accelbench reap`, to finish it.")
        raise typer.Exit(1)
    print(f"Run {id} of {name} is cancelled, and no machine is left.")


class _Stop:
    """Tears down and collects one cancelled target."""

    def __init__(self, files: GroupFiles, deadline: float) -> None:
        self.deadline = deadline
        self._files = files
        self._teardown: CancelReconciler | None = None
        self._why_unreachable = ""
        try:
            if needs_teardown(files):
                context = context_of(files, CommandLineCredentials(), self._say)
                self._teardown = CancelReconciler(context)
        except AccelbenchError as error:
            self._why_unreachable = str(error)

    def finish(self) -> bool:
        """Return whether the target's machines are gone and its records are collected."""
        from accelbench_provider.results.storage.compaction import compact

        try:
            problem = self._release()
            if self._files.read(PLAN) is not None:
                self._say(f"{compact(self._files, self._say):,} records are kept.")
        except AccelbenchError as error:
            problem = str(error)
        if problem:
            self._say(f"FAILED: {problem}")
        return not problem

    def _release(self) -> str | None:
        if self._teardown:
            return tear_down(self._teardown, lambda: time.monotonic() >= self.deadline)
        if not self._why_unreachable or close_if_released(self._files, time.time()):
            return None
        self._say(f"Waiting for the run's own tasks, because {self._why_unreachable}")
        self.deadline = min(self.deadline, time.monotonic() + OWN_TASKS_TIMEOUT)
        while (left := self.deadline - time.monotonic()) > 0:
            time.sleep(min(_POLL_INTERVAL, left))
            if close_if_released(self._files, time.time()):
                return None
        return f"a machine may still be running: {self._why_unreachable}"

    def _say(self, line: str) -> None:
        say(f"{self._files.target}:   {line}")
