"""`doctor` as a task, which checks the workers' own identity and Airflow's own settings."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import BaseOperator

from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.operators.base import TaskFailed, configured_settings, final_errors
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.settings import Settings

# Seconds since the reaper's last pass, after which it counts as not running.
MAX_REAPER_SILENCE = 2 * 3600.0


class DoctorOperator(BaseOperator):
    """Logs the result of every check of one fleet file, and fails unless all of them are ok."""

    def __init__(self, *, fleet: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fleet = fleet

    def execute(self, context: Any) -> None:
        from accelbench_provider.doctor.checks import check_fleet, passed, summary
        from accelbench_provider.provisioners.check_results import run_check
        from accelbench_provider.spec.offline_rendering import rendered_groups

        with final_errors():
            fleet = load_fleet(Path(self.fleet))
            settings = fleet.settings.over(configured_settings())
            selections = apply_form(rendered_groups(fleet), {}, settings.default_models)
        results = []
        for result in check_fleet(selections, settings, AirflowCredentials()):
            self.log.info("%s", result)
            results.append(result)
        if any(s.target.is_remote and not s.skipped for s in selections.values()):
            results.append(run_check("reaper", fleet.name, _check_reaper, settings))
            self.log.info("%s", results[-1])
        if not passed(results):
            problems = (str(result) for result in results if result.status != "ok")
            raise TaskFailed("\n".join([summary(results), *problems]))
        self.log.info("%s", summary(results))


def _check_reaper(settings: Settings) -> str:
    """Check that a reaper ran recently, whether from its DAG or from a timer outside Airflow."""
    from accelbench_provider.auth.stores import store_opener
    from accelbench_provider.lifecycle.locations import last_reaped
    from accelbench_provider.provisioners.check_results import CheckFailed

    store = store_opener(AirflowCredentials(), settings)(settings.require("results"))
    last = last_reaped(store, settings.installation_id)
    if last is None or time.time() - last > MAX_REAPER_SILENCE:
        since = "" if last is None else f" since {timestamp(last)}"
        raise CheckFailed(
            f"no reaper has visited {store.url}{since}, so a lost machine may be left running",
            "Deploy reaper_dag with this fleet's file, unpause it, and trigger it once.",
        )
    return f"it last ran at {timestamp(last)}"
