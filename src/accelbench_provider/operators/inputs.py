"""The part of `plan` that fetches a workload's inputs, with Airflow's connections."""

from __future__ import annotations

import functools
from typing import Any

from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook

from accelbench_provider.errors import SpecError
from accelbench_provider.inputs.pinning import Pinner
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import Target
from accelbench_provider.wire.plan import PROTOCOL_LABEL, Plan


def with_inputs(plan: Plan, target: Target, settings: Settings, scope: Scope) -> Plan:
    def own(key: str) -> Any:
        return getattr(target, key, None) or getattr(settings, key)

    google = functools.partial(
        scope.credentials.google, own("connection"), own("impersonation_chain")
    )
    if plan.image and plan.protocol > 1:
        from accelbench_provider.provisioners.google.images import find_image

        if int(find_image(plan.image, google()).labels[PROTOCOL_LABEL]) < plan.protocol:
            raise SpecError(
                f"{plan.image} has a runner that is too old for this workload's keys. "
                "Build it again with `accelbench image build`."
            )
    return Pinner(scope.files, own("project"), google, _password).pinned(plan, target.is_remote)


def _password(connection: str) -> str | None:
    try:
        found = BaseHook.get_connection(connection)
    except AirflowNotFoundException:
        return None
    return f"{found.login}:{found.password}" if found.login and found.password else found.password
