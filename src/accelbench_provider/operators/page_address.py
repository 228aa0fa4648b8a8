"""The URL of a report on accelbench's page in Airflow, for messages that are read elsewhere."""

from __future__ import annotations

from urllib.parse import quote

from airflow import __version__ as airflow_version
from airflow.providers.common.compat.sdk import conf

# Airflow 2's default, which nobody else can open.
_UNSET = "http://localhost:8080"


def report_url(fleet: str, run: str) -> str | None:
    """Return the URL of a run's report, or None if Airflow's base URL does not name a host."""
    section = "webserver" if airflow_version.startswith("2.") else "api"
    base = (conf.get(section, "base_url", fallback="") or "").rstrip("/")
    if not base.startswith(("http://", "https://")) or (section, base) == ("webserver", _UNSET):
        return None
    return f"{base}/accelbench/reports/{quote(fleet)}/{quote(run)}"
