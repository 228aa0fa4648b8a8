"""The registry of Google endpoints. A new one is a `service` function and a line here."""

from __future__ import annotations

from collections.abc import Callable

from accelbench_provider.emulator import (
    cloudbuild,
    compute,
    resourcemanager,
    secretmanager,
    serviceusage,
)
from accelbench_provider.emulator.bigquery import api as bigquery
from accelbench_provider.emulator.core.context import Json, LoggedCall
from accelbench_provider.emulator.core.tokens import scopes_asked
from accelbench_provider.emulator.gke import api as gke
from accelbench_provider.emulator.registry import api as registry
from accelbench_provider.emulator.state import CloudState
from accelbench_provider.emulator.storage import api as storage
from accelbench_provider.emulator.tpu import api as tpu
from accelbench_provider.emulator.web.routes import Request, Service


def _token(cloud: CloudState) -> Service:
    def issue(request: Request) -> Json:
        cloud.calls.append(LoggedCall(cloud.context.clock(), "token", "issue_token", ""))
        return cloud.tokens.grant(scopes=scopes_asked(request.body))

    return Service([("POST", "/.*", issue)])


def _iam(cloud: CloudState) -> Service:
    return resourcemanager.service(cloud.context, cloud.iam)


SERVICES: dict[str, Callable[[CloudState], Service]] = {
    "tpu": tpu.service,
    "container": gke.service,
    "storage": storage.service,
    "registry": registry.service,
    "bigquery": bigquery.service,
    "cloudbuild": cloudbuild.service,
    "compute": lambda cloud: compute.service(cloud.context, cloud.compute, cloud.gke),
    "serviceusage": lambda cloud: serviceusage.service(cloud.context, cloud.service_usage),
    "resourcemanager": _iam,
    "secretmanager": secretmanager.service,
    "iam": _iam,
    "oauth2": _iam,
    "token": _token,
}
