"""Stops a DAG file from reaching a network, a database or credentials, and reports each try.

The guards cannot be removed, so they are installed in a process that imports one file and ends.
They catch mistakes, and are not a sandbox.
"""

from __future__ import annotations

import functools
import importlib.machinery
import os
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NoReturn

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.testing.integrity.problems import Check

Report = Callable[[Check, str], None]

_LOOKUPS = ("getaddrinfo", "gethostbyname", "gethostbyaddr", "getnameinfo")
_CREDENTIAL_FILES = re.compile(
    r"/(\.aws/|\.azure/|\.config/gcloud/|\.ssh/|\.kube/config|\.docker/config\.json|\.netrc$"
    r"|\.pgpass$|application_default_credentials\.json$|run/secrets/)"
)
# Another program's connections cannot be seen, so the usual clients are known by name.
_CLIENTS = re.compile(
    r"(?:^|[\s/;|&(`])(aws|az|bq|curl|gcloud|gsutil|kubectl|mysql|psql|ssh|wget)(?=\s|$)"
)

# Calls that raise no audit event, because they are made from C or find nothing to open.
# module: {attribute: (check, what it does)}
_CALLS: dict[str, dict[str, tuple[Check, str]]] = {
    # The first place that every version of Airflow looks.
    "airflow.secrets.environment_variables": {
        "EnvironmentVariablesBackend.get_variable": ("database", "reads an Airflow Variable"),
        "EnvironmentVariablesBackend.get_conn_value": ("database", "reads an Airflow Connection"),
    },
    "google.auth": {"default": ("credentials", "looks for Google credentials")},
    "google.auth._service_account_info": {
        "from_filename": ("credentials", "reads a service account's key")
    },
    "botocore.credentials": {
        "CredentialResolver.load_credentials": ("credentials", "looks for AWS credentials")
    },
    "kubernetes.config": dict.fromkeys(
        ("load_kube_config", "load_incluster_config"),
        ("credentials", "looks for Kubernetes credentials"),
    ),
    "grpc": dict.fromkeys(
        ("secure_channel", "insecure_channel"), ("network", "opens a gRPC channel")
    ),
    **{
        driver: {"connect": ("database", f"connects to a database with {driver}")}
        for driver in ("MySQLdb", "psycopg", "psycopg2")
    },
}


class ForbiddenCall(AccelbenchError):
    """Raised in the DAG file in place of a call that a guard blocks."""


class ImportGuards:
    """Blocks calls with an audit hook and with patches, and passes each to `report`."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def install(self) -> None:
        sys.addaudithook(self._audit)
        sys.meta_path.insert(0, self)
        for name in _CALLS.keys() & sys.modules.keys():
            self._patch(sys.modules[name])

    def _refuse(self, check: Check, action: str) -> NoReturn:
        self._report(check, action)
        raise ForbiddenCall(f"a DAG file that {action} is refused by the integrity check")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and arguments[1]:
            self._refuse("network", f"connects to {arguments[1]!r}")
        elif event.startswith("socket.") and event.removeprefix("socket.") in _LOOKUPS:
            self._refuse("network", f"looks up the host {arguments[0]!r}")
        elif event == "sqlite3.connect" and arguments[0] not in (":memory:", b":memory:"):
            self._refuse("database", f"opens the database {_text(arguments[0])}")
        elif event == "open" and _CREDENTIAL_FILES.search(path := _text(arguments[0])):
            self._refuse("credentials", f"reads {path}")
        elif event in ("subprocess.Popen", "os.system"):
            command = arguments[0] if event == "os.system" else arguments[1]
            words = command if isinstance(command, list | tuple) else [command]
            if client := _CLIENTS.search(" ".join(map(_text, words))):
                self._refuse("network", f"runs {client[1]}")

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        """Act as an import hook, to patch each guarded library that the file imports later."""
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _CALLS else None
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                self._patch(module)

            loader.exec_module = execute_and_patch
        return spec

    def _patch(self, module: ModuleType) -> None:
        for path, (check, action) in _CALLS.get(module.__name__, {}).items():
            *owners, name = path.split(".")
            setattr(
                functools.reduce(getattr, owners, module), name, self._replacement(check, action)
            )

    def _replacement(self, check: Check, action: str) -> Callable[..., NoReturn]:
        return lambda *arguments, **keywords: self._refuse(check, action)


def _text(path: Any) -> str:
    return os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
