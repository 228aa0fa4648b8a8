"""The options of an image's build: where its contents come from, and how Cloud Build runs."""

from __future__ import annotations

import re
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.secret_names import credentials_in
from accelbench_provider.spec.base import Converted, Spec, field
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.values import Duration, before, many


def is_url(source: str) -> bool:
    return "://" in source


def wheel_file(source: str) -> str:
    """Return the file name of a wheel that is given as a path or a URL."""
    return (
        PurePosixPath(unquote(urlsplit(source).path)).name if is_url(source) else Path(source).name
    )


def wheel_package(source: str) -> str:
    return wheel_file(source).partition("-")[0].lower().replace("_", "-")


def _url(value: Any) -> str:
    if re.match(r"\w+://[^/]*@", str(value)) or credentials_in(str(value)):
        raise SpecError(
            "a URL with a login would be kept in the image's history. Download the wheels, and "
            "give them as files."
        )
    if not re.fullmatch(r"https?://\S+", str(value)):
        raise SpecError(f"{quoted(value)} is not an http or https URL.")
    return str(value)


def _wheels(value: Any) -> list[str]:
    sources = [_url(source) if is_url(source) else source for source in map(str, many(value))]
    for index, source in enumerate(sources):
        if not re.fullmatch(r"[\w.]+(-[\w.+!]+){4,5}\.whl", wheel_file(source), re.ASCII):
            raise SpecError(
                f"{quoted(source)} is not named as a wheel is. Give a .whl file or URL."
            )
        if wheel_package(source) in map(wheel_package, sources[:index]):
            raise SpecError(f"two wheels are of {wheel_package(source)}. Keep one.")
    return sources


def _matching(pattern: str, what: str, example: str) -> Any:
    def check(value: Any) -> str:
        if not re.fullmatch(pattern, str(value), re.ASCII):
            raise SpecError(f"{quoted(value)} is not {what}. Give one like {example}.")
        return str(value)

    return before(check)


_Bucket = Annotated[str, _matching(r"gs://[\w.-]+(/\S*)?", "a gs:// URL", "gs://my-bucket/builds")]
_Region = Annotated[str, _matching(r"global|[a-z]+-[a-z]+\d+", "a region", "us-central1")]
_Account = Annotated[
    str, _matching(r"[\w.-]+@[\w.-]+", "an account", "builder@my-project.iam.gserviceaccount.com")
]


class ImageSources(Spec):
    """Where an image's contents come from."""

    base: Annotated[str, _matching(r"\w[\w./:@-]*", "an image", "python:3.12-slim")] | None = None
    """The image to build on."""
    python: Annotated[str, _matching(r"[\w./+-]+", "a path", "/opt/conda/bin/python")] | None = None
    """The interpreter within the base image."""
    wheels: Annotated[tuple[str, ...], before(_wheels)] = ()
    """Wheels to install, as paths or URLs."""
    index_url: Annotated[str, before(_url)] | None = None
    """The package index that torch comes from."""


class CloudBuildOptions(Spec):
    """Where Cloud Build runs, as which account, and for how long."""

    staging: _Bucket | None = None
    """The bucket location that the build's context is uploaded to."""
    region: Converted[_Region, str] = field(default="global")
    """The region that Cloud Build runs in."""
    service_account: _Account | None = None
    """The account that the build runs as."""
    timeout: Converted[Duration, timedelta | str] = field(default=timedelta(hours=2))
    """The time limit for one build."""
    queue_timeout: Converted[Duration, timedelta | str] = field(default=timedelta(hours=1))
    """How long a build may wait to start."""

    @property
    def longest_wait(self) -> timedelta:
        """How long to wait for a build. Cloud Build enforces both timeouts; this is a backstop."""
        return self.queue_timeout + self.timeout + timedelta(minutes=15)
