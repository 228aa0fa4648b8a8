"""`accelbench doctor`: check that a fleet can run, without renting anything."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import typer

from accelbench_provider.cli import request as options
from accelbench_provider.cli.console import Commands
from accelbench_provider.cli.credentials import CommandLineCredentials
from accelbench_provider.cli.emulation import emulated, emulating
from accelbench_provider.cli.request import FleetFile, FleetRequest, make_request
from accelbench_provider.reporting.terminal import printable


def doctor(
    fleet: FleetFile,
    targets: options.TargetsOption = None,
    release: options.ReleaseOption = None,
    machine_type: options.MachineTypeOption = None,
    emulate: Annotated[bool, typer.Option("--emulate", help="Ask an emulated cloud.")] = False,
) -> None:
    """Check a fleet's access, quota and images. Exits 1 unless every check was made and passed."""
    request = make_request(fleet, targets=targets, release=release, machine_type=machine_type)
    from accelbench_provider.doctor.checks import check_fleet, passed, summary

    results = []
    with _emulated(request) if emulate else contextlib.nullcontext(request) as request:
        for result in check_fleet(request.selections, request.settings, CommandLineCredentials()):
            print(printable(str(result)), flush=True)
            results.append(result)
    print(summary(results))
    if not passed(results):
        raise typer.Exit(1)


@contextlib.contextmanager
def _emulated(request: FleetRequest) -> Iterator[FleetRequest]:
    with tempfile.TemporaryDirectory(prefix="accelbench-emulated-") as folder:
        request = replace(request, settings=request.settings.changed(results=folder))
        request, results = emulated(request, is_named=True)
        with emulating(request, results, []) as variables:
            os.environ.update(variables)
            yield request


COMMANDS: Commands = {"doctor": doctor}
