"""The entry point: registers the commands, and turns errors into exit codes."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from accelbench_provider import __version__
from accelbench_provider.cli import (
    artifacts,
    cancelling,
    compare,
    doctor,
    fleets,
    housekeeping,
    image,
    importing,
    reading,
    regressions,
    reporting,
    rerunning,
    running,
    runs,
    sending,
    spending,
)
from accelbench_provider.cli.console import say
from accelbench_provider.cli.execution import INTERRUPTED
from accelbench_provider.cli.streams import guarded_streams, output_failure
from accelbench_provider.errors import AccelbenchError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for command in (
    *(fleets.init, fleets.validate, fleets.plan, fleets.schema, doctor.doctor, running.run),
    *(reading.results, reading.logs, reporting.report, sending.send, artifacts.artifacts),
    *(importing.import_, compare.compare, regressions.regressions, regressions.accept),
    *(running.bisect, spending.reap, spending.costs),
    *(runs.runs, runs.status, cancelling.cancel, rerunning.rerun),
    *(housekeeping.exclude, housekeeping.prune),
):
    app.command(command.__name__.removesuffix("_"))(command)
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

    Data goes to stdout, and progress to stderr. Commands read the variables
    `AIRFLOW__ACCELBENCH__*` and `AIRFLOW_CONN_*`, but never your Airflow home or `airflow.cfg`.
    Without a connection, they reach Google Cloud with your application default credentials.

    If several exit codes apply, 2 comes before 1, and 1 before 3:

    - 0: everything asked for was read, judged and passed.
    - 1: a failed benchmark or check, a missed limit, or a regression.
    - 2: bad input, data that could not be read, or output that could not be written. The command
      first prints or writes all that it could read.
    - 3: a comparison is undecided.
    - 130: a run was cancelled.

    If stdout cannot be written, as on a full disk or a closed pipe, a command still finishes its
    work, says so, and exits 2. A folder named by `-o` is made if needed, and each file in it is
    written whole or not at all.
    """


def main() -> None:
    with guarded_streams():
        status = _run()
        sys.stdout.flush()
        if failure := output_failure():
            say(f"cannot write to standard output: {failure.strerror}. The output is incomplete.")
    # Closing the terminal cancels a run and also breaks stdout. The cancellation is what to report.
    sys.exit(2 if failure and status != INTERRUPTED else status)


def _run() -> str | int | None:
    try:
        app()
    except SystemExit as stop:
        return stop.code
    except (AccelbenchError, OSError) as error:
        say(str(error))
        return 2
    return 0
