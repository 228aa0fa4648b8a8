"""Keeps untrusted commits away from a run's secrets and from its machine's credentials."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from accelbench_provider.errors import SpecError
from accelbench_provider.inputs.pinning import Pinner
from accelbench_provider.protocol.comparison import ComparedRevision
from accelbench_provider.protocol.plan import Sandbox
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.trust import VOUCH, source_of

MAX_NAMED = 10


def sandbox_if_untrusted(
    selection: Selection,
    pinner: Pinner,
    emulated: bool,
    sides: Sequence[ComparedRevision] | None = None,
) -> Selection:
    """Return the selection, sandboxed and without secrets if any of its commits is untrusted.

    A comparison passes its `sides`, or an empty list if they are images. Raises `SpecError` if a
    sandbox is needed and the target cannot have one.
    """
    others = [side.commit for side in sides or () if side.commit]
    commits: list[str] = []
    for source in map(source_of, selection.workloads):
        if source and source.git:
            commits += pinner.untrusted(source, [pinner.revision(source).id, *others])
    if not (commits := list(dict.fromkeys(commits))):
        return selection
    target = selection.target
    reason = target.why_no_sandbox()
    if sides is not None and not others:
        reason = reason or "the sides are images, which a sandbox cannot fetch"
    if emulated and os.geteuid():
        reason = reason or "its emulated machine is this one, where a sandbox needs root"
    if reason:
        raise SpecError(_no_sandbox_message(commits, target.label, reason))
    workloads = tuple(w.model_copy(update={"secrets": {}}) for w in selection.workloads)
    sandbox = Sandbox(tuple(commits), target.sandbox_variables())
    return replace(selection, workloads=workloads, sandbox=sandbox)


def describe(commits: Sequence[str]) -> str:
    """Say that these commits are untrusted, and why."""
    named = ", ".join(commits[:MAX_NAMED])
    more = f" and {len(commits) - MAX_NAMED:,} more" if len(commits) > MAX_NAMED else ""
    return f"no branch or tag of the fleet's own repository reaches {named}{more}"


def _no_sandbox_message(commits: Sequence[str], target: str, reason: str) -> str:
    hashes = ",".join(commits) if len(commits) <= MAX_NAMED else "HASH,HASH,..."
    return (
        f"untrusted code: {describe(commits)}, and {target} cannot isolate it, because {reason}. "
        "Run it on one rented VM or on a new GKE pool. Or read the code, and give it this "
        f"machine's secrets and credentials with `--param {VOUCH}={hashes}` or `{VOUCH}` on the "
        "trigger form."
    )
