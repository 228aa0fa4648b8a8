"""The errors of an SSH connection, translated into `ProvisionError`s."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import paramiko

from accelbench_provider.auth.ssh import SshConnection
from accelbench_provider.provisioners.base import ProvisionError, UnexpectedReply


def misconfigured(connection: SshConnection, problem: str) -> ProvisionError:
    return ProvisionError("fatal", f"the connection {connection.id!r} {problem}")


def unknown_host_key(where: str, key: paramiko.PKey) -> ProvisionError:
    return ProvisionError(
        "fatal",
        f"the host key of {where} is not known, and is always checked. It shows "
        f"{key.fingerprint}. To trust it: {_how_to_trust(key)}",
    )


def login_failure(
    where: str, user: str, client: paramiko.SSHClient, error: Exception
) -> ProvisionError:
    """Translate an error of `client.connect`. Only a host that cannot be reached is retried."""
    if isinstance(error, paramiko.BadHostKeyException):
        return ProvisionError(
            "fatal",
            f"the host key of {where} has changed: it shows {error.key.fingerprint}, and "
            f"{error.expected_key.fingerprint} was expected. Someone may be posing as it. If "
            f"it was reinstalled: {_how_to_trust(error.key)}",
        )
    if _was_rejected(client, error):
        return ProvisionError(
            "fatal",
            f"{where} did not let {user} in: {str(error).rstrip('.')}. Check the "
            "connection's login, and its private_key, key_file or password.",
        )
    reason = (getattr(error, "strerror", None) or str(error)).rstrip(".") or "it hung up"
    return ProvisionError(
        "slow_down",
        f"{where} cannot be reached: {reason}. Check that it is on, and that Airflow's "
        "workers and triggerer may reach that port.",
    )


@contextlib.contextmanager
def parsing_reply(host: str) -> Iterator[None]:
    """Raise `UnexpectedReply` for a reply that is not what the agent writes."""
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise UnexpectedReply(f"read the answer of {host}", error) from error


def _how_to_trust(key: paramiko.PKey) -> str:
    return (
        "compare that with `ssh-keygen -lf` of the host's own /etc/ssh/ssh_host_*_key.pub, and "
        f'then put "host_key": "{key.get_name()} {key.get_base64()}" in the connection\'s extra.'
    )


def _was_rejected(client: paramiko.SSHClient, error: Exception) -> bool:
    # paramiko also reports a failed login when the connection drops or stalls during one.
    if "timeout" in str(error).lower() or "transport shut down" in str(error):
        return False
    transport = client.get_transport()
    has_exchanged_keys = bool(transport and transport.is_active() and transport.initial_kex_done)
    return has_exchanged_keys or isinstance(error, paramiko.AuthenticationException)
