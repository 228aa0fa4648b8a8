"""Building the `Pinner` that fetches a workload's inputs with Airflow's connections."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from accelbench_provider.auth.base import Credentials
from accelbench_provider.hooks.credentials import password_of
from accelbench_provider.inputs.pinning import Pinner
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.targets.google import GoogleTarget

if TYPE_CHECKING:
    from accelbench_provider.auth.google import GoogleAccess


def pinner_for(
    files: GroupFiles, settings: Mapping[str, Any], target: Target, credentials: Credentials
) -> Pinner:
    """Return a pinner for `plan` or for a comparison's controller.

    It reaches Secret Manager with the target's own connection if the target is on Google Cloud, and
    otherwise with the one in the settings.
    """
    own = target.model_dump(exclude_none=True) if isinstance(target, GoogleTarget) else {}
    keys = {**settings, **own}

    def google() -> GoogleAccess:
        from accelbench_provider.auth.google import GoogleAccess

        return credentials.open(
            GoogleAccess, keys.get("connection"), keys.get("impersonation_chain")
        )

    return Pinner(files, keys.get("project"), google, password_of)
