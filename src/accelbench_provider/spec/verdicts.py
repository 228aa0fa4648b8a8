"""A fleet's `compare`, `bisect` and `regressions`: how changes are judged."""

from __future__ import annotations

import math
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar

from pydantic import Field

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.comparison import Between, Kind
from accelbench_provider.spec.base import Spec
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.values import Count, Words, before, many, one_of, text
from accelbench_provider.spec.workloads.inputs import Token, is_on_the_web

GITHUB_API = "https://api.github.com"


def parse_percent(value: Any) -> float:
    try:
        percent = float(text(value).strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise SpecError(f"{quoted(value)} is not a percentage of zero or more. Write 5 for 5%.")
    return percent


def listed(value: Any) -> list[str]:
    """Names that may hold spaces. Text is split at its commas, but not within brackets."""
    if not isinstance(value, str):
        return [name for item in many(value) for name in listed(text(item))]
    parts, depth = [""], 0
    for character in value:
        depth += (character in "[(") - (character in "])")
        if character in ",\n" and depth <= 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def _paths(value: Any) -> list[str]:
    paths = [PurePosixPath(text(item)) for item in many(value)]
    for index, path in enumerate(paths):
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise SpecError(f"{quoted(str(path))} is not a path within the repository.", (index,))
    return list(map(str, paths))


def _api(value: Any) -> str:
    if not is_on_the_web(url := text(value).strip().rstrip("/")):
        raise SpecError(f"{quoted(value)} is not an https:// URL. Write it like {GITHUB_API}.")
    return url


Percent = Annotated[float, before(parse_percent)]
Names = Annotated[tuple[str, ...], before(listed)]
AnyBetween = Annotated[Between, one_of(Between, "kind of side")]


class GitHubOptions(Spec):
    token: Token
    api: Annotated[str, before(_api)] = GITHUB_API


def _github(value: Any) -> Any:
    is_reference = isinstance(value, str) or (
        isinstance(value, dict) and not {"token", "api"} & value.keys()
    )
    return {"token": value} if is_reference else value


class RegressionOptions(Spec):
    threshold: Percent = 5
    metrics: Names = ()


class ComparisonOptions(RegressionOptions):
    kind: ClassVar[Kind]
    # The trigger form's fields: the two that name its ends, and then the rest.
    fields: ClassVar[tuple[str, ...]]

    between: AnyBetween | None = None
    rounds: Annotated[Count, Field(ge=2, le=200)] = 20
    definitions: Annotated[tuple[str, ...], before(_paths)] | None = None


class CompareOptions(ComparisonOptions):
    kind: ClassVar[Kind] = "comparison"
    fields: ClassVar[tuple[str, ...]] = (
        *("base", "head"),
        *("repository", "pull_request", "between", "vouch"),
    )

    allow: Words = ()
    github: Annotated[GitHubOptions, before(_github)] | None = None


class BisectOptions(ComparisonOptions):
    kind: ClassVar[Kind] = "bisection"
    fields: ClassVar[tuple[str, ...]] = (
        *("good", "bad"),
        *("repository", "benchmarks", "between", "vouch"),
    )


def switch(value: Any) -> Any:
    """A key that takes options may also just be switched on or off."""
    word = str(value).lower()
    return (
        {} if word in ("true", "yes", "on") else None if word in ("false", "no", "off") else value
    )
