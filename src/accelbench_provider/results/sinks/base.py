"""What every kind of sink does, and what it is given."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from accelbench_provider.auth.base import Credentials
from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.protocol.secret_references import is_loopback

if TYPE_CHECKING:
    from accelbench_provider.results.sinks.batches import StoredRecord, StoredRun


class SinkError(AccelbenchError):
    """A sink refused, or could not be reached."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        # Seconds after which to try again, if that can help.
        self.wait = wait


class EmulatedRunRefused(AccelbenchError):
    """The run is emulated, and the sink is real."""


@dataclass(frozen=True)
class SinkConnection:
    """An Airflow connection."""

    kind: str = ""
    host: str = field(default="", repr=False)
    port: int | None = None
    schema: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def url(self) -> str:
        """As Airflow's HTTP connections spell one, but HTTPS where nothing says otherwise.

        A connection that was given as a URI has its scheme as its type, and its path as its schema.
        """
        is_scheme = self.schema.lower() in ("http", "https")
        scheme = self.schema.lower() if is_scheme else "http" if self.kind == "http" else "https"
        if "://" in self.host:
            scheme, _, rest = self.host.strip().partition("://")
        else:
            rest = self.host.strip()
        host, slash, path = rest.partition("/")
        if "::" in host and "[" not in host:
            host = f"[{host}]"
        if self.port and ":" not in host.rpartition("]")[2]:
            host += f":{self.port}"
        url = f"{scheme.lower()}://{host}{slash}{path}"
        return url if is_scheme or not self.schema else f"{url.rstrip('/')}/{self.schema}"

    def check_encrypted(self, connection: str) -> None:
        """Refuse plain HTTP to another machine, unless the connection spells it out.

        Airflow takes a bare host of the type HTTP to mean that, and a key would travel readable.
        """
        is_spelt = "://" in self.host or self.schema.lower() == "http"
        if self.url.startswith("http://") and not (is_spelt or is_loopback(self.url)):
            raise SpecError(
                f"the connection {connection!r} would be reached without encryption. Begin its "
                "host with https://, or with http:// if that is meant."
            )


class Keyring(Credentials, Protocol):
    def login(self, connection: str) -> SinkConnection | None: ...


def no_connection(connection: str, kind: str) -> SpecError:
    return SpecError(
        f"there is no Airflow connection {connection!r}. Add one of the type {kind}. The command "
        f"line reads it from AIRFLOW_CONN_{connection.upper()}."
    )


@dataclass(frozen=True)
class Payload:
    """A batch, ready to go."""

    run: StoredRun
    key: str
    entries: Sequence[StoredRecord]
    # Whether it may have arrived before.
    is_repeat: bool


class SinkWriter(Protocol):
    """Making one contacts nobody. It raises `EmulatedRunRefused` to keep an emulated run in."""

    @property
    def destination(self) -> str:
        """What has arrived at one is not sent there again. Its spelling must never change."""

    def pack(self, entries: Sequence[StoredRecord]) -> Iterable[Sequence[StoredRecord]]:
        """Split records into batches."""

    def send(self, parcel: Payload) -> str | None:
        """Return once it has arrived, with a link to it. Repeating this must add nothing."""
