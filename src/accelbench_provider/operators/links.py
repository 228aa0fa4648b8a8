"""Operator links: the buttons on a task's page. Their URLs are also in the task's log."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

from airflow import __version__ as airflow_version
from airflow.providers.common.compat.sdk import BaseOperatorLink, XCom, conf

if TYPE_CHECKING:
    from accelbench_provider.protocol.layout import GroupFiles


# Airflow 2's default base URL, which nobody else can open.
_UNSET = "http://localhost:8080"


class _StoredLink(BaseOperatorLink):
    """A link whose URL the task has stored in the XCom `key`."""

    key: ClassVar[str]

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(XCom.get_value(key=self.key, ti_key=ti_key) or "")

    @classmethod
    def _store(cls, context: Any, url: str | None) -> None:
        if url:
            context["ti"].xcom_push(key=cls.key, value=url)


class ConsoleLink(_StoredLink):
    name = "Cloud console"
    key = "console_url"

    @classmethod
    def persist(cls, context: Any, url: str | None) -> None:
        cls._store(context, url)


class ResultsLink(_StoredLink):
    """Opens the group's folder in its bucket's console. A local folder gets no link."""

    name = "Results"
    key = "results_url"

    @classmethod
    def persist(cls, context: Any, files: GroupFiles) -> None:
        scheme, _, path = files.url().partition("://")
        if scheme == "gs":
            cls._store(context, f"https://console.cloud.google.com/storage/browser/{quote(path)}")
        elif scheme == "s3":
            bucket, _, prefix = path.rstrip("/").partition("/")
            console = "https://console.aws.amazon.com/s3/buckets"
            cls._store(context, f"{console}/{bucket}?prefix={quote(prefix)}/")


class ReportLink(_StoredLink):
    name = "Report"
    key = "report_url"

    @classmethod
    def persist(cls, context: Any, address: str) -> None:
        if address.startswith("https://"):
            cls._store(context, address)


def report_url(fleet: str, run: str) -> str | None:
    """Return a report's URL on the page in Airflow, or None if no base URL names a host."""
    section = "webserver" if airflow_version.startswith("2.") else "api"
    base = (conf.get(section, "base_url", fallback="") or "").rstrip("/")
    if not base.startswith(("http://", "https://")) or (section, base) == ("webserver", _UNSET):
        return None
    return f"{base}/accelbench/reports/{quote(fleet)}/{quote(run)}"
