"""Creates in an emulated cloud the secrets that a fleet names."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence

import requests

from accelbench_provider.emulator import Cloud
from accelbench_provider.emulator.backend import secret_value
from accelbench_provider.protocol import secret_references as references
from accelbench_provider.protocol.aws_secrets import region_in
from accelbench_provider.spec.targets import GkePool, Target
from accelbench_provider.spec.targets.ec2 import Ec2, region_of
from accelbench_provider.spec.workloads import Workload


def add_secret(cloud: Cloud, name: str, value: str) -> str:
    """Add a version of `projects/P/secrets/S` to Secret Manager, and return its number."""
    root = cloud.connection_extra()["accelbench_emulator"]["secretmanager"] + "/v1"
    parent, _, short = name.rpartition("/")
    automatic: dict[str, dict[str, dict[str, str]]] = {"replication": {"automatic": {}}}
    requests.post(f"{root}/{parent}?secretId={short}", json=automatic, timeout=30)
    payload = {"payload": {"data": base64.b64encode(value.encode()).decode()}}
    answer = requests.post(f"{root}/{name}:addVersion", json=payload, timeout=30)
    answer.raise_for_status()
    return str(answer.json()["name"].rpartition("/")[2])


def stage_secrets(
    cloud: Cloud, target: Target, workloads: Sequence[Workload], project: str | None
) -> None:
    """Create the secrets of a resolved target's workloads. Call it after `stage` and `connect`."""
    if isinstance(target, Ec2):
        _stage_in_aws(cloud, target, workloads)
    in_cluster: dict[str, dict[str, str]] = {}
    for workload in workloads:
        token = {"GIT_TOKEN": workload.source.token} if workload.source else {}
        in_google = token if isinstance(target, Ec2) else token | workload.secrets
        for variable, reference in in_google.items():
            full = references.in_full(reference or "", getattr(target, "project", project))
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


def _stage_in_aws(cloud: Cloud, target: Ec2, workloads: Sequence[Workload]) -> None:
    fields: dict[str, dict[str, str]] = {}
    for variable, reference in (item for w in workloads for item in w.secrets.items()):
        name, _, key = references.split(reference)[1].partition("#")
        fields.setdefault(name, {})[key] = secret_value(variable)
    for name, values in fields.items():
        value = values[""] if values.keys() == {""} else json.dumps(values)
        region = region_in(name) or region_of(target.regions[0])
        cloud.annex("aws").account.add_secret(region, name, value)
