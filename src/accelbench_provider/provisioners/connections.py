"""Airflow's connections as provisioners see them. Each leads to the real thing or the emulator."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.secret_references import is_loopback

# The key of a connection's extra that holds the emulator's endpoints.
EMULATOR_KEY = "accelbench_emulator"

# The extra that brings each package.
_EXTRAS = {
    "boto3": "aws",
    "botocore": "aws",
    "airflow.providers.amazon": "aws",
    "paramiko": "ssh",
}


@contextmanager
def needing_extras(user: str) -> Iterator[None]:
    """Turn the import of a package that is not installed into the way to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        for package, extra in _EXTRAS.items():
            if f"{error.name}.".startswith(f"{package}."):
                raise SpecError(
                    f"{user} needs {package}, which is not installed. "
                    f"Run `pip install 'accelbench[{extra}]'`."
                ) from None
        raise


@dataclass(frozen=True, kw_only=True)
class Route:
    """What every way of reaching machines has."""

    # The emulator's endpoints and its pace. None for the real thing.
    emulator: Mapping[str, Any] | None = None

    @property
    def emulated(self) -> bool:
        return self.emulator is not None

    @property
    def poll_interval(self) -> float:
        return 10.0 if self.emulator is None else float(self.emulator.get("poll_interval", 1.0))

    @property
    def patience(self) -> float:
        """How long a machine keeps retrying what fails as it boots."""
        return 300.0 if self.emulator is None else float(self.emulator.get("patience", 5.0))

    def endpoint(self, service: str) -> str:
        """The emulator's."""
        url = str((self.emulator or {}).get(service, ""))
        if not is_loopback(url):
            raise SpecError(
                f"the emulator's connection has no loopback endpoint for {service}. "
                "An emulated run never falls back on the real one."
            )
        return url.rstrip("/")

    def clock(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


@dataclass(frozen=True)
class Connection(Route):
    """A connection's own fields, for a kind of target that makes its own client."""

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


@dataclass(frozen=True)
class AmazonAccess(Route):
    # Makes a boto3 client from a service, a region and a `botocore.config.Config`.
    make_client: Callable[[str, str | None, Any], Any]
    _clients: dict[tuple[str, str | None], Any] = field(default_factory=dict, compare=False)
    _making: threading.Lock = field(default_factory=threading.Lock, compare=False)

    @classmethod
    def to_emulator(cls, settings: Mapping[str, Any]) -> AmazonAccess:
        import boto3
        from botocore.config import Config

        route, session = Route(emulator=settings), functools.cache(boto3.Session)

        def make_client(service: str, region: str | None, config: Any) -> Any:
            # All is named outright, so that no variable or profile can lead it elsewhere.
            return session().client(
                service,
                region_name=region or "us-east-1",
                endpoint_url=route.endpoint(service),
                aws_access_key_id="emulated",
                aws_secret_access_key="emulated",
                config=config.merge(Config(proxies={})),
            )

        return cls(make_client, emulator=settings)

    def client(self, service: str, region: str | None = None) -> Any:
        """One serves all of a triggerer's targets. Making it may raise botocore's errors."""
        from accelbench_provider.stores.s3 import CONFIG

        # A client may be shared between threads, but the session that makes it may not.
        with self._making:
            if (service, region) not in self._clients:
                config = CONFIG if service == "s3" else CONFIG.merge(_few_retries())
                self._clients[service, region] = self.make_client(service, region, config)
            return self._clients[service, region]


def _few_retries() -> Any:
    """A provisioner's verbs return quickly, and it is the lifecycle that tries again."""
    from botocore.config import Config

    return Config(read_timeout=45, retries={"mode": "standard", "total_max_attempts": 2})
