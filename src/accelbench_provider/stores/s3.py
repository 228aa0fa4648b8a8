"""A store in an S3 bucket."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from accelbench_provider.errors import StoreDenied, StoreError
from accelbench_provider.stores.base import ObjectInfo, content_type, is_rewritten

# The client retries transient errors for about a minute, and timeouts for about three. It must not
# take longer, because teardown reads the store before it deletes anything.
CONFIG = Config(
    connect_timeout=10, read_timeout=15, retries={"mode": "standard", "total_max_attempts": 8}
)

# Seconds to wait after the first, second and third try.
_CONFLICT_PAUSES = {1: 0.1, 2: 0.5, 3: 2.0}
_WRONG_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch")
# Without s3:ListBucket, S3 says that a missing object is forbidden.
_GRANT = "Allow s3:GetObject and s3:PutObject on its objects, and s3:ListBucket on the bucket."


class S3Store:
    def __init__(self, bucket: str, prefix: str, client: Callable[[], Any] | None = None) -> None:
        self._bucket = bucket
        self._prefix = f"{prefix}/" if prefix else ""
        self._open = client or (lambda: boto3.Session().client("s3", config=CONFIG))

    @property
    def url(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}".rstrip("/")

    @functools.cached_property
    def _client(self) -> Any:
        client = self._open()
        client.meta.events.register("needs-retry.s3.PutObject", _conflict_pause, "accelbench")
        return client

    def create(self, name: str, data: bytes) -> bool:
        with self._translate_errors("write", name):
            # If the reply was lost, the client's retry is refused because of our own write.
            return self._put_new(name, data) or self.read(name) == data

    def replace(self, name: str, data: bytes) -> None:
        with self._translate_errors("write", name):
            self._put(name, data)

    def read(self, name: str) -> bytes | None:
        with self._translate_errors("read", name):
            try:
                answer = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            except ClientError as error:
                if _code(error) == "NoSuchKey":
                    return None
                raise
            return bytes(answer["Body"].read())

    def names(self, folder: str, after: str = "") -> list[str]:
        with self._translate_errors("list", folder):
            keys = (entry["Key"] for entry in self._list(folder, "Contents", after))
            names = (key.removeprefix(self._prefix) for key in keys)
            # The console makes a folder by storing an object whose name ends in a slash.
            return [name for name in names if name > after and not name.endswith("/")]

    def folders(self, folder: str) -> list[str]:
        with self._translate_errors("list", folder):
            prefixes = (entry["Prefix"] for entry in self._list(folder, "CommonPrefixes"))
            return sorted(prefix.rstrip("/").rpartition("/")[2] for prefix in prefixes)

    def walk(self, folder: str, after: str = "") -> list[ObjectInfo]:
        with self._translate_errors("list", folder):
            return [
                ObjectInfo(name, entry["Size"], entry["LastModified"].timestamp(), entry["ETag"])
                for entry in self._list(folder, "Contents", after, is_deep=True)
                if not (name := entry["Key"].removeprefix(self._prefix)).endswith("/")
            ]

    def delete(self, name: str) -> None:
        with self._translate_errors("delete", name):
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def check_writable(self) -> None:
        with self._translate_errors("write results to", ""):
            # Some servers that speak S3 ignore the condition, and would let two attempts both win.
            if self._put_new(".writable", b"") and self._put_new(".writable", b""):
                raise StoreDenied(
                    f"cannot keep results in {self.url}: its server ignores If-None-Match, so one "
                    "write could replace another. Use a server that has conditional writes."
                )
            self.read(".writable")
            self.folders("runs")

    def _put(self, name: str, data: bytes, **condition: str) -> None:
        place = {"Bucket": self._bucket, "Key": self._prefix + name}
        headers = {"ContentType": content_type(name), **condition}
        if is_rewritten(name):
            headers["CacheControl"] = "no-cache"
        self._client.put_object(**place, **headers, Body=data)

    def _put_new(self, name: str, data: bytes) -> bool:
        try:
            self._put(name, data, IfNoneMatch="*")
        except ClientError as error:
            if _code(error) == "PreconditionFailed":
                return False
            raise
        return True

    def _list(
        self, folder: str, part: str, after: str = "", is_deep: bool = False
    ) -> Iterator[Any]:
        start = {"StartAfter": self._prefix + after} if after else {}
        depth = {} if is_deep else {"Delimiter": "/"}
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=f"{self._prefix}{folder}/", **depth, **start
        )
        return (entry for page in pages for entry in page.get(part, ()))

    @contextmanager
    def _translate_errors(self, verb: str, name: str) -> Iterator[None]:
        what = f"cannot {verb} {self.url}/{name}".rstrip("/")
        try:
            yield
        except ClientError as error:
            message = str(error.response.get("Error", {}).get("Message") or error).rstrip(".")
            if _code(error) == "NoSuchBucket":
                raise StoreDenied(f"{what}: there is no bucket {self._bucket}.") from error
            if _code(error) in _WRONG_KEYS:
                raise StoreDenied(f"{what}: {message}. Correct the AWS credentials.") from error
            if _code(error) in ("AccessDenied", "AllAccessDisabled"):
                grant = "Allow s3:DeleteObject on its objects." if verb == "delete" else _GRANT
                raise StoreDenied(f"{what}: {message}. {grant}") from error
            raise StoreError(f"{what}: {error}") from error
        except NoCredentialsError as error:
            # Not `StoreDenied`: a new instance's role can take a moment to appear.
            raise StoreError(
                f"{what}: there are no AWS credentials. On a workstation, run `aws configure`."
            ) from error
        except ParamValidationError as error:
            too_old = "this boto3 has no conditional writes. Install boto3>=1.35.2."
            cause = too_old if "IfNoneMatch" in str(error) else error
            raise StoreDenied(f"{what}: {cause}") from error
        except (BotoCoreError, OSError) as error:
            raise StoreError(f"{what}: {error}") from error


def _conflict_pause(response: Any, attempts: int, **_: Any) -> float | None:
    """Make boto3 retry a write that collided with another, which by default it does not."""
    code = response and response[1].get("Error", {}).get("Code")
    return _CONFLICT_PAUSES.get(attempts) if code == "ConditionalRequestConflict" else None


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))
