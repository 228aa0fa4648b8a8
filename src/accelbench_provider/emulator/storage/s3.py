"""Serves the same buckets through the part of S3's protocol that the S3 store uses."""

from __future__ import annotations

import base64
import functools
import zlib
from urllib.parse import quote
from xml.sax.saxutils import escape

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.core.errors import ApiError, Code, not_emulated, require
from accelbench_provider.emulator.storage.state import USER, ObjectQuery, Storage, StorageCaller
from accelbench_provider.emulator.web.routes import Request, Response, Service

# What a machine needs to reach it, besides AWS_ENDPOINT_URL_S3.
VARIABLES = {
    "AWS_ACCESS_KEY_ID": "emulated",
    # Not an ordinary word, because the runner masks this value wherever it is printed.
    "AWS_SECRET_ACCESS_KEY": "emulated/secret+access/key",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
}

_ERRORS = {
    Code.PERMISSION_DENIED: (403, "AccessDenied", "Access Denied"),
    Code.RESOURCE_EXHAUSTED: (503, "SlowDown", "Please reduce your request rate."),
    Code.UNAVAILABLE: (503, "ServiceUnavailable", "Service is unable to handle request."),
    Code.FAILED_PRECONDITION: (412, "PreconditionFailed", ""),
    Code.INVALID_ARGUMENT: (400, "InvalidArgument", ""),
    Code.UNIMPLEMENTED: (501, "NotImplemented", ""),
}


def service(storage: Storage, caller: StorageCaller = USER) -> Service:
    routes = [
        ("PUT", "/([^/]+)/(.+)", functools.partial(_put, storage, caller)),
        ("GET", "/([^/]+)/(.+)", functools.partial(_get, storage, caller)),
        ("DELETE", "/([^/]+)/(.+)", functools.partial(_delete, storage, caller)),
        ("GET", "/([^/]+)/?", functools.partial(_list, storage, caller)),
    ]
    return Service(routes, error=_error)


def _put(
    storage: Storage, caller: StorageCaller, request: Request, bucket: str, key: str
) -> Response:
    headers = request.headers
    if request.parameters or "aws-chunked" in headers.get("content-encoding", ""):
        raise not_emulated("uploads in parts")
    if (condition := headers.get("if-none-match")) not in (None, "*"):
        raise not_emulated("If-None-Match with any value but *")
    crc = base64.b64encode(zlib.crc32(request.body).to_bytes(4, "big")).decode()
    require(headers.get("x-amz-checksum-crc32", crc) == crc, "The CRC32 did not match.")
    given = {"name": key, "contentType": headers.get("content-type")}
    given["cacheControl"] = headers.get("cache-control")
    stored = storage.create_object(bucket, given, request.body, 0 if condition else None, caller)
    return Response(200, b"", {"ETag": _etag(stored.resource)})


def _get(
    storage: Storage, caller: StorageCaller, request: Request, bucket: str, key: str
) -> Response:
    if request.parameters or "range" in request.headers:
        raise not_emulated("reading a part or a version")
    stored = storage.get_object(bucket, key, caller=caller)
    headers = {"ETag": _etag(stored.resource), "Content-Type": stored.resource["contentType"]}
    return Response(200, stored.data, headers)


def _delete(
    storage: Storage, caller: StorageCaller, request: Request, bucket: str, key: str
) -> Response:
    if request.parameters or "if-match" in request.headers:
        raise not_emulated("deleting a version, or on a condition")
    try:
        storage.delete_object(bucket, key, caller=caller)
    except ApiError as error:
        # Unlike Cloud Storage, S3 answers 204 whether or not the object existed.
        if not _is_missing_object(error):
            raise
    return Response(204)


def _list(storage: Storage, caller: StorageCaller, request: Request, bucket: str) -> Response:
    if (request.query("list-type"), request.query("encoding-type")) != ("2", "url"):
        raise not_emulated("any listing but ListObjectsV2 with encoded names")
    after = request.query("start-after")
    listing = ObjectQuery(
        request.query("prefix"),
        request.query("delimiter"),
        start=after and f"{after}\0",
        token=request.query("continuation-token"),
        size=request.number("max-keys") or 0,
    )
    found = storage.list_objects(bucket, listing, caller)
    token = found.get("nextPageToken")
    parts = [_tag("EncodingType", "url"), _tag("IsTruncated", str(bool(token)).lower())]
    parts += [_tag("NextContinuationToken", token)] if token else []
    for item in found.get("items", ()):
        fields = {
            "Key": quote(item["name"]),
            # S3 keeps whole seconds.
            "LastModified": f"{item['updated'][:19]}.000Z",
            "ETag": _etag(item),
            "Size": item["size"],
        }
        parts.append(_tag("Contents", "".join(_tag(*field) for field in fields.items())))
    parts += (_tag("CommonPrefixes", _tag("Prefix", quote(p))) for p in found.get("prefixes", ()))
    return _xml(200, _tag("ListBucketResult", "".join(parts)))


def _error(error: ApiError) -> Response:
    status, code, message = _ERRORS.get(error.code, (500, "InternalError", ""))
    if error.code == Code.NOT_FOUND:
        status, code = 404, "NoSuchKey" if _is_missing_object(error) else "NoSuchBucket"
    said = _tag("Message", escape(message or error.message))
    return _xml(status, _tag("Error", _tag("Code", code) + said))


def _is_missing_object(error: ApiError) -> bool:
    return error.code == Code.NOT_FOUND and error.message.startswith("No such object")


def _etag(resource: Json) -> str:
    return f'"{base64.b64decode(resource["md5Hash"]).hex()}"'


def _tag(name: str, inside: str) -> str:
    return f"<{name}>{inside}</{name}>"


def _xml(status: int, document: str) -> Response:
    return Response(status, document.encode(), {"Content-Type": "application/xml"})
