"""Connections on the command line: `AIRFLOW_CONN_*` variables, and else this user's own login."""

from __future__ import annotations

import atexit
import functools
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelbench_provider.cli.embedded import home
from accelbench_provider.errors import SpecError
from accelbench_provider.spec.settings import DEFAULT_CONNECTION, Settings
from accelbench_provider.wire.stores import Store, open_store

if TYPE_CHECKING:
    from accelbench_provider.hooks.credentials import AirflowCredentials
    from accelbench_provider.provisioners.google.access import Access


class CommandLineCredentials:
    def google(self, connection: str | None, impersonation_chain: Sequence[str] | None) -> Access:
        check_connection(connection)
        return _airflow_credentials().google(connection, impersonation_chain)


def store_at(location: str, settings: Settings) -> Store:
    def storage_client() -> Any:
        access = CommandLineCredentials().google(settings.connection, settings.impersonation_chain)
        return access.storage_client()

    return open_store(location, storage_client)


def check_connection(connection: str | None) -> None:
    if connection not in (None, DEFAULT_CONNECTION):
        variable = home.connection_variable(str(connection))
        if variable not in os.environ:
            raise SpecError(
                f"the connection {connection!r} is in your Airflow, which this command does not "
                f"open. Export it as {variable}."
            )


@functools.cache
def _airflow_credentials() -> AirflowCredentials:
    """Airflow reads a connection as its tasks would, in a home of its own."""
    folder = Path(tempfile.mkdtemp(prefix="accelbench-airflow-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    variables = home.environment(folder) | {"AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
    os.environ.clear()
    os.environ.update(variables)
    from accelbench_provider.hooks.credentials import AirflowCredentials

    return AirflowCredentials()
