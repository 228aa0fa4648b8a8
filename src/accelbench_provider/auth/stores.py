"""Opening a results location with the connections that the settings name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.auth.base import Credentials
from accelbench_provider.stores import Store, open_store


class StoreSettings(Protocol):
    """The settings that say how buckets are reached."""

    @property
    def connection(self) -> str | None: ...

    @property
    def impersonation_chain(self) -> Sequence[str] | None: ...

    @property
    def aws_connection(self) -> str | None: ...


def store_opener(credentials: Credentials, settings: StoreSettings) -> Callable[[str], Store]:
    """Return a function that opens any location. A connection is opened when it is first used."""

    def gcs_client() -> Any:
        from accelbench_provider.auth.google import GoogleAccess

        access = credentials.open(GoogleAccess, settings.connection, settings.impersonation_chain)
        return access.storage_client()

    def s3_client() -> Any:
        return credentials.open(AwsAccess, settings.aws_connection).client("s3")

    return lambda location: open_store(location, {"gs": gcs_client, "s3": s3_client})
