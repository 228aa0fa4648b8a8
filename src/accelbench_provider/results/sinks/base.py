"""Defines the interface of a sink's writer, and the connection and payload that it is given."""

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
        # Seconds to wait before a retry. None if a retry cannot help.
        self.wait = wait


class EmulatedRunRefused(AccelbenchError):
    """The run is emulated, and the sink is real."""


@dataclass(frozen=True)
class SinkConnection:
    """The fields of an Airflow connection that a sink needs."""

    kind: str = ""
    host: str = field(default="", repr=False)
    port: int | None = None
    schema: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def url(self) -> str:
        """The URL, built as Airflow's HTTP hook builds it, but with HTTPS as the default.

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
        """Refuse plain HTTP to another machine, unless the connection asks for it explicitly.

        Airflow reads a bare host of the type HTTP as plain HTTP, which would expose the key.
        """
        is_explicit = "://" in self.host or self.schema.lower() == "http"
        if self.url.startswith("http://") and not (is_explicit or is_loopback(self.url)):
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
    """A batch with its records, ready to send."""

    run: StoredRun
    key: str
    entries: Sequence[StoredRecord]
    # Whether the sink may already have received this batch.
    is_repeat: bool


class SinkWriter(Protocol):
    """Sends batches to one sink.

    The constructor makes no network call. It raises `EmulatedRunRefused` if the run is emulated and
    the sink is real.
    """

    @property
    def destination(self) -> str:
        """Identifies where the records go. Stored batches are named by it, so never respell it."""

    def pack(self, entries: Sequence[StoredRecord]) -> Iterable[Sequence[StoredRecord]]:
        """Split records into batches."""

    def send(self, payload: Payload) -> str | None:
        """Send a batch and return a link to it. Sending it again must add nothing to the sink."""
