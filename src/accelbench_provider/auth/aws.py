"""Clients for AWS, or for its emulator."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from accelbench_provider.auth.base import Access
from accelbench_provider.spec.settings import DEFAULT_AWS_CONNECTION


@dataclass(frozen=True)
class AwsAccess(Access):
    """Makes and shares boto3 clients. boto3 is an extra, so it is imported on first use."""

    type_name = "Amazon Web Services"
    default_id = DEFAULT_AWS_CONNECTION

    # Makes a boto3 client from a service, a region and a `botocore.config.Config`.
    make_client: Callable[[str, str | None, Any], Any]
    _clients: dict[tuple[str, str | None], Any] = field(default_factory=dict, compare=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, compare=False)

    @classmethod
    def to_emulator(cls, settings: Mapping[str, Any]) -> AwsAccess:
        import boto3
        from botocore.config import Config

        emulator, session = Access(emulator=settings), functools.cache(boto3.Session)

        def make_client(service: str, region: str | None, config: Any) -> Any:
            # Every option is explicit, so that no variable or profile can redirect the client.
            return session().client(
                service,
                region_name=region or "us-east-1",
                endpoint_url=emulator.endpoint(service),
                aws_access_key_id="emulated",
                aws_secret_access_key="emulated",
                config=config.merge(Config(proxies={})),
            )

        return cls(make_client, emulator=settings)

    def client(self, service: str, region: str | None = None) -> Any:
        """Return the client that all of a process's targets share. May raise botocore's errors."""
        from botocore.config import Config

        from accelbench_provider.stores.s3 import CONFIG

        # A client may be shared between threads, but the session that makes it may not.
        with self._lock:
            if (service, region) not in self._clients:
                # A provisioner's calls must return quickly. The lifecycle does the retrying.
                few = Config(read_timeout=45, retries={"mode": "standard", "total_max_attempts": 2})
                config = CONFIG if service == "s3" else CONFIG.merge(few)
                self._clients[service, region] = self.make_client(service, region, config)
            return self._clients[service, region]
