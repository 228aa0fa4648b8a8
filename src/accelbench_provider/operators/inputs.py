"""The part of `plan` that fetches a workload's inputs, with Airflow's connections."""

from __future__ import annotations

from accelbench_provider.hooks.pinning import pinner_for
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import Target


def with_inputs(plan: Plan, target: Target, settings: Settings, scope: Scope) -> Plan:
    pinner = pinner_for(scope.files, settings.model_dump(), target, scope.credentials)
    return pinner.pinned(plan, target.is_remote)
