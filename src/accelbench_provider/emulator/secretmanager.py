"""Secret Manager: creating a secret, adding a version and reading one."""

from __future__ import annotations

import base64

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.core.errors import ApiError, Code, look_up, require
from accelbench_provider.emulator.state import CloudState
from accelbench_provider.emulator.web.routes import Request, Service

MAX_BYTES = 64 * 1024

_SECRET = "(projects/[^/]+/secrets/[^/:]+)"


def service(cloud: CloudState) -> Service:
    """Serve Secret Manager. A call needs no token, because an emulated machine sends none."""
    secrets: dict[str, list[str]] = {}

    def versions_of(secret: str) -> list[str]:
        return look_up(secrets, secret, f"Secret [{secret}] not found or has no versions.")

    def create(request: Request, project: str) -> Json:
        name = f"{project}/secrets/{request.query('secretId')}"
        with cloud.context.call("secretmanager", "create", name, _denied("secrets.create")):
            require("replication" in request.json(), "Secret.replication must be specified.")
            if name in secrets:
                raise ApiError(Code.ALREADY_EXISTS, f"Secret [{name}] already exists.")
            secrets[name] = []
            return {"name": name}

    def add_version(request: Request, secret: str) -> Json:
        with cloud.context.call("secretmanager", "add_version", secret, _denied("versions.add")):
            data = request.json().get("payload", {}).get("data", "")
            require(0 < len(base64.b64decode(data)) <= MAX_BYTES, "Invalid payload size.")
            versions_of(secret).append(data)
            return {"name": f"{secret}/versions/{len(secrets[secret])}"}

    def access(request: Request, secret: str, version: str) -> Json:
        with cloud.context.call("secretmanager", "access", secret, _denied("versions.access")):
            versions = versions_of(secret)
            number = len(versions) if version == "latest" else int(version)
            name = f"{secret}/versions/{number}"
            if not 1 <= number <= len(versions):
                raise ApiError(Code.NOT_FOUND, f"Secret Version [{name}] not found.")
            return {"name": name, "payload": {"data": versions[number - 1]}}

    return Service(
        [
            ("POST", "/v1/(projects/[^/]+)/secrets", create),
            ("POST", f"/v1/{_SECRET}:addVersion", add_version),
            ("GET", rf"/v1/{_SECRET}/versions/(latest|\d+):access", access),
        ],
        cloud.tokens,
        allows_anonymous=True,
    )


def _denied(permission: str) -> str:
    return f"Permission 'secretmanager.{permission}' denied for the resource (or it may not exist)."
