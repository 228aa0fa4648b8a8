"""The Airflow connections and variables that point a fleet at an emulated cloud only."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.emulator import Cloud
from accelbench_provider.emulator.storage import s3
from accelbench_provider.provisioners.extras import requiring_extra
from accelbench_provider.spec.settings import DEFAULT_AWS_CONNECTION, DEFAULT_CONNECTION, Settings
from accelbench_provider.spec.targets import Target
from accelbench_provider.stores import scheme_of
from accelbench_provider.target_kinds import kind_of


def connect(
    cloud: Cloud, targets: Iterable[Target], settings: Settings
) -> dict[str, dict[str, Any]]:
    """Return every Airflow connection by its id. Targets with an emulator backend are staged."""
    google, amazon = {"conn_type": "google_cloud_platform"}, {"conn_type": "aws"}
    connections: dict[str, dict[str, Any]] = {
        DEFAULT_CONNECTION: google,
        settings.connection or DEFAULT_CONNECTION: google,
        DEFAULT_AWS_CONNECTION: amazon,
        settings.aws_connection or DEFAULT_AWS_CONNECTION: amazon,
    }
    for target in targets:
        if (kind := kind_of(target)).emulator:
            with requiring_extra(kind.extra, f"emulating {target.label}"):
                backend = cloud.backend(kind.cloud)
            connections |= backend.stage(target)
        else:
            connections |= dict.fromkeys(target.connections, google)
    return {id: _with_endpoints(connection, cloud) for id, connection in connections.items()}


def local_variables(cloud: Cloud, results: str) -> dict[str, str]:
    """Return the variables that point a local runner, which has no connection, at storage."""
    endpoints = cloud.connection_extra()[EMULATOR_KEY]
    variables = {"STORAGE_EMULATOR_HOST": endpoints["storage"], "NO_GCE_CHECK": "true"}
    if scheme_of(results) == "s3":
        variables |= {"AWS_ENDPOINT_URL_S3": endpoints["s3"], **s3.VARIABLES}
    return variables


def _with_endpoints(connection: dict[str, Any], cloud: Cloud) -> dict[str, Any]:
    extra = connection.get("extra", {})
    endpoints = cloud.connection_extra()[EMULATOR_KEY] | extra.get(EMULATOR_KEY, {})
    return connection | {"extra": extra | {EMULATOR_KEY: endpoints}}
