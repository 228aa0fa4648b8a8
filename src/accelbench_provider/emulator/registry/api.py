"""The registry's v2 protocol. An image's host is the first part of its repository."""

from __future__ import annotations

from dataclasses import replace

from accelbench_provider.emulator.core.errors import ApiError, Code
from accelbench_provider.emulator.registry.state import RegistryBlob
from accelbench_provider.emulator.state import CloudState
from accelbench_provider.emulator.web.routes import Request, Response, Route, Service, json_response

_CODES = {
    Code.UNAUTHENTICATED: "UNAUTHORIZED",
    Code.PERMISSION_DENIED: "DENIED",
    Code.RESOURCE_EXHAUSTED: "TOOMANYREQUESTS",
    Code.UNIMPLEMENTED: "UNSUPPORTED",
}


def service(cloud: CloudState) -> Service:
    def manifest(request: Request, repository: str, version: str) -> Response:
        content = cloud.registry.get_manifest(repository, version)
        accepted = request.headers.get("accept", "*/*")
        if content.media_type not in accepted and "*/*" not in accepted:
            raise ApiError(
                Code.NOT_FOUND,
                f'Manifest has media type "{content.media_type}" but client accepts [{accepted}]',
                reason="MANIFEST_UNKNOWN",
            )
        return _served(content)

    def blob(request: Request, repository: str, digest: str) -> Response:
        return _served(cloud.registry.get_blob(repository, digest))

    routes: list[Route] = []
    for verb in ("GET", "HEAD"):
        routes += [
            (verb, "/v2/?", lambda request: {}),
            (verb, "/v2/(.+)/manifests/([^/]+)", manifest),
            (verb, "/v2/(.+)/blobs/([^/]+)", blob),
        ]
    return Service(routes, cloud.tokens, allows_password=True, error=_error)


def _served(content: RegistryBlob) -> Response:
    headers = {"Content-Type": content.media_type, "Docker-Content-Digest": content.digest}
    return Response(200, content.data, headers)


def _error(error: ApiError) -> Response:
    code = _CODES.get(error.code) or error.reason or error.code.name
    answer = json_response({"errors": [{"code": code, "message": error.message}]}, error.status)
    if error.code is not Code.UNAUTHENTICATED:
        return answer
    return replace(answer, headers={**answer.headers, "WWW-Authenticate": 'Basic realm="registry"'})
