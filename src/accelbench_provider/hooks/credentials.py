"""Credentials from Airflow's connections. Google's libraries load only when one is asked for."""

from __future__ import annotations

import functools
import json
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.settings import DEFAULT_CONNECTION
from accelbench_provider.wire.stores import Store, open_store

if TYPE_CHECKING:
    from accelbench_provider.provisioners.google.access import Access

_OPENING = threading.Lock()


class AirflowCredentials:
    def __init__(self) -> None:
        self._google: dict[tuple[str, tuple[str, ...]], Access] = {}

    @property
    def emulated(self) -> bool:
        """Whether the connections used so far lead to the emulator."""
        return any(access.emulated for access in self._google.values())

    def google(self, connection: str | None, impersonation_chain: Sequence[str] | None) -> Access:
        key = (connection or DEFAULT_CONNECTION, tuple(impersonation_chain or ()))
        if key not in self._google:
            access = _google_access(*key)
            if any(other.emulated != access.emulated for other in self._google.values()):
                raise SpecError(
                    f"the connection {key[0]} and the results' own lead one to the emulator and "
                    "one to Google Cloud. Emulate both or neither."
                )
            self._google[key] = access
        return self._google[key]

    def store_opener(
        self, connection: str | None, impersonation_chain: Sequence[str] | None
    ) -> Callable[[str], Store]:
        return functools.partial(
            open_store,
            storage_client=lambda: self.google(connection, impersonation_chain).storage_client(),
        )


def _google_access(connection: str, impersonation_chain: tuple[str, ...]) -> Access:
    try:
        extra = BaseHook.get_connection(connection).extra_dejson
    except AirflowNotFoundException:
        raise SpecError(
            f"there is no Airflow connection {connection!r}. Add one of the type Google Cloud, "
            "or name another with `connection`."
        ) from None
    with _OPENING:
        return _open(connection, impersonation_chain, json.dumps(extra), os.getpid())


@functools.lru_cache(maxsize=64)
def _open(connection: str, impersonation_chain: tuple[str, ...], extra: str, pid: int) -> Access:
    """Shared by a triggerer's targets, until the connection is edited or the process forks."""
    from google.auth.exceptions import GoogleAuthError

    from accelbench_provider.provisioners.google.access import EMULATOR_KEY, Access

    if EMULATOR_KEY in (fields := json.loads(extra)):
        return Access.to_emulator(fields[EMULATOR_KEY])

    from airflow.providers.google.common.hooks.base_google import GoogleBaseHook

    hook = GoogleBaseHook(connection, impersonation_chain=list(impersonation_chain) or None)
    try:
        return Access(hook.get_credentials())
    except GoogleAuthError as error:
        raise SpecError(f"the connection {connection!r} gives no credentials: {error}") from None


def password_of(connection: str) -> str | None:
    try:
        found = BaseHook.get_connection(connection)
    except AirflowNotFoundException:
        return None
    return f"{found.login}:{found.password}" if found.login and found.password else found.password
