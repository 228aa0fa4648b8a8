"""Operator links: the buttons on a task's page. Their URLs are also in the task's log."""

from __future__ import annotations

from typing import Any, ClassVar
from urllib.parse import quote

from airflow.providers.common.compat.sdk import BaseOperatorLink, XCom

from accelbench_provider.protocol.layout import GroupFiles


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
