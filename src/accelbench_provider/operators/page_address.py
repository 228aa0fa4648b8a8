"""Where the page inside Airflow shows a report, for links that are read outside Airflow."""

from __future__ import annotations

from urllib.parse import quote

from airflow import __version__ as airflow_version
from airflow.providers.common.compat.sdk import conf

# Airflow 2's default, which nobody else can open.
_UNSET = "http://localhost:8080"


def report_url(fleet: str, run: str) -> str | None:
    """None unless Airflow's base URL has been set, with its host."""
    section = "webserver" if airflow_version.startswith("2.") else "api"
    base = (conf.get(section, "base_url", fallback="") or "").rstrip("/")
    if not base.startswith(("http://", "https://")) or (section, base) == ("webserver", _UNSET):
        return None
    return f"{base}/accelbench/reports/{quote(fleet)}/{quote(run)}"
