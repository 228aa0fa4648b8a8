"""Creates in an emulated cloud the secrets that a fleet names."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any

import requests

from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.emulator import Cloud
from accelbench_provider.emulator.backend import secret_value
from accelbench_provider.protocol import secret_references as references
from accelbench_provider.spec.targets import GkePool, Target
from accelbench_provider.spec.workloads import Workload
from accelbench_provider.target_kinds import kind_of


def add_secret(cloud: Cloud, name: str, value: str) -> str:
    """Add a version of `projects/P/secrets/S` to Secret Manager, and return its number."""
    root = cloud.connection_extra()[EMULATOR_KEY]["secretmanager"] + "/v1"
    parent, _, short = name.rpartition("/")
    automatic: dict[str, Any] = {"replication": {"automatic": {}}}
    requests.post(f"{root}/{parent}?secretId={short}", json=automatic, timeout=30)
    payload = {"payload": {"data": base64.b64encode(value.encode()).decode()}}
    answer = requests.post(f"{root}/{name}:addVersion", json=payload, timeout=30)
    answer.raise_for_status()
    return str(answer.json()["name"].rpartition("/")[2])


def stage_secrets(
    cloud: Cloud, target: Target, workloads: Sequence[Workload], project: str | None
) -> None:
    """Create the secrets of a resolved target's workloads. Call it after `stage` and `connect`."""
    secrets = [item for workload in workloads for item in workload.secrets.items()]
    kind = kind_of(target)
    if kind.emulator and cloud.backend(kind.cloud).stage_secrets(target, secrets):
        secrets = []
    # Airflow, not the machine, reads a source's token, so it goes in Google's Secret Manager.
    tokens = [("GIT_TOKEN", w.source.token) for w in workloads if w.source and w.source.token]
    in_cluster: dict[str, dict[str, str]] = {}
    for variable, reference in (*tokens, *secrets):
        full = references.full_reference(reference, getattr(target, "project", project))
        manager, name = references.split(full)
        value = secret_value(variable)
        if manager == references.KUBERNETES:
            secret, _, key = name.partition("/")
            in_cluster.setdefault(secret, {})[key] = value
        elif manager == references.SECRET_MANAGER:
            secret, _, version = name.rpartition("/versions/")
            wanted = min(int(version), 1000) if version.isdigit() else 1
            while int(add_secret(cloud, secret, value)) < wanted:
                pass
    if in_cluster and isinstance(target, GkePool):
        location, _, cluster = str(target.cluster).partition("/")
        where = (str(target.project), location, cluster, target.namespace)
        cloud.add_namespace(*where, secrets=in_cluster)
