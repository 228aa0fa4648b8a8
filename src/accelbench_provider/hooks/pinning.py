"""What fetches a workload's inputs with Airflow's connections, for `plan` and for a referee."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from accelbench_provider.hooks.credentials import password_of
from accelbench_provider.inputs.pinning import Pinner
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.provisioners.base import Credentials
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.targets.google import GoogleTarget


def pinner_for(
    files: GroupFiles, settings: Mapping[str, Any], target: Target, credentials: Credentials
) -> Pinner:
    """Secret Manager is reached with a target's own keys only if they are Google's."""
    own = target.model_dump(exclude_none=True) if isinstance(target, GoogleTarget) else {}
    keys = {**settings, **own}
    reach = (keys.get("connection"), keys.get("impersonation_chain"))
    google = functools.partial(credentials.google, *reach)
    return Pinner(files, keys.get("project"), google, password_of)
