"""What the tasks of a group have in common."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

from airflow.providers.common.compat.sdk import AirflowFailException, BaseOperator, conf

from accelbench_provider.errors import (
    AccelbenchError,
    FormatError,
    SpecError,
    StoreDenied,
    StoreError,
)
from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.spec.form import Group
from accelbench_provider.spec.planning import Run
from accelbench_provider.spec.settings import Settings
from accelbench_provider.stores import Store

T = TypeVar("T")

RETRIES = 3
# Airflow spends these too: on a killed worker, and on a trigger that fires very soon.
WAITING_RETRIES = 10
RETRY_DELAY = timedelta(seconds=15)
QUICK_TASK_TIMEOUT = timedelta(minutes=15)
STORE_TIMEOUT = 600.0


class TaskFailed(AccelbenchError, AirflowFailException):
    """Fails a task with no retry, because trying again would give the same answer."""


@contextmanager
def final_errors() -> Iterator[None]:
    try:
        yield
    except (SpecError, FormatError) as error:
        raise TaskFailed(str(error)) from None


def configured_settings() -> Settings:
    return Settings.from_configuration(lambda key: conf.get("accelbench", key, fallback=None))


def run_of(dag_id: str, context: Any, settings: Settings) -> Run:
    dag_run = context["dag_run"]
    # Unlike its start date, these survive a clear. Airflow 2 has only the second.
    time = getattr(dag_run, "run_after", None) or dag_run.logical_date
    return Run(dag_id, settings.installation_id, time, dag_run.run_id)


def outlasting(work: Callable[[], T], log: Callable[[str], None]) -> T:
    """Repeat a quick task's work while the store is out of reach. Its retries come on top."""
    deadline = time.monotonic() + STORE_TIMEOUT
    while True:
        try:
            return work()
        except StoreError as error:
            if isinstance(error, StoreDenied | FormatError) or time.monotonic() >= deadline:
                raise
            log(f"{error} Trying again.")
            time.sleep(RETRY_DELAY.total_seconds())


class StoreOperator(BaseOperator):
    """Works out from the DAG run alone where its results are, so it needs no XCom.

    No field is a template: users' text reaches the workload exactly as they wrote it.
    """

    def __init__(self, *, benchmark_settings: Settings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.benchmark_settings = benchmark_settings

    @functools.cached_property
    def credentials(self) -> AirflowCredentials:
        return AirflowCredentials()

    def warn(self, message: str) -> None:
        self.log.warning("%s", message)

    def resolve_settings(self) -> Settings:
        return self.benchmark_settings.over(configured_settings())

    def open_store(self, location: str, settings: Settings) -> Store:
        from accelbench_provider.auth.stores import store_opener

        return store_opener(self.credentials, settings)(location)

    def open_results(self, context: Any, settings: Settings) -> tuple[Run, Store]:
        run = run_of(self.dag_id, context, settings)
        return run, self.open_store(settings.require("results"), settings)


class GroupOperator(StoreOperator):
    """A task of one target."""

    def __init__(self, *, benchmark_group: Group, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.benchmark_group = benchmark_group

    def locate(self, context: Any, settings: Settings) -> tuple[Run, GroupFiles]:
        run, store = self.open_results(context, settings)
        return run, GroupFiles(store, run.fleet, run.id, self.benchmark_group.target.label)

    def group_files(self, context: Any) -> GroupFiles:
        return self.locate(context, self.resolve_settings())[1]
