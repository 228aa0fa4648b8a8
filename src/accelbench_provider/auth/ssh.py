"""The connection to an SSH host."""

from __future__ import annotations

from accelbench_provider.auth.base import Connection


class SshConnection(Connection):
    """The address, login and keys of a host, in the fields that Airflow's SSH hook uses."""

    type_name = "SSH"
