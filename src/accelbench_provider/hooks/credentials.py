"""Credentials from Airflow's connections. A cloud's libraries load only when one is asked for."""

from __future__ import annotations

import functools
import json
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.settings import DEFAULT_AWS_CONNECTION, DEFAULT_CONNECTION

if TYPE_CHECKING:
    from accelbench_provider.provisioners.connections import AmazonAccess, Connection
    from accelbench_provider.provisioners.gcp.access import Access

T = TypeVar("T", "Access", "AmazonAccess", "Connection")

_OPENING = threading.Lock()


class AirflowCredentials:
    def __init__(self) -> None:
        self._opened: dict[tuple[str, ...], Access | AmazonAccess | Connection] = {}

    @property
    def emulated(self) -> bool:
        """Whether the connections used so far lead to the emulator."""
        return any(opened.emulated for opened in self._opened.values())

    def google(self, connection: str | None, impersonation_chain: Sequence[str] | None) -> Access:
        name, chain = connection or DEFAULT_CONNECTION, tuple(impersonation_chain or ())
        return self._once((name, "google", *chain), lambda: _google_access(name, chain))

    def amazon(self, connection: str | None) -> AmazonAccess:
        name = connection or DEFAULT_AWS_CONNECTION
        return self._once((name, "amazon"), lambda: _amazon_access(name))

    def connection(self, connection: str, kind: str) -> Connection:
        return self._once((connection, "fields"), lambda: _fields(connection, kind))

    def _once(self, key: tuple[str, ...], make: Callable[[], T]) -> T:
        if key not in self._opened:
            opened = make()
            for (name, *_), other in self._opened.items():
                if other.emulated != opened.emulated:
                    raise SpecError(
                        f"of the connections {key[0]} and {name}, one leads to the emulator and "
                        "one does not. Emulate both or neither."
                    )
            self._opened[key] = opened
        return cast(T, self._opened[key])


def _find(connection: str) -> Any:
    try:
        return BaseHook.get_connection(connection)
    except AirflowNotFoundException:
        return None


def _missing(connection: str, kind: str) -> SpecError:
    return SpecError(
        f"there is no Airflow connection {connection!r}. Add one of the type {kind}, or name "
        "another."
    )


def _fields(connection: str, kind: str) -> Connection:
    from accelbench_provider.provisioners.connections import Connection

    if (found := _find(connection)) is None:
        raise _missing(connection, kind)
    login = (found.login, found.password)
    return Connection(connection, found.host, found.port, *login, found.extra_dejson)


def _google_access(connection: str, impersonation_chain: tuple[str, ...]) -> Access:
    if (found := _find(connection)) is None:
        raise _missing(connection, "Google Cloud")
    extra = json.dumps(found.extra_dejson)
    with _OPENING:
        return _open_google(connection, impersonation_chain, extra, os.getpid())


@functools.lru_cache(maxsize=64)
def _open_google(
    connection: str, impersonation_chain: tuple[str, ...], extra: str, pid: int
) -> Access:
    """Shared by a triggerer's targets, until the connection is edited or the process forks."""
    from google.auth.exceptions import GoogleAuthError

    from accelbench_provider.provisioners.connections import EMULATOR_KEY
    from accelbench_provider.provisioners.gcp.access import EMAIL_SCOPE, Access

    if EMULATOR_KEY in (fields := json.loads(extra)):
        return Access.to_emulator(fields[EMULATOR_KEY])

    from airflow.providers.google.common.hooks.base_google import GoogleBaseHook

    class Hook(GoogleBaseHook):
        @property
        def scopes(self) -> Sequence[str]:
            """Add the e-mail scope to the connection's own, for impersonated accounts too."""
            return list(dict.fromkeys([*super().scopes, EMAIL_SCOPE]))

    hook = Hook(connection, impersonation_chain=list(impersonation_chain) or None)
    try:
        return Access(hook.get_credentials())
    except GoogleAuthError as error:
        raise SpecError(f"the connection {connection!r} gives no credentials: {error}") from None


def _amazon_access(connection: str) -> AmazonAccess:
    from accelbench_provider.provisioners.connections import needing_extras

    # The hook takes a mistyped name for the worker's own role, which may be another account's.
    if (found := _find(connection)) is None and connection != DEFAULT_AWS_CONNECTION:
        raise _missing(connection, "Amazon Web Services")
    fields = found and json.dumps([found.login, found.password, found.extra_dejson])
    with _OPENING, needing_extras("AWS"):
        return _open_amazon(connection, fields, os.getpid())


@functools.lru_cache(maxsize=64)
def _open_amazon(connection: str, fields: str | None, pid: int) -> AmazonAccess:
    from accelbench_provider.provisioners.connections import EMULATOR_KEY, AmazonAccess

    if fields and EMULATOR_KEY in (extra := json.loads(fields)[-1]):
        return AmazonAccess.to_emulator(extra[EMULATOR_KEY] or {})

    from airflow.providers.amazon.aws.hooks.base_aws import AwsBaseHook

    hook = AwsBaseHook(connection if fields else None)
    # Read now: a client is made later, where Airflow may not be there to ask.
    configured = hook.conn_config
    session = functools.cache(lambda: hook.get_session(region_name=hook.region_name))

    def make_client(service: str, region: str | None, config: Any) -> Any:
        return session().client(
            service,
            region_name=region,
            endpoint_url=configured.get_service_endpoint_url(service),
            verify=hook.verify,
            config=config.merge(hook.config),
        )

    return AmazonAccess(make_client)


def password_of(connection: str) -> str | None:
    if (found := _find(connection)) is None:
        return None
    password: str | None = found.password
    return f"{found.login}:{password}" if found.login and password else password
