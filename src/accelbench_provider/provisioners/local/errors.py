"""The error for a local runner that does not start."""

from __future__ import annotations

from accelbench_provider.provisioners.base import ProvisionError


def start_failure(reason: str, results: str) -> ProvisionError:
    """Describe the failure. With results in a bucket, missing credentials are a likely cause."""
    message = f"the runner did not start: {reason}"
    if "://" in results:
        message += "\nIt uses this machine's own credentials, and no Airflow connection."
    return ProvisionError("fatal", message)
