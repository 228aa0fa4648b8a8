"""Storage's JSON API: its three kinds of upload, downloads and listings."""

from __future__ import annotations

import re
import uuid
from dataclasses import dataclass

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.core.errors import ApiError, Code, look_up, not_emulated, require
from accelbench_provider.emulator.state import CloudState
from accelbench_provider.emulator.storage.bucket import StoredObject
from accelbench_provider.emulator.storage.state import USER, ObjectQuery, Storage, StorageCaller
from accelbench_provider.emulator.web.routes import (
    Request,
    Response,
    Route,
    Service,
    json_object,
    json_response,
    legacy_error,
)

_BUCKET = "/storage/v1/b/([^/]+)"
_REASONS = {
    400: "invalid",
    401: "authError",
    403: "forbidden",
    404: "notFound",
    412: "conditionNotMet",
    416: "requestedRangeNotSatisfiable",
    429: "rateLimitExceeded",
}
_NOT_EMULATED = {
    "ifGenerationNotMatch",
    "ifMetagenerationMatch",
    "ifMetagenerationNotMatch",
    "includeTrailingDelimiter",
    "matchGlob",
}


def service(cloud: CloudState, caller: StorageCaller = USER) -> Service:
    api = _StorageApi(cloud.storage, caller)
    routes: list[Route] = [
        ("GET", _BUCKET, api.get_bucket),
        ("GET", f"{_BUCKET}/iam/testPermissions", api.test_permissions),
        ("GET", f"{_BUCKET}/o", api.list_objects),
        ("GET", f"(?:/download)?{_BUCKET}/o/([^/]+)", api.get_object),
        ("DELETE", f"{_BUCKET}/o/([^/]+)", api.delete_object),
        ("POST", f"/upload{_BUCKET}/o", api.upload),
        ("PUT", f"/upload{_BUCKET}/o", api.resume),
    ]
    return Service(routes, cloud.tokens, allows_anonymous=True, error=_error)


@dataclass
class _ResumableUpload:
    metadata: Json
    if_generation: int | None
    data: bytes = b""
    finished: Json | None = None


class _StorageApi:
    def __init__(self, storage: Storage, caller: StorageCaller) -> None:
        self._storage = storage
        self._caller = caller
        self._sessions: dict[str, _ResumableUpload] = {}

    def get_bucket(self, request: Request, bucket: str) -> Json:
        return self._storage.get_bucket(bucket, self._caller)

    def test_permissions(self, request: Request, bucket: str) -> Json:
        asked = [value for key, value in request.parameters if key == "permissions"]
        answer: Json = {"kind": "storage#testIamPermissionsResponse"}
        if granted := self._storage.test_permissions(bucket, asked, self._caller):
            answer["permissions"] = granted
        return answer

    def list_objects(self, request: Request, bucket: str) -> Json:
        _check_parameters(request)
        keys = ("prefix", "delimiter", "startOffset", "endOffset", "pageToken")
        prefix, delimiter, start, end, token = map(request.query, keys)
        listing = ObjectQuery(
            prefix, delimiter, start, end, token, request.number("maxResults") or 0
        )
        return self._storage.list_objects(bucket, listing, self._caller)

    def get_object(self, request: Request, bucket: str, name: str) -> Response:
        generation, if_generation = request.number("generation"), _generation_match(request)
        stored = self._storage.get_object(bucket, name, generation, if_generation, self._caller)
        if request.query("alt") == "media":
            return _download(stored, request.headers.get("range", ""))
        return json_response(stored.resource)

    def delete_object(self, request: Request, bucket: str, name: str) -> Response:
        generation, if_generation = request.number("generation"), _generation_match(request)
        self._storage.delete_object(bucket, name, generation, if_generation, self._caller)
        return Response(204)

    def upload(self, request: Request, bucket: str) -> Response:
        kind, data = request.query("uploadType"), request.body
        require(kind in ("media", "multipart", "resumable"), f"Invalid upload type {kind!r}.")
        if kind == "multipart":
            metadata, data = _parts(request)
        elif kind == "resumable":
            metadata = {
                "contentType": request.headers.get("x-upload-content-type"),
                **request.json(),
            }
        else:
            metadata = {"contentType": request.headers.get("content-type")}
        if name := request.query("name"):
            metadata["name"] = name
        if_generation = _generation_match(request)
        if kind != "resumable":
            return json_response(self._create(request, bucket, metadata, data, if_generation))
        session = uuid.uuid4().hex
        self._sessions[session] = _ResumableUpload(metadata, if_generation)
        url = f"http://{request.headers.get('host')}{request.path}"
        return Response(headers={"Location": f"{url}?uploadType=resumable&upload_id={session}"})

    def resume(self, request: Request, bucket: str) -> Response:
        session = look_up(self._sessions, request.query("upload_id"), "No such upload.")
        if session.finished:
            return json_response(session.finished)
        header = request.headers.get("content-range", f"bytes 0-0/{len(request.body)}")
        span = re.fullmatch(r"bytes (?:(\d+)--?\d+|\*)/(\d+|\*)", header)
        if not span or int(span[1] or 0) > len(session.data):
            raise ApiError(Code.INVALID_ARGUMENT, f"Invalid Content-Range: {header}")
        if span[1]:
            session.data = session.data[: int(span[1])] + request.body
        if span[2] != str(len(session.data)):
            received = {"Range": f"bytes=0-{len(session.data) - 1}"} if session.data else {}
            return Response(308, headers=received)
        session.finished = self._create(
            request, bucket, session.metadata, session.data, session.if_generation
        )
        session.data = b""
        return json_response(session.finished)

    def _create(
        self, request: Request, bucket: str, metadata: Json, data: bytes, if_generation: int | None
    ) -> Json:
        for kind, value in re.findall(
            r"(crc32c|md5)=([^,]+)", request.headers.get("x-goog-hash", "")
        ):
            metadata["md5Hash" if kind == "md5" else kind] = value
        return self._storage.create_object(
            bucket, metadata, data, if_generation, self._caller
        ).resource


def _check_parameters(request: Request) -> None:
    for key, _ in request.parameters:
        if key in _NOT_EMULATED:
            raise not_emulated(key)


def _generation_match(request: Request) -> int | None:
    _check_parameters(request)
    return request.number("ifGenerationMatch")


def _parts(request: Request) -> tuple[Json, bytes]:
    """Split a multipart upload into metadata and data. A mail parser would alter line ends."""
    boundary = re.search(r'boundary="?([^";]+)', request.headers.get("content-type", ""))
    parts = (b"\r\n" + request.body).split(f"\r\n--{boundary[1]}".encode()) if boundary else []
    require(len(parts) == 4, "Invalid multipart request: expected 2 mime parts.")
    head, _, data = parts[2].partition(b"\r\n\r\n")
    kind = re.search(r"(?i)content-type: *([^\r]+)", head.decode("latin-1"))
    metadata = json_object(parts[1].partition(b"\r\n\r\n")[2])
    return {"contentType": kind and kind[1], **metadata}, data


def _download(stored: StoredObject, wanted: str) -> Response:
    resource, size = stored.resource, len(stored.data)
    headers = {
        "Content-Type": resource["contentType"],
        "ETag": resource["etag"],
        "X-Goog-Generation": resource["generation"],
        "X-Goog-Metageneration": "1",
        "X-Goog-Hash": f"crc32c={resource['crc32c']},md5={resource['md5Hash']}",
        "X-Goog-Stored-Content-Length": str(size),
        "X-Goog-Stored-Content-Encoding": resource.get("contentEncoding", "identity"),
    }
    if "contentEncoding" in resource:
        headers["Content-Encoding"] = resource["contentEncoding"]
    span = re.fullmatch(r"bytes=(?:(\d+)-(\d*)|-(\d+))", wanted)
    if not span:
        return Response(200, stored.data, headers)
    first = max(size - int(span[3]), 0) if span[3] else int(span[1])
    last = min(int(span[2] or size), size - 1)
    if first > last:
        raise ApiError(Code.OUT_OF_RANGE, "The requested range cannot be satisfied.", status=416)
    headers["Content-Range"] = f"bytes {first}-{last}/{size}"
    return Response(206, stored.data[first : last + 1], headers)


def _error(error: ApiError) -> Response:
    return legacy_error(error.status, error.message, _REASONS.get(error.status, "backendError"))
