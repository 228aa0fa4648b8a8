"""The `run` and `bisect` commands."""

from __future__ import annotations

from typing import Annotated

import typer

from accelbench_provider.cli import options
from accelbench_provider.cli.emulation import FaultName
from accelbench_provider.cli.execution import execute
from accelbench_provider.cli.request import make_request

Emulate = Annotated[
    bool, typer.Option("--emulate", help="Use an emulated cloud, and this machine's CPU.")
]


def run(
    fleet: options.FleetFile,
    results: options.Results = None,
    models: options.Models = None,
    targets: options.Targets = None,
    modes: options.Modes = None,
    backends: options.Backends = None,
    release: options.Release = None,
    machine_type: options.MachineType = None,
    smoke: options.Smoke = False,
    param: options.Params = None,
    emulate: Emulate = False,
    fault: Annotated[
        list[FaultName] | None,
        typer.Option(case_sensitive=False, help="Make the emulated cloud misbehave. Repeatable."),
    ] = None,
) -> None:
    """Run a fleet's DAG once, in a throw-away Airflow, and print what it measured.

    Each target runs in a process of its own, which needs about 300 MB. Ctrl-C, SIGTERM or closing
    the terminal tears every target down and keeps what finished. If Airflow dies, this command
    tears down in its place. If this command is killed, its targets run to their end and are torn
    down.

    `--emulate` runs the production code against an emulator of TPUs, GKE, EC2, SSH hosts, both
    kinds of bucket and a registry, on loopback. It needs the extra `all`, bash and curl, but no
    credentials, root or container engine. Two machines work at a time, with the installed torch on
    this machine's CPU, so the records are marked `emulated` and say nothing about an accelerator.
    They go to `--results` or a temporary folder, never to the fleet's location. The command ends
    with `resources left: N`, and exits 1 unless that is 0.

    Each `--fault` applies to every target, though an SSH host meets only `preempt` and
    `boot-failure`. The run should pass, except where noted:

    - `stockout`: the first two requests find no capacity.
    - `preempt`: one machine is taken back, once it has a result and work left.
    - `flaky-api`: each kind of create and delete meets a rate limit and loses a reply. Reads and
      storage fail twice.
    - `slow-delete`: the first two deletes take about 10 s.
    - `no-labels`: a TPU loses its labels once it is provisioned.
    - `garbled-reply`: the first create and delete take effect, but their replies cannot be parsed.
      With `--smoke` this exits 1.
    - `no-capacity`: no request finds capacity, and `queue_timeout` is cut to 30 s. Exits 1.
    - `boot-failure`: no machine can pull its image. Exits 1.
    """
    request = make_request(
        fleet,
        results,
        param,
        models=models,
        targets=targets,
        modes=modes,
        backends=backends,
        release=release,
        machine_type=machine_type,
        smoke=smoke,
    )
    execute(request, results, emulate, fault or [])


def bisect(
    fleet: options.FleetFile,
    good: Annotated[
        str, typer.Option(metavar="REF", help="A branch, tag or commit, or a nightly image's date.")
    ],
    bad: Annotated[str, typer.Option(metavar="REF", help="A later revision, which is slower.")],
    benchmarks: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Names or globs. Default: all that got slower."),
    ] = None,
    repository: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A repository in place of the workload's source."),
    ] = None,
    results: options.Results = None,
    models: options.Models = None,
    targets: options.Targets = None,
    param: options.Params = None,
    emulate: Emulate = False,
    format: options.Format = options.VerdictFormat.markdown,
) -> None:
    """Find every commit or nightly image that slowed a fleet's benchmarks, on one machine.

    It takes any fleet, narrowed to one target, and stores its runs as `FLEET-bisection`. It
    searches up to 10,000 commits on the first-parent line of `--bad`, or up to 366 nights. A
    revision that does not build is passed over. Exits 0 if the search finished, whatever it found.
    """
    form = {"good": good, "bad": bad, "repository": repository, "benchmarks": benchmarks}
    request = make_request(fleet, results, param, True, models=models, targets=targets, **form)
    execute(request, results, emulate, as_json=format is options.VerdictFormat.json)
