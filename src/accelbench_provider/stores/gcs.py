"""A store in a Cloud Storage bucket."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from google.api_core import exceptions
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.cloud.storage import Client
from google.cloud.storage.retry import DEFAULT_RETRY

from accelbench_provider.errors import StoreDenied, StoreError
from accelbench_provider.stores.base import ObjectInfo, content_type, is_rewritten

# The client retries transient errors for this long. To outlast a longer outage, callers retry.
_RETRY = DEFAULT_RETRY.with_timeout(60)
_PERMISSIONS = [f"storage.objects.{verb}" for verb in ("create", "delete", "get", "list")]


class GcsStore:
    def __init__(self, bucket: str, prefix: str, client: Callable[[], Any] | None = None) -> None:
        self._bucket_name = bucket
        self._prefix = f"{prefix}/" if prefix else ""
        self._client = client or (lambda: Client(project=None))

    @property
    def url(self) -> str:
        return f"gs://{self._bucket_name}/{self._prefix}".rstrip("/")

    @functools.cached_property
    def _bucket(self) -> Any:
        return self._client().bucket(self._bucket_name)

    def create(self, name: str, data: bytes) -> bool:
        with self._translate_errors("write", name):
            try:
                self._upload(name, data, if_generation_match=0)
            except exceptions.PreconditionFailed:
                # If the reply was lost, the client's retry is refused because of our own write.
                return self.read(name) == data
        return True

    def replace(self, name: str, data: bytes) -> None:
        with self._translate_errors("write", name):
            self._upload(name, data)

    def read(self, name: str) -> bytes | None:
        with self._translate_errors("read", name):
            try:
                return bytes(self._blob(name).download_as_bytes(retry=_RETRY))
            except exceptions.NotFound:
                return None

    def names(self, folder: str, after: str = "") -> list[str]:
        with self._translate_errors("list", folder):
            blobs = self._list(folder, start_offset=self._prefix + after if after else None)
            names = (blob.name.removeprefix(self._prefix) for blob in blobs)
            # The console makes a folder by storing an object whose name ends in a slash.
            return [name for name in names if name > after and not name.endswith("/")]

    def folders(self, folder: str) -> list[str]:
        with self._translate_errors("list", folder):
            prefixes = (prefix for page in self._list(folder).pages for prefix in page.prefixes)
            return sorted(prefix.rstrip("/").rpartition("/")[2] for prefix in prefixes)

    def walk(self, folder: str, after: str = "") -> list[ObjectInfo]:
        with self._translate_errors("list", folder):
            blobs = self._list(folder, self._prefix + after if after else None, delimiter=None)
            return [
                ObjectInfo(name, blob.size, blob.updated.timestamp(), str(blob.generation))
                for blob in blobs
                if (name := blob.name.removeprefix(self._prefix)) > after and not name.endswith("/")
            ]

    def delete(self, name: str) -> None:
        with self._translate_errors("delete", name), suppress(exceptions.NotFound):
            self._blob(name).delete(retry=_RETRY)

    def check_writable(self) -> None:
        with self._translate_errors("write results to", ""):
            granted = self._bucket.test_iam_permissions(_PERMISSIONS, retry=_RETRY)
            if set(_PERMISSIONS) - set(granted):
                # A grant on a prefix alone does not show on the bucket, so try it.
                self._upload(".writable", b"")
                self.folders("runs")

    def _blob(self, name: str) -> Any:
        return self._bucket.blob(self._prefix + name)

    def _upload(self, name: str, data: bytes, **precondition: int) -> None:
        blob = self._blob(name)
        if is_rewritten(name):
            blob.cache_control = "no-cache"
        blob.upload_from_string(data, content_type(name), retry=_RETRY, **precondition)

    def _list(
        self, folder: str, start_offset: str | None = None, delimiter: str | None = "/"
    ) -> Any:
        return self._bucket.list_blobs(
            prefix=f"{self._prefix}{folder}/",
            delimiter=delimiter,
            start_offset=start_offset,
            retry=_RETRY,
        )

    @contextmanager
    def _translate_errors(self, verb: str, name: str) -> Iterator[None]:
        what = f"cannot {verb} {self.url}/{name}".rstrip("/")
        try:
            yield
        except exceptions.Forbidden as error:
            raise StoreDenied(
                f"{what}: {_message(error)} Grant roles/storage.objectUser on the bucket."
            ) from error
        except exceptions.NotFound as error:
            raise StoreDenied(f"{what}: there is no bucket {self._bucket_name}.") from error
        except DefaultCredentialsError as error:
            # Not `StoreDenied`: a new pod's metadata server may refuse only at first.
            raise StoreError(
                f"{what}: there are no Google credentials. On a workstation, run "
                "`gcloud auth application-default login`."
            ) from error
        except (exceptions.GoogleAPIError, GoogleAuthError, OSError) as error:
            raise StoreError(f"{what}: {error}") from error


def _message(error: Any) -> str:
    try:
        return str(error.response.json()["error"]["message"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return str(error)
