"""Connections on the command line: `AIRFLOW_CONN_*` variables, and else this user's own login."""

from __future__ import annotations

import atexit
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from accelbench_provider.auth.base import A
from accelbench_provider.auth.stores import store_opener
from accelbench_provider.cli.embedded import home
from accelbench_provider.errors import SpecError
from accelbench_provider.spec.settings import DEFAULT_AWS_CONNECTION, DEFAULT_CONNECTION, Settings
from accelbench_provider.stores import Store

if TYPE_CHECKING:
    from accelbench_provider.hooks.credentials import AirflowCredentials
    from accelbench_provider.results.sinks.base import SinkConnection


class CommandLineCredentials:
    """Opens connections from the environment, and imports Airflow only when one is needed."""

    def open(
        self, kind: type[A], connection: str | None, impersonation_chain: Sequence[str] | None = ()
    ) -> A:
        check_connection(connection)
        return airflow_credentials().open(kind, connection, impersonation_chain)

    def login(self, connection: str) -> SinkConnection | None:
        return airflow_credentials().login(connection)


def store_at(location: str, settings: Settings) -> Store:
    return store_opener(CommandLineCredentials(), settings)(location)


def check_connection(connection: str | None) -> None:
    """Raise `SpecError` unless the connection is a default one, or is in the environment."""
    if connection not in (None, DEFAULT_CONNECTION, DEFAULT_AWS_CONNECTION):
        variable = home.connection_variable(str(connection))
        # A shell cannot export the name that Airflow gives to a connection such as `lab-t4`.
        exportable = re.sub(r"\W", "_", variable)
        if variable not in os.environ and exportable not in os.environ:
            raise SpecError(
                f"this command does not open your Airflow, and so lacks the connection "
                f"{connection!r}. Export it as {exportable}."
            )
        os.environ.setdefault(variable, os.environ.get(exportable, ""))


@functools.cache
def airflow_credentials() -> AirflowCredentials:
    """Import Airflow with a temporary home, so that it reads connections as a task would."""
    folder = Path(tempfile.mkdtemp(prefix="accelbench-airflow-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    variables = home.environment(folder) | {"AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
    os.environ.clear()
    os.environ.update(variables)
    from accelbench_provider.hooks.credentials import AirflowCredentials

    return AirflowCredentials()
