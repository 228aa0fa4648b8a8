"""The part of `plan` that fetches a workload's inputs, with Airflow's connections."""

from __future__ import annotations

from accelbench_provider.errors import SpecError
from accelbench_provider.hooks.pinning import pinner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import Target
from accelbench_provider.wire.plan import PROTOCOL_LABEL, Plan


def with_inputs(plan: Plan, target: Target, settings: Settings, scope: Scope) -> Plan:
    keys = settings.model_dump() | target.model_dump(exclude_none=True)
    pinner = pinner_for(scope.files, keys, scope.credentials)
    if plan.image and plan.protocol > 1:
        from accelbench_provider.provisioners.google.images import find_image

        if int(find_image(plan.image, pinner.google()).labels[PROTOCOL_LABEL]) < plan.protocol:
            raise SpecError(
                f"{plan.image} has a runner that is too old for this workload's keys. "
                "Build it again with `accelbench image build`."
            )
    return pinner.pinned(plan, target.is_remote)
