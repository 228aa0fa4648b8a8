"""What a cluster holds besides Jobs and pods: namespaces, nodes and events."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field

from accelbench_provider.emulator.core.context import Json, stamp
from accelbench_provider.emulator.core.site import Site
from accelbench_provider.emulator.kube.protocol import ClusterNode


@dataclass
class Namespace:
    service_accounts: set[str] = field(default_factory=lambda: {"default"})
    secrets: dict[str, Mapping[str, str]] = field(default_factory=dict)


class Objects:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.context = site.context
        self.namespaces = {"default": Namespace(), "kube-system": Namespace()}
        self.nodes: dict[str, ClusterNode] = {}
        self.events: dict[tuple[str, str, str], Json] = {}

    def now(self) -> str:
        return stamp(self.context.now)

    def identity(self) -> Json:
        """The metadata that the API server gives a new object."""
        serial = self.context.serial()
        return {
            "uid": str(uuid.UUID(int=serial, version=4)),
            "resourceVersion": str(serial),
            "creationTimestamp": self.now(),
        }

    def suffix(self) -> str:
        """Five characters for a generated name. A counter keeps seeded runs repeatable."""
        return f"{self.context.serial() * 40503 % 16**5:05x}"

    def quota_conflict(self, method: str, resource: str) -> str:
        """The message for a create that fails to update its namespace's quota, if this one does."""
        if not self.context.faults.quota_conflict.strike("kubernetes", resource, "", method):
            return ""
        return (
            'Operation cannot be fulfilled on resourcequotas "gke-resource-quotas": the object has '
            "been modified; please apply your changes to the latest version and try again"
        )

    def set_condition(self, item: Json, kind: str, status: str = "True", **details: str) -> None:
        conditions = item["status"].setdefault("conditions", [])
        conditions[:] = [each for each in conditions if each["type"] != kind]
        conditions.append(
            {"type": kind, "status": status, "lastTransitionTime": self.now(), **details}
        )

    def record(self, item: Json, source: str, kind: str, reason: str, message: str) -> None:
        about = item["metadata"]
        key = (about["uid"], reason, message)
        if key not in self.events:
            name = f"{about['name']}.{self.context.serial():016x}"
            self.events[key] = {
                "metadata": {"name": name, "namespace": about["namespace"], **self.identity()},
                "involvedObject": {
                    **{field: item[field] for field in ("kind", "apiVersion")},
                    **{field: about[field] for field in ("name", "namespace", "uid")},
                },
                "type": kind,
                "reason": reason,
                "message": message,
                "source": {"component": source},
                "firstTimestamp": self.now(),
                "count": 0,
            }
        self.events[key]["count"] += 1
        self.events[key]["lastTimestamp"] = self.now()


def key_of(item: Json) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"
