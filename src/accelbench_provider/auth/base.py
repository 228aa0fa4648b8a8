"""What all kinds of connection share, and the interface that opens them."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeVar

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.secret_references import is_loopback

# The key of a connection's extra that holds the emulator's settings.
EMULATOR_KEY = "accelbench_emulator"
POLL_INTERVAL = 10.0


@dataclass(frozen=True, kw_only=True)
class Access:
    """An opened connection, which leads either to the real service or to the emulator."""

    # Airflow's name for this type of connection, as its form shows it.
    type_name: ClassVar[str]
    # The connection that is used when none is named.
    default_id: ClassVar[str] = ""

    # The emulator's endpoints, `poll_interval` and `retry_timeout`. None for the real service.
    emulator: Mapping[str, Any] | None = None

    @property
    def emulated(self) -> bool:
        return self.emulator is not None

    @property
    def poll_interval(self) -> float:
        if self.emulator is None:
            return POLL_INTERVAL
        return float(self.emulator.get("poll_interval", 1.0))

    @property
    def retry_timeout(self) -> float:
        """Seconds to allow for a change, such as a new grant, to take effect across the cloud."""
        return 300.0 if self.emulator is None else float(self.emulator.get("retry_timeout", 5.0))

    def endpoint(self, service: str) -> str:
        """Return the emulator's URL for a service. Raises `SpecError` unless it is on loopback."""
        url = str((self.emulator or {}).get(service, ""))
        if not is_loopback(url):
            raise SpecError(
                f"the emulator's connection has no loopback endpoint for {service}. "
                "An emulated run never falls back on the real service."
            )
        return url.rstrip("/")

    # Provisioners tell the time and sleep through these, so that a simulation can replace them.
    def clock(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


@dataclass(frozen=True)
class Connection(Access):
    """The plain fields of a connection. Subclass it for a provisioner that makes its own client."""

    id: str
    host: str | None = None
    port: int | None = None
    login: str | None = None
    password: str | None = field(default=None, repr=False)
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.emulator is None and EMULATOR_KEY in self.extra:
            object.__setattr__(self, "emulator", self.extra[EMULATOR_KEY] or {})
        if self.emulated and self.host and not is_loopback(f"//{self.host}"):
            raise SpecError(
                f"the connection {self.id!r} is the emulator's, and {self.host} is not this "
                f"machine. Remove {EMULATOR_KEY} from its extra."
            )


A = TypeVar("A", bound=Access)


class Credentials(Protocol):
    """Opens Airflow's connections for code that does not import Airflow."""

    def open(
        self, kind: type[A], connection: str | None, impersonation_chain: Sequence[str] | None = ()
    ) -> A:
        """Open the connection with this id as a `kind`. None means the kind's default connection.

        Raises `SpecError` if the connection is missing, or a library that it needs is.
        """
