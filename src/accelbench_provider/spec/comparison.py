"""The two ends of a comparison or a bisection, as a trigger form names them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Annotated, Any
from urllib.parse import urlsplit

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.comparison import Between
from accelbench_provider.spec.base import Spec, inside
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.targets import Local, Target
from accelbench_provider.spec.values import Count, before, parse_release, text
from accelbench_provider.spec.verdicts import AnyBetween, ComparisonOptions, Names
from accelbench_provider.spec.workloads import ModelWorkload, Workload
from accelbench_provider.spec.workloads.inputs import Source

_Text = Annotated[str, before(lambda value: text(value).strip())]


class _Form(Spec):
    base: _Text | None = None
    head: _Text | None = None
    good: _Text | None = None
    bad: _Text | None = None
    repository: _Text | None = None
    pull_request: Annotated[Count, before(lambda value: str(value).lstrip("#"))] | None = None
    between: AnyBetween | None = None
    benchmarks: Names = ()


@dataclass(frozen=True)
class ComparedRefs:
    between: Between
    # Left out, these come from the pull request.
    first: str | None
    last: str | None
    # With the form's repository in place of the workload's own.
    source: Source | None
    pull_request: int | None = None
    benchmarks: tuple[str, ...] = ()

    @property
    def both(self) -> tuple[str, str]:
        return str(self.first), str(self.last)


def check_comparison(
    options: ComparisonOptions, workloads: Sequence[Workload], target: Target
) -> None:
    """What can be refused as the DAG is built."""
    if target.hosts > 1:
        raise SpecError(f"a {options.kind} runs on one machine, and {target.label} has several.")
    for key in {key for workload in workloads for key in workload.params} & {*options.fields}:
        raise SpecError(f"{key} is a field of a {options.kind}'s form. Rename the parameter.")


def compared_refs(
    options: ComparisonOptions, form: Mapping[str, Any], selection: Selection
) -> ComparedRefs:
    given = _parsed(options, form)
    if len(selection.workloads) > 1:
        raise SpecError(f"a {options.kind} takes one workload. Choose one with `models`.")
    workload, target = selection.workloads[0], selection.target
    check_comparison(options, [workload], target)
    first, last = given.base or given.good, given.head or given.bad
    source = _source(workload.source, given.repository)
    between = given.between or options.between or _likely(source, target, first)
    if not (first and last) and not (given.pull_request and between == "commits"):
        names = " and ".join(options.fields[:2])
        raise SpecError(f"a {options.kind} needs {names}. Give both, as two {between}.")
    _check_between(options, between, source, target)
    for key, end in zip(options.fields, (first, last), strict=False):
        with inside(key):
            if end and between == "commits" and source:
                source.changed(ref=end)
            elif end and between == "releases":
                parse_release(end)
    return ComparedRefs(between, first, last, source, given.pull_request, given.benchmarks)


def entered(selection: Selection, ends: ComparedRefs) -> Selection:
    """As a contest runs it: on one machine, one fresh process at a time."""
    (workload,), target = selection.workloads, selection.target.changed(shards=1, pack=False)
    source = ends.source
    if source and ends.between == "commits":
        source = source.changed(ref=ends.first)
    changes: dict[str, Any] = {"source": source, "repeats": 1}
    if isinstance(workload, ModelWorkload) and "isolation" not in workload.model_fields_set:
        # Forks share their parent's layout in memory, and so a bias that no repeat would show.
        changes["isolation"] = "fresh"
    if workload.kind == "command" and "experiment_timeout" not in workload.model_fields_set:
        # Else one side that hangs would use up all the time. Five rounds must fit in it.
        changes["experiment_timeout"] = (target.workload_timeout or workload.timeout) / 10
    if ends.between != "commits":
        changes["release"] = None
    if ends.between == "pythons":
        target = target.changed(python=ends.last, release=None)
    return replace(selection, target=target, workloads=(workload.model_copy(update=changes),))


def night_of(end: str) -> date | None:
    found = re.fullmatch(r"(20\d\d)[-/.]?(\d\d)[-/.]?(\d\d)", end)
    try:
        return date(*map(int, found.groups())) if found else None
    except ValueError:
        raise SpecError(f"{quoted(end)} is not a date. Write it like 2026-03-31.") from None


def owner_and_name(url: str) -> str:
    """Of a repository on GitHub."""
    parts = re.split("[/:]", url.rstrip("/").removesuffix(".git"))
    return "/".join(parts[-2:])


def _parsed(options: ComparisonOptions, form: Mapping[str, Any]) -> _Form:
    given = {key: form.get(key) for key in options.fields if key in _Form.model_fields}
    return _Form.parse({key: value for key, value in given.items() if value not in ("", [])})


def _source(own: Source | None, repository: str | None) -> Source | None:
    if not repository:
        return own
    home = urlsplit(own.git if own and own.git else "")
    if re.fullmatch(r"[\w-]+/[\w.-]+", repository, re.ASCII):
        site = f"{home.scheme}://{home.netloc}" if home.netloc else "https://github.com"
        repository = f"{site}/{repository.removesuffix('.git')}.git"
    with inside("repository"):
        source = Source.parse({"git": repository, "submodules": own and own.submodules})
    # Whoever fills in the form must not be able to send the token to a host of their own.
    is_at_home = urlsplit(repository)[:2] == home[:2]
    return source.changed(token=own.token) if own and is_at_home else source


def _likely(source: Source | None, target: Target, first: str | None) -> Between:
    if source and source.git:
        return "commits"
    if isinstance(target, Local):
        return "pythons" if first and "/" in first else "commits"
    return "releases" if re.fullmatch(r"v?\d+\.[\d.]+|nightly", first or "") else "images"


def _check_between(
    options: ComparisonOptions, between: Between, source: Source | None, target: Target
) -> None:
    if between == "commits" and not (source and source.git):
        raise SpecError(
            "there are no commits without a repository. Give `repository`, or write the "
            "workload's source as {git: URL or PATH}."
        )
    if between == "pythons" and target.is_remote:
        raise SpecError(f"{target.label} has its image's Python. Compare images or releases there.")
    if between in ("images", "releases") and not target.is_remote:
        raise SpecError(f"{target.label} runs no image. Give two interpreters, as `pythons`.")
    if options.kind == "bisection" and between not in ("commits", "images"):
        raise SpecError(f"there is nothing between two {between}. Bisect commits, or images.")
