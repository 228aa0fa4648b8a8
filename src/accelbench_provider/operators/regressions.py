"""`regressions`: the nightly look at a fleet's history."""

from __future__ import annotations

import time
from typing import Any

from airflow.providers.common.compat.sdk import BaseOperator

from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.operators.base import (
    TaskFailed,
    configured_settings,
    final_errors,
    outlasting,
    run_of,
)
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.verdicts import RegressionOptions


class RegressionsOperator(BaseOperator):
    """Fails in the one run that first confirms a regression.

    The XCom `changes` has what this run announces, as `accelbench regressions` prints it in JSON.
    """

    def __init__(
        self, *, options: RegressionOptions, benchmark_settings: Settings, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.options = options
        self.benchmark_settings = benchmark_settings

    def execute(self, context: Any) -> None:
        from accelbench_provider.provisioners.base import store_opener
        from accelbench_provider.reporting import changes
        from accelbench_provider.results.regressions import check_night

        with final_errors():
            settings = self.benchmark_settings.over(configured_settings())
            opener = store_opener(AirflowCredentials(), settings)
            store, run = opener(settings.require("results")), run_of(self.dag_id, context, settings)
            night = outlasting(
                lambda: check_night(store, run, self.options, time.time(), self._warn), self._warn
            )
        self.log.info("%s", changes.of_the_night(night))
        context["ti"].xcom_push("changes", changes.as_json(night.announced)["changes"])
        if night.has_failed:
            raise TaskFailed(changes.as_markdown(night.announced))

    def _warn(self, message: str) -> None:
        self.log.warning("%s", message)
