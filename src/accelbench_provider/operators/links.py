"""Operator links: the buttons on a task's page. Their URLs are also in the task's log."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote, urlsplit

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
        """Link to an address, unless it is a file's path, which no browser would follow."""
        if address.startswith(("http://", "https://")):
            cls._store(context, address)

    @classmethod
    def persist_page(cls, context: Any, fleet: str, run: str) -> None:
        """Link to a run's report on the Benchmarks page, if a task of the DAG writes one.

        With no base URL the link is a path, which Airflow's pages resolve against their own host.
        """
        # Outside the targets' groups, only the report's own tasks have this link.
        ours = (task for task in context["dag"].tasks if hasattr(task, "benchmark_settings"))
        others = (task for task in ours if not hasattr(task, "benchmark_group"))
        links = (link for task in others for link in task.operator_extra_links)
        if any(isinstance(link, cls) for link in links):
            path = urlsplit(_base_url()).path + _report_path(fleet, run)
            cls._store(context, report_url(fleet, run) or path)


def report_url(fleet: str, run: str) -> str | None:
    """Return a report's URL on the page in Airflow, or None if no base URL names a host."""
    base = _base_url()
    return base + _report_path(fleet, run) if base.startswith(("http://", "https://")) else None


def _base_url() -> str:
    section = "webserver" if airflow_version.startswith("2.") else "api"
    base = (conf.get(section, "base_url", fallback="") or "").rstrip("/")
    return "" if (section, base) == ("webserver", _UNSET) else base


def _report_path(fleet: str, run: str) -> str:
    return f"/accelbench/reports/{quote(fleet)}/{quote(run)}"
