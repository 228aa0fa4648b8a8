"""Decides which commits a run trusts: those of the fleet's repositories, and those in `vouch`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.values import words
from accelbench_provider.spec.workloads import Workload

if TYPE_CHECKING:
    from accelbench_provider.protocol.workspace import SourceRequest


# The trigger form's field that lists commits to trust.
VOUCH = "vouch"
FULL_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}", re.IGNORECASE)


@dataclass(frozen=True)
class Trust:
    """A commit is trusted if it is vouched for, or a branch or tag of a repository reaches it."""

    repositories: tuple[SourceRequest, ...] = ()
    vouched: tuple[str, ...] = ()


def trust_of(workloads: Sequence[Workload], vouch: Any) -> Trust:
    """Return what a run trusts. `workloads` must be the fleet's own, unchanged by the form."""
    own = []
    for workload in workloads:
        # A parameter whose default is empty leaves the fleet with no repository of its own.
        with contextlib.suppress(SpecError):
            if source := source_of(workload):
                own.append(replace(source, ref=None, submodules=False))
    return Trust(tuple(dict.fromkeys(own)), _commits(vouch))


def source_of(workload: Workload) -> SourceRequest | None:
    """Return the workload's source, with its parameters filled in and its paths absolute."""
    return workload.workspace(False, False).source if workload.source else None


def takes_vouch(workloads: Sequence[Workload]) -> bool:
    """Tell whether the trigger form has `vouch`, which it does if a workload fetches a commit."""
    if not any(workload.source and workload.source.git for workload in workloads):
        return False
    if any(VOUCH in workload.params for workload in workloads):
        raise SpecError(f"{VOUCH} names the commits that a run trusts. Rename the parameter.")
    return True


def without_token_for_other_host(own: Workload, changed: Workload) -> Workload:
    """Drop the source's token if a parameter has moved the source to another host."""
    source = changed.source
    if not (source and source.token and source.parameters("git")):
        return changed
    hosts = [
        urlsplit(str(found.git))[:2]
        for workload in (own, changed)
        for found in trust_of([workload], None).repositories
    ]
    if len(hosts) == 2 and hosts[0] == hosts[1]:
        return changed
    return changed.model_copy(update={"source": source.changed(token=None)})


def _commits(value: Any) -> tuple[str, ...]:
    commits = [word.lower() for word in words(value or ())]
    for commit in commits:
        if not FULL_HASH.fullmatch(commit):
            raise SpecError(
                f"{VOUCH}: {quoted(commit)} is not a commit's full hash. A name can move and a "
                "short hash can be forged, so give all 40 digits."
            )
    return tuple(sorted(set(commits)))
