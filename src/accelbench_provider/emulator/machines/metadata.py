"""One TPU worker's metadata server."""

from __future__ import annotations

import json

from accelbench_provider.emulator.core.errors import ApiError, Code, look_up
from accelbench_provider.emulator.core.executor import VmConfig
from accelbench_provider.emulator.web.routes import Request, Response, Route, Service

_ROOT = "/computeMetadata/v1"


def service(worker: VmConfig) -> Service:
    account = "instance/service-accounts/default"
    values = {
        "project/project-id": worker.project,
        "instance/zone": f"projects/1/zones/{worker.zone}",
        f"{account}/email": worker.service_account,
    } | {f"instance/attributes/{key}": value for key, value in worker.attributes.items()}

    def read(request: Request, path: str) -> Response:
        _check_flavor(request)
        if path == f"{account}/token":
            return _answer(json.dumps(worker.api.grant()), kind="application/json")
        return _answer(look_up(values, path, f"The requested URL {request.path} was not found."))

    def write(request: Request, namespace: str, key: str) -> Response:
        _check_flavor(request)
        try:
            worker.api.set_attribute(namespace, key, request.body.decode(errors="replace"))
        except ApiError as error:
            return _answer(error.message, 403)
        return _answer("")

    routes: list[Route] = [
        ("GET", f"{_ROOT}/(.*)", read),
        ("PUT", f"{_ROOT}/instance/guest-attributes/([^/]+)/([^/]+)", write),
    ]
    return Service(routes, error=lambda error: _answer(error.message, error.status))


def _check_flavor(request: Request) -> None:
    if request.headers.get("metadata-flavor") != "Google":
        raise ApiError(Code.PERMISSION_DENIED, "Missing Metadata-Flavor:Google header.")


def _answer(text: str, status: int = 200, kind: str = "application/text") -> Response:
    return Response(status, text.encode(), {"Content-Type": kind, "Metadata-Flavor": "Google"})
