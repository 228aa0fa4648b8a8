"""Buckets, and the rules for reading and changing their objects."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from accelbench_provider.emulator.core.context import EmulatorContext, Json
from accelbench_provider.emulator.core.errors import ApiError, Code, look_up, require
from accelbench_provider.emulator.core.paging import page
from accelbench_provider.emulator.storage.bucket import Bucket, StoredObject, checksums

_PERMISSIONS = {
    "get_bucket": "storage.buckets.get",
    "create_object": "storage.objects.create",
    "get_object": "storage.objects.get",
    "list_objects": "storage.objects.list",
    "delete_object": "storage.objects.delete",
}
_STORED_FIELDS = (
    "contentType",
    "contentEncoding",
    "contentDisposition",
    "cacheControl",
    "metadata",
)


@dataclass(frozen=True)
class StorageCaller:
    """Who calls storage: a machine in `zone`, or the user if there is no zone."""

    zone: str = ""
    may_write: bool = True


USER = StorageCaller()


@dataclass(frozen=True)
class ObjectQuery:
    prefix: str = ""
    delimiter: str = ""
    start: str = ""
    end: str = ""
    token: str = ""
    size: int = 0


class Storage:
    """Every bucket. It has its own lock, so that file I/O holds up no other service."""

    def __init__(self, context: EmulatorContext) -> None:
        self._context = context
        self._buckets: dict[str, Bucket] = {}
        self._changes: dict[tuple[str, str], list[float]] = {}
        self._lock = threading.Lock()

    def add(self, name: str, folder: Path) -> None:
        self._buckets[name] = Bucket(name, folder)

    def get_bucket(self, bucket: str, caller: StorageCaller = USER) -> Json:
        with self._call("get_bucket", bucket, "", caller):
            return {
                "kind": "storage#bucket",
                "id": bucket,
                "name": bucket,
                "projectNumber": "1",
                "metageneration": "1",
                "location": "US",
                "locationType": "multi-region",
                "storageClass": "STANDARD",
            }

    def test_permissions(
        self, bucket: str, asked: Sequence[str], caller: StorageCaller = USER
    ) -> list[str]:
        faults = self._context.faults
        with self._context.gate("storage", "test_permissions", bucket, "Forbidden", caller.zone):
            self._bucket(bucket)
            if caller.zone and faults.bucket_denied.would_fire("storage", bucket, caller.zone):
                return []
            denied = {
                permission
                for method, permission in _PERMISSIONS.items()
                if faults.permission_denied.would_fire("storage", bucket, caller.zone, method)
            }
            return [permission for permission in asked if permission not in denied]

    def create_object(
        self, bucket: str, given: Json, data: bytes, match: int | None, caller: StorageCaller = USER
    ) -> StoredObject:
        name = given.get("name")
        with self._call("create_object", bucket, str(name), caller) as found:
            require(name and isinstance(name, str), "Required parameter: name")
            name = str(name)
            require(
                len(name.encode()) <= 1024 and not {"\r", "\n"} & set(name),
                "The specified object name is not valid.",
            )
            for key, actual in checksums(data).items():
                require(
                    given.get(key, actual) == actual,
                    f'Provided {key} "{given.get(key)}" doesn\'t match calculated "{actual}".',
                )
            if match is not None:
                _check_generation(found.read(name), match)
            self._count_change(bucket, name)
            kept = {key: given[key] for key in _STORED_FIELDS if given.get(key)}
            if stored := found.write(name, data, kept, only_new=match == 0):
                return stored
            raise _precondition_failed()

    def get_object(
        self,
        bucket: str,
        name: str,
        generation: int | None = None,
        match: int | None = None,
        caller: StorageCaller = USER,
    ) -> StoredObject:
        with self._call("get_object", bucket, name, caller) as found:
            return _existing(found, name, generation, match)

    def delete_object(
        self,
        bucket: str,
        name: str,
        generation: int | None = None,
        match: int | None = None,
        caller: StorageCaller = USER,
    ) -> None:
        with self._call("delete_object", bucket, name, caller) as found:
            _existing(found, name, generation, match)
            self._count_change(bucket, name)
            found.delete(name)

    def list_objects(self, bucket: str, listing: ObjectQuery, caller: StorageCaller = USER) -> Json:
        with self._call("list_objects", bucket, listing.prefix, caller) as found:
            entries = _entries(found, listing)
            max_size = self._context.limits.storage_page_size
            keys, token = page(entries, listing.token, listing.size, max_size)
            objects = (found.read(key) for key in keys if not entries[key])
            answer = {
                "kind": "storage#objects",
                "nextPageToken": token,
                "prefixes": [key for key in keys if entries[key]],
                "items": [stored.resource for stored in objects if stored],
            }
            # Google leaves out what is empty, and a script that expects `items` must cope.
            return {key: value for key, value in answer.items() if value}

    @contextmanager
    def _call(self, method: str, bucket: str, name: str, caller: StorageCaller) -> Iterator[Bucket]:
        permission, resource = _PERMISSIONS[method], f"{bucket}/{name}".rstrip("/")
        denial = (
            f"{'The service account' if caller.zone else 'The caller'} does not have {permission} "
            f"access to the Google Cloud Storage {'object' if name else 'bucket'}. "
            f"Permission '{permission}' denied on resource (or it may not exist)."
        )
        denied = self._context.faults.bucket_denied
        with self._context.gate("storage", method, resource, denial, caller.zone), self._lock:
            if caller.zone and denied.fire("storage", resource, caller.zone, method):
                raise ApiError(Code.PERMISSION_DENIED, denial)
            if not caller.may_write and method in ("create_object", "delete_object"):
                raise ApiError(Code.PERMISSION_DENIED, "Provided scope(s) are not authorized")
            yield self._bucket(bucket)

    def _bucket(self, name: str) -> Bucket:
        return look_up(self._buckets, name, "The specified bucket does not exist.")

    def _count_change(self, bucket: str, name: str) -> None:
        now = self._context.clock()
        recent = [time for time in self._changes.get((bucket, name), []) if now - time < 1]
        if len(recent) >= self._context.limits.object_changes_per_second:
            raise ApiError(
                Code.RESOURCE_EXHAUSTED,
                f"The object {bucket}/{name} exceeded the rate limit for object mutation "
                "operations (create, update, and delete). Please reduce your request rate.",
            )
        self._changes[bucket, name] = [*recent, now]


def _entries(bucket: Bucket, listing: ObjectQuery) -> dict[str, bool]:
    """Map each name or rolled-up prefix of a listing to whether it is a prefix."""
    entries = {}
    shallow = listing.delimiter == "/" and not listing.start and not listing.end
    for name in bucket.names(listing.prefix, one_per_folder=shallow):
        if name < listing.start or (listing.end and name >= listing.end):
            continue
        cut = name.find(listing.delimiter, len(listing.prefix)) if listing.delimiter else -1
        entries[name if cut < 0 else name[: cut + len(listing.delimiter)]] = cut >= 0
    return entries


def _existing(bucket: Bucket, name: str, generation: int | None, match: int | None) -> StoredObject:
    stored = bucket.read(name)
    if stored is None or generation not in (None, stored.generation):
        raise ApiError(Code.NOT_FOUND, f"No such object: {bucket.name}/{name}")
    if match is not None:
        _check_generation(stored, match)
    return stored


def _check_generation(stored: StoredObject | None, match: int) -> None:
    if match != (stored.generation if stored else 0):
        raise _precondition_failed()


def _precondition_failed() -> ApiError:
    message = "At least one of the pre-conditions you specified did not hold."
    return ApiError(Code.FAILED_PRECONDITION, message, status=412)
