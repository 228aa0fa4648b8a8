"""Opens a results location: a folder, a Cloud Storage bucket or an S3 bucket."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from accelbench_provider.errors import SpecError
from accelbench_provider.stores.base import ObjectInfo, Store

__all__ = [
    "ObjectInfo",
    "Store",
    "absolute_location",
    "open_store",
    "scheme_of",
    "split_bucket_url",
]

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):/")
_REMEDY = "Give a folder, gs://bucket/prefix or s3://bucket/prefix."


def split_bucket_url(url: str) -> tuple[str, str]:
    """Split a bucket's URL into the bucket and a prefix with no slash at either end."""
    bucket, _, prefix = url.partition("://")[2].partition("/")
    parts = [part for part in prefix.split("/") if part]
    is_bucket = re.fullmatch(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]", bucket)
    if not is_bucket or {".", ".."} & set(parts) or not prefix.isprintable():
        like = f"{url.partition(':')[0].lower()}://my-bucket/accelbench"
        raise SpecError(f"{url!r} is not a bucket's URL. Write it like {like}.")
    return bucket, "/".join(parts)


def absolute_location(location: str, base: Path | None) -> str:
    """Return a location's canonical spelling. A relative folder is resolved against `base`."""
    if not location.strip() or "\0" in location:
        raise SpecError(f"{location!r} is not a results location. {_REMEDY}")
    scheme = _SCHEME.match(location)
    if scheme and scheme[1].lower() in ("gs", "s3"):
        bucket, prefix = split_bucket_url(location)
        if scheme[1].lower() == "s3" and bucket.endswith("--x-s3"):
            raise SpecError(
                f"{location} is a directory bucket, which lists its objects in no order. "
                "Use a general purpose bucket."
            )
        return f"{scheme[1].lower()}://{bucket}/{prefix}".rstrip("/")
    if scheme and scheme[1].lower() != "file":
        raise SpecError(f"{location}: there is no store for {scheme[1]}://. {_REMEDY}")
    if scheme:
        location = unquote(re.sub(r"(?i)^file:(//(localhost)?)?", "", location))
    path = Path(location).expanduser()
    if base is None and not path.is_absolute():
        raise SpecError(f"the results location {location!r} is relative. Give an absolute path.")
    return str((base / path if base else path).resolve())


def scheme_of(location: str) -> str:
    """Return `gs`, `s3` or `file` for a location in its canonical spelling."""
    return location.partition("://")[0] if _SCHEME.match(location) else "file"


def open_store(location: str, clients: Mapping[str, Callable[[], Any]] | None = None) -> Store:
    """Open a folder or a bucket. `clients` has, for each scheme, a function that makes its client.

    Without one, a bucket is reached with this machine's default credentials.
    """
    location = absolute_location(location, Path.cwd())
    client = (clients or {}).get(scheme_of(location))
    if scheme_of(location) == "gs":
        from accelbench_provider.stores.gcs import GcsStore

        return GcsStore(*split_bucket_url(location), client)
    if scheme_of(location) == "s3":
        try:
            from accelbench_provider.stores.s3 import S3Store
        except ModuleNotFoundError as error:
            raise SpecError(
                f"{location} needs {error.name}, which is not installed. "
                "Run `pip install 'accelbench[aws]'`."
            ) from None

        return S3Store(*split_bucket_url(location), client)
    from accelbench_provider.stores.folder import FolderStore

    return FolderStore(Path(location))
