"""Logging in to a host as an Airflow SSH connection describes. The host's key must be known."""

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

from accelbench_provider.auth.ssh import SshConnection
from accelbench_provider.provisioners.ssh.errors import (
    login_failure,
    misconfigured,
    unknown_host_key,
)

TIMEOUT = 15.0

_PORT = 22
_KEY_KINDS = (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey)


def address_of(connection: SshConnection) -> tuple[str, str, int]:
    """Return the user, the host and the port."""
    return connection.login or getpass.getuser(), connection.host or "", connection.port or _PORT


@contextlib.contextmanager
def logged_in(connection: SshConnection) -> Iterator[paramiko.SSHClient]:
    """Yield a connected client, or raise `ProvisionError`.

    The host's key is always checked: `no_host_key_check` and `allow_host_key_change` are ignored.
    """
    user, host, port = address_of(connection)
    where = f"{connection.id} ({host}:{port})"
    if not host:
        raise misconfigured(connection, "has no host. Add one.")
    with contextlib.ExitStack() as closing:
        client = closing.enter_context(paramiko.SSHClient())
        _load_host_keys(client, connection, host if port == _PORT else f"[{host}]:{port}")
        client.set_missing_host_key_policy(_RejectUnknownKey(where))
        try:
            client.connect(host, port, user, **_connect_options(connection, closing))
        except (OSError, EOFError, paramiko.SSHException) as error:
            raise login_failure(where, user, client, error) from None
        yield client


class _RejectUnknownKey(paramiko.MissingHostKeyPolicy):
    def __init__(self, where: str) -> None:
        self._where = where

    def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
        raise unknown_host_key(self._where, key)


def _load_host_keys(client: paramiko.SSHClient, connection: SshConnection, name: str) -> None:
    """Trust the connection's `host_key`, or if it has none, this user's known_hosts."""
    given = str(connection.extra.get("host_key") or "").strip()
    if not given:
        if not connection.emulated:
            try:
                client.load_system_host_keys()
            except (paramiko.hostkeys.InvalidHostKey, ValueError):
                raise misconfigured(
                    connection, "has no host_key, and ~/.ssh/known_hosts cannot be read. Add one."
                ) from None
        return
    # Accept both Airflow's format and ssh-keyscan's. The key's data begins with its own type.
    blobs = re.findall(r"\bAAAA[A-Za-z0-9+/]+=*", given)
    try:
        for data in map(base64.b64decode, blobs or [""]):
            kind = paramiko.Message(data).get_text()
            client.get_host_keys().add(name, kind, paramiko.PKey.from_type_string(kind, data))
    except (ValueError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
        raise misconfigured(
            connection,
            "has a host_key that is not a public key. Give the line of the host's "
            "/etc/ssh/ssh_host_ed25519_key.pub.",
        ) from None


def _connect_options(connection: SshConnection, closing: contextlib.ExitStack) -> dict[str, Any]:
    extra, is_real = connection.extra, not connection.emulated
    try:
        timeout = float(extra.get("conn_timeout") or TIMEOUT)
    except (TypeError, ValueError):
        raise misconfigured(
            connection, "has a conn_timeout that is not a number. Fix it."
        ) from None
    key, config = _private_key(connection), _user_ssh_config(connection) if is_real else {}
    looks_for_keys = is_real and key is None and str(extra.get("look_for_keys")).lower() != "false"
    proxy = (
        closing.enter_context(_proxy_socket(config["proxycommand"]))
        if config.get("proxycommand")
        else None
    )
    return {
        "pkey": key,
        "password": connection.password or None,
        "key_filename": [
            f for f in config.get("identityfile", ()) if looks_for_keys and os.path.isfile(f)
        ],
        "look_for_keys": looks_for_keys,
        "allow_agent": looks_for_keys,
        "sock": proxy,
        "compress": True,
        "disabled_algorithms": extra.get("disabled_algorithms"),
        **dict.fromkeys(("timeout", "banner_timeout", "auth_timeout", "channel_timeout"), timeout),
    }


def _user_ssh_config(connection: SshConnection) -> dict[str, Any]:
    """Read ~/.ssh/config, from which Airflow's SSH hook takes ProxyCommand and IdentityFile."""
    path = os.path.expanduser("~/.ssh/config")
    if not os.path.isfile(path):
        return {}
    _, host, port = address_of(connection)
    # The first Port wins, so this sets what %p stands for.
    text = f"Port {port}\n{Path(path).read_text(errors='replace')}"
    return paramiko.SSHConfig.from_text(text).lookup(host)


@contextlib.contextmanager
def _proxy_socket(command: str) -> Iterator[socket.socket]:
    """Run a ProxyCommand, and yield a socket that is connected to it.

    paramiko's own ProxyCommand never reaps its process, and a triggerer lives for months.
    """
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


def _private_key(connection: SshConnection) -> paramiko.PKey | None:
    extra = connection.extra
    text, path = extra.get("private_key"), extra.get("key_file")
    if not text and path:
        try:
            with open(os.path.expanduser(str(path)), errors="replace") as file:
                text = file.read() or " "
        except OSError as error:
            raise misconfigured(
                connection,
                f"has a key_file that cannot be read here: {error.strerror}. Put the file on the "
                "workers and the triggerer, or give its text as private_key.",
            ) from None
    if not text:
        return None
    # For a key_file, Airflow takes the password as the passphrase.
    passphrase = extra.get("private_key_passphrase") or connection.password or None
    for kind in _KEY_KINDS:
        # A key of another type fails in many ways. The errors are dropped, as they may quote the
        # key.
        with contextlib.suppress(Exception):
            key = kind.from_private_key(io.StringIO(str(text).strip() + "\n"), passphrase)
            key.sign_ssh_data(b"", "rsa-sha2-256" if kind is paramiko.RSAKey else None)
            return key
    raise misconfigured(
        connection,
        "has a private key that cannot be read. Give an Ed25519, ECDSA or RSA key with its line "
        "breaks, and its private_key_passphrase if it has one.",
    )
