"""Opening Airflow's connections as the classes of `auth/`.

A cloud's libraries are imported only when one of its connections is opened.
"""

from __future__ import annotations

import functools
import json
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook

from accelbench_provider.auth.base import EMULATOR_KEY, A, Access, Connection
from accelbench_provider.errors import SpecError
from accelbench_provider.spec.settings import DEFAULT_AWS_CONNECTION

if TYPE_CHECKING:
    from accelbench_provider.results.sinks.base import SinkConnection

_OPENING = threading.Lock()


class AirflowCredentials:
    """Opens each connection once, and refuses to mix emulated connections with real ones."""

    def __init__(self) -> None:
        self._opened: dict[tuple[str, type[Access], tuple[str, ...]], Access] = {}

    @property
    def emulated(self) -> bool:
        """Whether the connections opened so far lead to the emulator."""
        return any(access.emulated for access in self._opened.values())

    def open(
        self, kind: type[A], connection: str | None, impersonation_chain: Sequence[str] | None = ()
    ) -> A:
        name, chain = connection or kind.default_id, tuple(impersonation_chain or ())
        if (name, kind, chain) not in self._opened:
            access = _open(kind, name, chain)
            for (other_name, _, _), other in self._opened.items():
                if other.emulated != access.emulated:
                    raise SpecError(
                        f"of the connections {name} and {other_name}, one leads to the emulator "
                        "and one does not. Emulate both or neither."
                    )
            self._opened[name, kind, chain] = access
        return cast(A, self._opened[name, kind, chain])

    def login(self, connection: str) -> SinkConnection | None:
        """Return the fields of a sink's connection, or None if there is no such connection."""
        from accelbench_provider.results.sinks.base import SinkConnection

        if (found := _find(connection)) is None:
            return None
        return SinkConnection(
            kind=found.conn_type or "",
            host=found.host or "",
            port=found.port,
            schema=found.schema or "",
            password=found.password or "",
            extra=found.extra_dejson,
        )


def password_of(connection: str) -> str | None:
    """Return a connection's password, as `login:password` if it has a login. None if missing."""
    if (found := _find(connection)) is None:
        return None
    password: str | None = found.password
    return f"{found.login}:{password}" if found.login and password else password


def _find(connection: str) -> Any:
    try:
        return BaseHook.get_connection(connection)
    except AirflowNotFoundException:
        return None


def _open(kind: type[Access], name: str, chain: tuple[str, ...]) -> Access:
    found = _find(name)
    # Only AWS's default may be missing: it then means the worker's own role. AWS's hook would take
    # a mistyped name to mean the same, though that role may belong to another account.
    if found is None and not name == kind.default_id == DEFAULT_AWS_CONNECTION:
        raise SpecError(
            f"there is no Airflow connection {name!r}. Add one of the type {kind.type_name}, or "
            "name another."
        )
    if issubclass(kind, Connection):
        return kind(name, found.host, found.port, found.login, found.password, found.extra_dejson)
    fields = found and json.dumps([found.login, found.password, found.extra_dejson])
    with _OPENING:
        return _open_with_hook(kind.type_name, name, chain, fields, os.getpid())


@functools.lru_cache(maxsize=128)
def _open_with_hook(
    type_name: str, name: str, chain: tuple[str, ...], fields: str | None, pid: int
) -> Access:
    """Open a connection once for the whole process, so that a triggerer's targets share clients.

    `fields` and `pid` are in the cache's key, so an edit to the connection or a fork reopens it.
    """
    return _HOOKS[type_name](name, chain, json.loads(fields)[-1] if fields else None)


def _open_google(name: str, chain: tuple[str, ...], extra: dict[str, Any] | None) -> Access:
    from google.auth.exceptions import GoogleAuthError

    from accelbench_provider.auth.google import EMAIL_SCOPE, GoogleAccess

    if extra and EMULATOR_KEY in extra:
        return GoogleAccess.to_emulator(extra[EMULATOR_KEY] or {})

    from airflow.providers.google.common.hooks.base_google import GoogleBaseHook

    class Hook(GoogleBaseHook):
        @property
        def scopes(self) -> Sequence[str]:
            """Add the e-mail scope to the connection's own, for impersonated accounts too."""
            return list(dict.fromkeys([*super().scopes, EMAIL_SCOPE]))

    hook = Hook(name, impersonation_chain=list(chain) or None)
    try:
        return GoogleAccess(hook.get_credentials())
    except GoogleAuthError as error:
        raise SpecError(f"the connection {name!r} gives no credentials: {error}") from None


def _open_aws(name: str, chain: tuple[str, ...], extra: dict[str, Any] | None) -> Access:
    from accelbench_provider.auth.aws import AwsAccess
    from accelbench_provider.provisioners.extras import requiring_extra

    with requiring_extra("aws", "AWS"):
        if extra and EMULATOR_KEY in extra:
            return AwsAccess.to_emulator(extra[EMULATOR_KEY] or {})
        from airflow.providers.amazon.aws.hooks.base_aws import AwsBaseHook

    hook = AwsBaseHook(None if extra is None else name)
    # Read now, because clients are made later, where Airflow may not be reachable.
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

    return AwsAccess(make_client)


# The types of connection that one of Airflow's hooks opens. Each function takes the connection's
# id, the accounts to impersonate, and its extra, which is None if there is no such connection.
# A `Connection` is plain fields, and needs no entry.
_HOOKS: dict[str, Callable[[str, tuple[str, ...], dict[str, Any] | None], Access]] = {
    "Google Cloud": _open_google,
    "Amazon Web Services": _open_aws,
}
