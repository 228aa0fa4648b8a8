"""Copies the chosen files of a dataset to the machine."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.protocol.datasets import Listed, choose, list_folder
from accelbench_provider.protocol.secret_references import is_loopback
from accelbench_provider.protocol.workspace import Dataset
from accelbench_provider.stores import split_bucket_url

DOWNLOADS_AT_ONCE = 8


class _Origin(Protocol):
    def list(self) -> Iterator[Listed]: ...

    def fetch(self, name: str, path: Path) -> None: ...


def stage(
    dataset: Dataset,
    folder: Path,
    variables: Mapping[str, str],
    emulated: bool,
    check_time: Callable[[], None],
) -> None:
    """Put a dataset's files in `folder`. The workload's `variables` may hold its keys to S3."""
    folder.mkdir(parents=True, exist_ok=True)
    if dataset.count == 0:
        return
    with _explained(dataset.location):
        origin = _origin(dataset, variables, emulated)
        files = choose(dataset, origin.list())
        size, free = sum(size for _, size in files), shutil.disk_usage(folder).free
        if size > free and not isinstance(origin, _Folder):
            raise SpecError(
                f"data: the files take {size / 2**30:,.1f} GiB, and the machine has "
                f"{free / 2**30:,.1f} free. Set `count` or `max_size`, or give it a larger disk."
            )

        def fetch(name: str) -> None:
            check_time()
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            origin.fetch(name, folder / name)

        with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
            list(pool.map(fetch, (name for name, _ in files)))


def _origin(dataset: Dataset, variables: Mapping[str, str], emulated: bool) -> _Origin:
    if dataset.location.startswith("gs://"):
        return _CloudStorage(dataset.location)
    if dataset.location.startswith("s3://"):
        return _S3(dataset, variables, emulated)
    return _Folder(dataset.location)


@contextmanager
def _explained(location: str) -> Iterator[None]:
    try:
        yield
    except AccelbenchError:
        raise
    except Exception as error:  # The clients' exceptions share no base class.
        raise SpecError(
            f"data: cannot read {location}: {error}. Check that it exists, and that the machine "
            "may list and read it."
        ) from None


class _Folder:
    """A folder on this machine, whose files are linked and not copied."""

    def __init__(self, location: str) -> None:
        self._location = location

    def list(self) -> Iterator[Listed]:
        return list_folder(self._location)

    def fetch(self, name: str, path: Path) -> None:
        path.symlink_to(Path(self._location, name))


class _Bucket:
    def __init__(self, location: str) -> None:
        self.bucket, self._path = split_bucket_url(location)
        self._keys: dict[str, str] = {}

    def list(self) -> Iterator[Listed]:
        """List the objects under the location, or the one object that it names."""
        prefix = f"{self._path}/".lstrip("/")
        for key, size in self._objects(prefix):
            self._keys[name := key.removeprefix(prefix)] = key
            yield name, size
        if self._path and not self._keys:
            key, size = next(self._objects(self._path), ("", 0))
            if key == self._path:
                self._keys[name := key.rpartition("/")[2]] = key
                yield name, size

    def fetch(self, name: str, path: Path) -> None:
        self._download(self._keys[name], path)

    def _objects(self, prefix: str) -> Iterator[Listed]:
        raise NotImplementedError

    def _download(self, key: str, path: Path) -> None:
        raise NotImplementedError


class _CloudStorage(_Bucket):
    @functools.cached_property
    def _client(self) -> Any:
        from google.cloud.storage import Client

        return Client(project=None)

    def _objects(self, prefix: str) -> Iterator[Listed]:
        return ((b.name, b.size) for b in self._client.list_blobs(self.bucket, prefix=prefix))

    def _download(self, key: str, path: Path) -> None:
        self._client.bucket(self.bucket).blob(key).download_to_filename(str(path))


class _S3(_Bucket):
    def __init__(self, dataset: Dataset, variables: Mapping[str, str], emulated: bool) -> None:
        super().__init__(dataset.location)
        if emulated and not is_loopback(dataset.endpoint):
            raise SpecError("data: an emulated run never reaches S3. Give a folder.")
        try:
            import boto3
            from botocore import UNSIGNED
            from botocore.config import Config
        except ImportError:
            raise SpecError("data: S3 needs boto3. Install accelbench's `aws` extra.") from None
        session = boto3.Session(
            aws_access_key_id=variables.get("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=variables.get("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=variables.get("AWS_SESSION_TOKEN"),
            region_name=variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION"),
        )
        # With no credentials anywhere, the bucket may still be public.
        signature = None if session.get_credentials() else UNSIGNED
        config = Config(signature_version=signature, retries={"mode": "standard"})
        self._client = session.client("s3", endpoint_url=dataset.endpoint, config=config)

    def _objects(self, prefix: str) -> Iterator[Listed]:
        listing = self._client.get_paginator("list_objects_v2")
        for page in listing.paginate(Bucket=self.bucket, Prefix=prefix):
            yield from ((entry["Key"], entry["Size"]) for entry in page.get("Contents", ()))

    def _download(self, key: str, path: Path) -> None:
        self._client.download_file(self.bucket, key, str(path))
