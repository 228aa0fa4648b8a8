"""`doctor` as a task, so that what is tested is the workers' identity and Airflow's settings."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import BaseOperator

from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.operators.base import TaskFailed, configured_settings, final_errors
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.form import Group, apply_form
from accelbench_provider.spec.settings import Settings

MAX_REAPER_SILENCE = 2 * 3600.0


class DoctorOperator(BaseOperator):
    """Logs every finding for one fleet file, and fails unless all of them are ok."""

    def __init__(self, *, fleet: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fleet = fleet

    def execute(self, context: Any) -> None:
        from accelbench_provider.doctor.checks import check_fleet
        from accelbench_provider.doctor.findings import attempt, passed, summary

        with final_errors():
            fleet = load_fleet(Path(self.fleet))
            settings = fleet.settings.over(configured_settings())
            groups = [Group(fleet.workloads, target) for target in fleet.targets]
            selections = apply_form(groups, {}, settings.default_models)
        findings = []
        for finding in check_fleet(selections, settings, AirflowCredentials()):
            self.log.info("%s", finding)
            findings.append(finding)
        if any(s.target.is_remote and not s.skipped for s in selections.values()):
            findings.append(attempt("reaper", fleet.name, lambda: _check_reaper(settings)))
            self.log.info("%s", findings[-1])
        if not passed(findings):
            problems = (str(finding) for finding in findings if finding.status != "ok")
            raise TaskFailed("\n".join([summary(findings), *problems]))
        self.log.info("%s", summary(findings))


def _check_reaper(settings: Settings) -> str:
    """Go by the reaper's last visit, so that a paused DAG fails and a cron job passes."""
    from accelbench_provider.doctor.findings import Failed
    from accelbench_provider.lifecycle.locations import last_reaped
    from accelbench_provider.provisioners.base import store_opener

    store = store_opener(AirflowCredentials(), settings)(settings.require("results"))
    last = last_reaped(store, settings.installation_id)
    if last is None or time.time() - last > MAX_REAPER_SILENCE:
        since = "" if last is None else f" since {timestamp(last)}"
        raise Failed(
            f"no reaper has visited {store.url}{since}, so a lost machine may be left running",
            "Deploy reaper_dag with this fleet's file, unpause it, and trigger it once.",
        )
    return f"it last ran at {timestamp(last)}"
