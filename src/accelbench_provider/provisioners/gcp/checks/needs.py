"""The APIs and permissions that `needs.txt` lists, and the commands that grant them."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from accelbench_provider.spec.targets import GkePool
from accelbench_provider.spec.targets.google import GoogleTarget


class Need(NamedTuple):
    """One row of `needs.txt`, whose header explains the columns."""

    kind: str
    use: str
    name: str
    role: str = ""


@functools.cache
def needs() -> tuple[Need, ...]:
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    return tuple(Need(*line.split()) for line in lines if line and not line.startswith("#"))


def needed(kind: str, uses: Collection[str]) -> list[str]:
    """List the names of the APIs or permissions of one kind that any of these uses needs."""
    return [need.name for need in needs() if need.kind == kind and need.use in uses]


def uses_of(targets: Iterable[GoogleTarget]) -> set[str]:
    """Return the values of the column `use` that apply to these targets."""
    uses = {"all"}
    for target in targets:
        if isinstance(target, GkePool):
            pools = ["pool", "tpu-pool"] if target.tpu else ["pool"]
            uses |= {"gke"} if target.node_pool else {"gke", *pools}
        else:
            uses.add("tpu")
    return uses


def grants(project: str, member: str, permissions: Collection[str]) -> str:
    """Return the gcloud commands that give a member these permissions, one on each line."""
    roles = sorted({need.role for need in needs() if need.name in permissions})
    return "\n".join(
        f"gcloud projects add-iam-policy-binding {project} --member={member} --role={role}"
        for role in roles
    )
