"""`accelbench doctor`: check that a fleet can run, without renting anything."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.credentials import CommandLineCredentials
from accelbench_provider.cli.emulation import emulated, emulating
from accelbench_provider.cli.request import FleetRequest, make_request
from accelbench_provider.reporting.terminal import printable


def doctor(
    fleet: options.FleetFile,
    targets: options.Targets = None,
    release: options.Release = None,
    machine_type: options.MachineType = None,
    emulate: Annotated[bool, typer.Option("--emulate", help="Check an emulated cloud.")] = False,
) -> None:
    """Check a fleet's access, quota and images, without renting anything.

    Exits 1 unless every check was made and passed. The checks are:

    - `settings`: shown only if a setting that a target needs is missing or wrong.
    - `credentials`: the connection gives a token. The line says whose it is.
    - `bucket`, `folder`: the results location may be listed, read and written.
    - `apis`, `permissions`: the project and the caller have those that the targets need.
    - `account`: the machines' service account exists, and the caller may act as it.
    - `image`: it exists, has this release's runner, and is not a stale nightly.
    - `cluster`: it answers, and has the target's namespace, service account and pool.
    - `kubernetes`: the caller may run Jobs, list pods and events, and for a slice create a Service.
    - `accelerator`, `runtime`: each named zone has it. With no zones, one of the cluster's has.
    - `subnet`: a TPU's subnet exists, with Private Google Access if `external_ips` is false.
    - `quota`: the limits hold all the targets at once.
    - `torch`: a local target's Python has the release, and for `cuda` sees a GPU.
    - `target`, `teardown`: an EC2 or SSH target passes `plan`'s checks, and can be listed.
    - `reaper`: only in `doctor_dag`. A reaper has visited the results in the last 2 hours.

    `quota` covers Google's TPUs, GPUs, N1 CPUs, node disks and external addresses, and nothing on
    AWS. It counts every shard, up to `max_machines`. For disks and addresses it also counts what
    the project already uses. For chips and CPUs it does not.
    """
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
