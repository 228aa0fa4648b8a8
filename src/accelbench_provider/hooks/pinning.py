"""What fetches a workload's inputs with Airflow's connections, for `plan` and for a referee."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from accelbench_provider.hooks.credentials import password_of
from accelbench_provider.inputs.pinning import Pinner
from accelbench_provider.provisioners.base import Credentials
from accelbench_provider.wire.layout import GroupFiles


def pinner_for(files: GroupFiles, keys: Mapping[str, Any], credentials: Credentials) -> Pinner:
    """`keys` are a target's, over the settings."""
    reach = (keys.get("connection"), keys.get("impersonation_chain"))
    google = functools.partial(credentials.google, *reach)
    return Pinner(files, keys.get("project"), google, password_of)
