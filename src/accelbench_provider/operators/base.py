"""The base classes, errors and retry settings that accelbench's operators share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.providers.common.compat.sdk import AirflowFailException, BaseOperator, conf

from accelbench_provider.errors import (
    AccelbenchError,
    FormatError,
    SpecError,
    StoreDenied,
    StoreError,
)
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.settings import Settings
from accelbench_provider.stores import Store

if TYPE_CHECKING:
    from accelbench_provider.hooks.credentials import AirflowCredentials
    from accelbench_provider.protocol.layout import GroupFiles
    from accelbench_provider.spec.planning import Run

T = TypeVar("T")

RETRY_DELAY = timedelta(seconds=15)
QUICK_TASK_TIMEOUT = timedelta(minutes=15)
STORE_TIMEOUT = 600.0


class TaskFailed(AccelbenchError, AirflowFailException):
    """Fails a task with no retry, because trying again would give the same answer."""


@contextmanager
def final_errors() -> Iterator[None]:
    """Turn errors that a retry cannot cure into `TaskFailed`."""
    try:
        yield
    except (SpecError, FormatError) as error:
        raise TaskFailed(str(error)) from None


def configured_settings() -> Settings:
    """Return the settings in the `[accelbench]` section of Airflow's configuration."""
    return Settings.from_configuration(lambda key: conf.get("accelbench", key, fallback=None))


def time_of(context: Any) -> datetime:
    """Return the time of a task's DAG run. Unlike its start date, this survives clearing."""
    dag_run = context["dag_run"]
    # Airflow 2 has only `logical_date`.
    time: datetime = getattr(dag_run, "run_after", None) or dag_run.logical_date
    return time


def run_of(dag_id: str, context: Any, settings: Settings) -> Run:
    """Return the `Run` that a task's DAG run stands for. Every task of it gets the same."""
    from accelbench_provider.spec.planning import Run

    return Run(dag_id, settings.installation_id, time_of(context), context["dag_run"].run_id)


class StoreOperator(BaseOperator):
    """An operator that uses the results location, which it finds from the DAG run with no XCom."""

    def __init__(self, *, benchmark_settings: Settings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.benchmark_settings = benchmark_settings

    @functools.cached_property
    def credentials(self) -> AirflowCredentials:
        from accelbench_provider.hooks.credentials import AirflowCredentials

        return AirflowCredentials()

    def warn(self, message: str) -> None:
        self.log.warning("%s", message)

    def retrying(self, work: Callable[[], T]) -> T:
        """Call `work`, and repeat it for up to `STORE_TIMEOUT` while the store is unreachable.

        The task's own retries come on top of this.
        """
        import tenacity

        retry = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(StoreError)
            & tenacity.retry_if_not_exception_type((StoreDenied, FormatError)),
            stop=tenacity.stop_after_delay(STORE_TIMEOUT),
            wait=tenacity.wait_fixed(RETRY_DELAY),
            before_sleep=lambda state: self.warn(
                f"{state.outcome and state.outcome.exception()} Trying again."
            ),
            reraise=True,
        )
        return retry(work)

    def resolve_settings(self) -> Settings:
        """Return the DAG's settings, with gaps filled from Airflow's configuration."""
        return self.benchmark_settings.over(configured_settings())

    def open_store(self, location: str, settings: Settings) -> Store:
        from accelbench_provider.auth.stores import store_opener

        return store_opener(self.credentials, settings)(location)

    def open_results(self, context: Any, settings: Settings) -> tuple[Run, Store]:
        run = run_of(self.dag_id, context, settings)
        return run, self.open_store(settings.require("results"), settings)


class GroupOperator(StoreOperator):
    """One of the six tasks of a target's group."""

    def __init__(self, *, benchmark_group: Group, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.benchmark_group = benchmark_group

    def locate(self, context: Any, settings: Settings) -> tuple[Run, GroupFiles]:
        from accelbench_provider.operators.mapping import folder_of
        from accelbench_provider.protocol.layout import GroupFiles

        run, store = self.open_results(context, settings)
        return run, GroupFiles(store, run.fleet, run.id, folder_of(self, context))

    def group_files(self, context: Any) -> GroupFiles:
        return self.locate(context, self.resolve_settings())[1]
