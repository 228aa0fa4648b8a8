"""Settings that a fleet may give, and that otherwise come from `[accelbench]`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.codec import digest
from accelbench_provider.spec.base import Spec, inside
from accelbench_provider.spec.values import (
    Account,
    Cluster,
    CostLimit,
    Count,
    Hold,
    Location,
    Project,
    Repository,
    Words,
)
from accelbench_provider.stores import absolute_location

DEFAULT_CONNECTION = "google_cloud_default"
DEFAULT_AWS_CONNECTION = "aws_default"


class Settings(Spec):
    results: Location | None = None
    project: Project | None = None
    image_repository: Repository | None = None
    cluster: Cluster | None = None
    machine_account: Account | None = None
    connection: str | None = None
    impersonation_chain: Words | None = None
    aws_connection: str | None = None
    default_models: Words | None = None
    installation: str | None = None
    deferrable: bool | None = None
    max_cost: CostLimit | None = None
    max_machines: Count | None = None
    hold: Hold | None = None

    @classmethod
    def from_configuration(cls, lookup: Callable[[str], str | None]) -> Settings:
        try:
            settings = cls.parse({key: lookup(key) or None for key in cls.model_fields})
            return settings.anchored(None)
        except SpecError as error:
            raise SpecError(f"[accelbench] in Airflow's configuration: {error}") from None

    def over(self, fallback: Settings) -> Settings:
        """These settings, with the gaps filled from `fallback`."""
        own = {key: getattr(self, key) for key in Settings.model_fields}
        return fallback.changed(**{key: value for key, value in own.items() if value is not None})

    def anchored(self, folder: Path | None) -> Settings:
        if self.results is None:
            return self
        with inside("results"):
            return self.changed(results=absolute_location(self.results, folder))

    def require(self, key: str) -> str:
        value: str | None = getattr(self, key)
        if not value:
            raise SpecError(
                f"{key} is not set. Give `{key}` in the fleet, or set it under [accelbench] in "
                f"Airflow's configuration (AIRFLOW__ACCELBENCH__{key.upper()})."
            )
        return value

    @property
    def installation_id(self) -> str:
        return self.installation or digest(self.require("results"), 10)
