"""`doctor` as a task, so that what is tested is the workers' identity and Airflow's settings."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import BaseOperator

from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.operators.base import TaskFailed, configured_settings, final_errors
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.form import Group, apply_form


class DoctorOperator(BaseOperator):
    """Logs every finding for one fleet file, and fails unless all of them are ok."""

    def __init__(self, *, fleet: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fleet = fleet

    def execute(self, context: Any) -> None:
        from accelbench_provider.doctor.examination import examine
        from accelbench_provider.doctor.findings import passed, summary

        with final_errors():
            fleet = load_fleet(Path(self.fleet))
            settings = fleet.settings.over(configured_settings())
            groups = [Group(fleet.workloads, target) for target in fleet.targets]
            selections = apply_form(groups, {}, settings.default_models)
        findings = []
        for finding in examine(selections, settings, AirflowCredentials()):
            self.log.info("%s", finding)
            findings.append(finding)
        if not passed(findings):
            problems = (str(finding) for finding in findings if finding.status != "ok")
            raise TaskFailed("\n".join([summary(findings), *problems]))
        self.log.info("%s", summary(findings))
