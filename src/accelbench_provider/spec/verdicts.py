"""A fleet's `compare`, `bisect` and `regressions`: how changes are judged."""

import math
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar

from pydantic import Field

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.comparison import Between, Kind
from accelbench_provider.spec.base import Converted, Spec, field
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.values import (
    Count,
    Nested,
    OneOrMany,
    Strings,
    StrPath,
    Words,
    before,
    many,
    one_of,
    schema_of,
    text,
)
from accelbench_provider.spec.workloads import Workload
from accelbench_provider.spec.workloads.inputs import Token, is_secure_url

GITHUB_API = "https://api.github.com"


def parse_percent(value: Any) -> float:
    try:
        percent = float(text(value).strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise SpecError(f"{quoted(value)} is not a percentage of zero or more. Write 5 for 5%.")
    return percent


def parse_names(value: Any) -> list[str]:
    """Parse names that may hold spaces. Text is split at commas, but not within brackets."""
    if not isinstance(value, str):
        return [name for item in many(value) for name in parse_names(text(item))]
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
    if not is_secure_url(url := text(value).strip().rstrip("/")):
        raise SpecError(f"{quoted(value)} is not an https:// URL. Write it like {GITHUB_API}.")
    return url


Percent = Annotated[
    float, before(parse_percent), schema_of("percentage", r"\d*\.?\d+\s*%?", "number")
]
Names = Annotated[tuple[str, ...], before(parse_names)]
AnyBetween = Annotated[Between, one_of(Between, "kind of side")]


class GitHubOptions(Spec):
    """How a comparison posts its verdict to a pull request."""

    token: Token
    """A reference to the token: `connection:ID`, `secret-manager:NAME` or `env:VARIABLE`.

    It must be able to read contents, and to write pull requests and commit statuses. It never
    reaches a workload.
    """
    api: Annotated[str, before(_api)] = GITHUB_API
    """The URL of the API, for GitHub Enterprise."""


def _github(value: Any) -> Any:
    is_reference = isinstance(value, str) or (
        isinstance(value, dict) and not {"token", "api"} & value.keys()
    )
    return {"token": value} if is_reference else value


class RegressionOptions(Spec):
    """Which changes count as regressions."""

    threshold: Converted[Percent, float | str] = field(default=5)
    """The least change that matters, in percent: `3` or `3%`."""
    metrics: Converted[Names, Strings] = field(default=())
    """The metrics to judge: names, globs or `all`.

    By default, a benchmark that has a `step_time` is not judged on the metrics that come with it,
    such as `throughput`. Any other benchmark is judged on all of its metrics.
    """


class ComparisonOptions(RegressionOptions):
    """The options that comparisons and bisections share.

    Both take one workload and one host. The workload's `timeout` and `max_cost` cover everything,
    builds included. `repeats`, `shards` and `pack` do not apply. A command's `experiment_timeout`
    defaults to a tenth of `timeout`, so that a side that hangs is named.
    """

    kind: ClassVar[Kind]
    # Its fields on the trigger form. The first two name the revisions that it compares.
    fields: ClassVar[tuple[str, ...]]

    between: Converted[AnyBetween | None, Between | str] = field(default=None)
    """What the two sides are. The trigger form can change it.

    - `commits`: a branch, tag or commit. The default if there is a git repository.
    - `releases`: a torch release such as `2.9`. The default on a cloud if a side looks like one.
    - `images`: an image, or the date of a nightly. Otherwise the default on a cloud.
    - `pythons`: the path of an interpreter. The default on a `local` target if a side is a path.

    The machine runs the last side's image. It unpacks the other side's, and uses that one's Python
    and packages on its own system libraries and TorchBench checkout. So a difference in system
    packages is not measured. The machine's account must be able to read the registry, its disk must
    hold three images, and layers must be gzip or uncompressed.
    """
    rounds: Converted[Annotated[Count, Field(ge=2, le=200)], int] = field(default=20)
    """The most processes for each side of each experiment, from 2 to 200.

    From the fifth round on, the machine is stopped as soon as no verdict is inconclusive.
    """
    definitions: Converted[
        Annotated[tuple[str, ...], before(_paths)] | None, OneOrMany[StrPath]
    ] = field(default=None)
    """Paths in the repository that every side takes from the base.

    A change then cannot pass by making the benchmark do less. The verdict names the files whose
    changes were set aside. If such a file is itself the code under test, give `[]`. The defaults
    are:

    - `pytest`: each path that is a file, or a folder named `bench*`, `test*` or `perf*`; the test
      files in any other folder; and each `conftest.py` above them.
    - `command`: the files that its arguments name, also in a line for a shell or after `-m`.
    - `models`: the module of each model function.
    - `userbenchmark`: the `userbenchmark` folder.
    """


class CompareOptions(ComparisonOptions):
    """Measures the trigger form's `base` and `head` in turns on one machine."""

    kind: ClassVar[Kind] = "comparison"
    fields: ClassVar[tuple[str, ...]] = (
        *("base", "head"),
        *("repository", "pull_request", "between", "vouch"),
    )

    allow: Converted[Words, Strings] = field(default=())
    """Differences between the sides that are not refused.

    Give a kind (`hardware`, `definition` or `environment`), a record's field, one library as
    `versions.torch`, or `all`. What was allowed is printed with the verdicts.
    """
    github: Converted[
        Annotated[GitHubOptions, before(_github)] | None, Nested[GitHubOptions] | str
    ] = field(default=None)
    """Posts the verdict to the trigger form's `pull_request`.

    Give a reference to a token, such as `connection:github`, or a mapping of `token` and `api`.
    """


class BisectOptions(ComparisonOptions):
    """Searches between the trigger form's `good` and `bad` for the revisions that got slower."""

    kind: ClassVar[Kind] = "bisection"
    fields: ClassVar[tuple[str, ...]] = (
        *("good", "bad"),
        *("repository", "benchmarks", "between", "vouch"),
    )


def check_comparison(
    options: ComparisonOptions, workloads: Sequence[Workload], target: Target
) -> None:
    """Refuse a target of several hosts, and a parameter that is named like a field of the form."""
    if target.hosts > 1:
        raise SpecError(f"a {options.kind} runs on one machine, and {target.label} has several.")
    for key in {key for workload in workloads for key in workload.params} & {*options.fields}:
        raise SpecError(f"{key} is a field of a {options.kind}'s form. Rename the parameter.")


def parse_switch(value: Any) -> Any:
    """Read a key that takes options or a switch: `true` gives no options, and `false` None."""
    word = str(value).lower()
    if word in ("true", "yes", "on"):
        return {}
    return None if word in ("false", "no", "off") else value
