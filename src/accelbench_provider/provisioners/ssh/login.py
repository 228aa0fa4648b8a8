"""Logging in as an Airflow SSH connection says, and only ever to a host whose key is known."""

from __future__ import annotations

import base64
import contextlib
import getpass
import io
import os
import re
import signal
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paramiko

from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.provisioners.connections import Connection

TIMEOUT = 15.0

_PORT = 22
_KEY_KINDS = (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey)


def address_of(connection: Connection) -> tuple[str, str, int]:
    """The user, the host and the port."""
    return connection.login or getpass.getuser(), connection.host or "", connection.port or _PORT


@contextlib.contextmanager
def logged_in(connection: Connection) -> Iterator[paramiko.SSHClient]:
    """`no_host_key_check` and `allow_host_key_change` are not honoured."""
    user, host, port = address_of(connection)
    where = f"{connection.id} ({host}:{port})"
    if not host:
        raise _misconfigured(connection, "has no host. Add one.")
    with contextlib.ExitStack() as closing:
        client = closing.enter_context(paramiko.SSHClient())
        _trust(client, connection, host if port == _PORT else f"[{host}]:{port}")
        client.set_missing_host_key_policy(_Refuse(where))
        try:
            client.connect(host, port, user, **_options(connection, closing))
        except paramiko.BadHostKeyException as error:
            raise ProvisionError(
                "fatal",
                f"the host key of {where} has changed: it shows {error.key.fingerprint}, and "
                f"{error.expected_key.fingerprint} was expected. Someone may be posing as it. If "
                f"it was reinstalled: {_how_to_trust(error.key)}",
            ) from None
        except (OSError, EOFError, paramiko.SSHException) as error:
            if _is_refusal(client, error):
                raise ProvisionError(
                    "fatal",
                    f"{where} did not let {user} in: {str(error).rstrip('.')}. Check the "
                    "connection's login, and its private_key, key_file or password.",
                ) from None
            cause = (getattr(error, "strerror", None) or str(error)).rstrip(".") or "it hung up"
            raise ProvisionError(
                "slow_down",
                f"{where} cannot be reached: {cause}. Check that it is on, and that Airflow's "
                "workers and triggerer may reach that port.",
            ) from None
        yield client


class _Refuse(paramiko.MissingHostKeyPolicy):
    def __init__(self, where: str) -> None:
        self._where = where

    def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
        raise ProvisionError(
            "fatal",
            f"the host key of {self._where} is not known, and is always checked. It shows "
            f"{key.fingerprint}. To trust it: {_how_to_trust(key)}",
        )


def _how_to_trust(key: paramiko.PKey) -> str:
    return (
        "compare that with `ssh-keygen -lf` of the host's own /etc/ssh/ssh_host_*_key.pub, and "
        f'then put "host_key": "{key.get_name()} {key.get_base64()}" in the connection\'s extra.'
    )


def _is_refusal(client: paramiko.SSHClient, error: Exception) -> bool:
    """paramiko also calls it a failed login when the line drops or stalls during one."""
    if "timeout" in str(error).lower() or "transport shut down" in str(error):
        return False
    transport = client.get_transport()
    has_greeted = bool(transport and transport.is_active() and transport.initial_kex_done)
    return has_greeted or isinstance(error, paramiko.AuthenticationException)


def _trust(client: paramiko.SSHClient, connection: Connection, name: str) -> None:
    """The connection's own key, and else this user's known_hosts."""
    given = str(connection.extra.get("host_key") or "").strip()
    if not given:
        if not connection.emulated:
            try:
                client.load_system_host_keys()
            except (paramiko.hostkeys.InvalidHostKey, ValueError):
                raise _misconfigured(
                    connection, "has no host_key, and ~/.ssh/known_hosts cannot be read. Add one."
                ) from None
        return
    # As Airflow takes it, or as ssh-keyscan prints it. The data begins with its own type.
    blobs = re.findall(r"\bAAAA[A-Za-z0-9+/]+=*", given)
    try:
        for data in map(base64.b64decode, blobs or [""]):
            kind = paramiko.Message(data).get_text()
            client.get_host_keys().add(name, kind, paramiko.PKey.from_type_string(kind, data))
    except (ValueError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
        raise _misconfigured(
            connection,
            "has a host_key that is not a public key. Give the line of the host's "
            "/etc/ssh/ssh_host_ed25519_key.pub.",
        ) from None


def _options(connection: Connection, closing: contextlib.ExitStack) -> dict[str, Any]:
    extra, is_real = connection.extra, not connection.emulated
    try:
        timeout = float(extra.get("conn_timeout") or TIMEOUT)
    except (TypeError, ValueError):
        raise _misconfigured(connection, "has a conn_timeout that is no number. Mend it.") from None
    key, own = _private_key(connection), _own_settings(connection) if is_real else {}
    searches = is_real and key is None and str(extra.get("look_for_keys")).lower() != "false"
    proxy = (
        closing.enter_context(_through(own["proxycommand"])) if own.get("proxycommand") else None
    )
    return {
        "pkey": key,
        "password": connection.password or None,
        "key_filename": [f for f in own.get("identityfile", ()) if searches and os.path.isfile(f)],
        "look_for_keys": searches,
        "allow_agent": searches,
        "sock": proxy,
        "compress": True,
        "disabled_algorithms": extra.get("disabled_algorithms"),
        **dict.fromkeys(("timeout", "banner_timeout", "auth_timeout", "channel_timeout"), timeout),
    }


def _own_settings(connection: Connection) -> dict[str, Any]:
    """Airflow's SSH hook takes ProxyCommand and IdentityFile from this user's configuration."""
    path = os.path.expanduser("~/.ssh/config")
    if not os.path.isfile(path):
        return {}
    _, host, port = address_of(connection)
    # The first value counts, and is what %p stands for.
    text = f"Port {port}\n{Path(path).read_text(errors='replace')}"
    return paramiko.SSHConfig.from_text(text).lookup(host)


@contextlib.contextmanager
def _through(command: str) -> Iterator[socket.socket]:
    """paramiko's own ProxyCommand never reaps its process, and a triggerer lives for months."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            end = theirs.fileno()
            proxy = subprocess.Popen(
                command, shell=True, stdin=end, stdout=end, start_new_session=True
            )
        try:
            yield ours
        finally:
            with contextlib.suppress(OSError):
                os.killpg(proxy.pid, signal.SIGKILL)
            proxy.wait()


def _private_key(connection: Connection) -> paramiko.PKey | None:
    extra = connection.extra
    text, path = extra.get("private_key"), extra.get("key_file")
    if not text and path:
        try:
            with open(os.path.expanduser(str(path)), errors="replace") as file:
                text = file.read() or " "
        except OSError as error:
            raise _misconfigured(
                connection,
                f"has a key_file that cannot be read here: {error.strerror}. Put the file on the "
                "workers and the triggerer, or give its text as private_key.",
            ) from None
    if not text:
        return None
    # For a key_file, Airflow takes the password as the passphrase.
    passphrase = extra.get("private_key_passphrase") or connection.password or None
    for kind in _KEY_KINDS:
        # A key of another kind fails in many ways, and no complaint may quote it.
        with contextlib.suppress(Exception):
            key = kind.from_private_key(io.StringIO(str(text).strip() + "\n"), passphrase)
            key.sign_ssh_data(b"", "rsa-sha2-256" if kind is paramiko.RSAKey else None)
            return key
    raise _misconfigured(
        connection,
        "has a private key that cannot be read. Give an Ed25519, ECDSA or RSA key with its line "
        "breaks, and its private_key_passphrase if it has one.",
    )


def _misconfigured(connection: Connection, what: str) -> ProvisionError:
    return ProvisionError("fatal", f"the connection {connection.id!r} {what}")
