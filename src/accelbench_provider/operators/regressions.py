"""The `regressions` task, which looks for changes in a fleet's history after each run."""

from __future__ import annotations

import time
from typing import Any

from accelbench_provider.operators.base import StoreOperator, TaskFailed, final_errors
from accelbench_provider.spec.verdicts import RegressionOptions


class RegressionsOperator(StoreOperator):
    """Fails in the one run that first confirms a regression, and while recent records are lost.

    The XComs `changes`, `suite` and `stopped` list what this run announces, in the form that
    `accelbench regressions --format json` prints.
    """

    def __init__(self, *, options: RegressionOptions, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options = options

    def execute(self, context: Any) -> None:
        from accelbench_provider.reporting import changes
        from accelbench_provider.results.history.regressions import check_regressions

        with final_errors():
            run, store = self.open_results(context, self.resolve_settings())
            night = self.retrying(
                lambda: check_regressions(store, run, self.options, time.time(), self.warn)
            )
        self.log.info("%s", changes.describe_check(night))
        announced = changes.as_json(night.announced)
        for key in ("changes", "suite", "stopped"):
            context["ti"].xcom_push(key, announced[key])
        if night.has_failed:
            raise TaskFailed("\n".join([*night.lost, changes.as_markdown(night.announced)]))
