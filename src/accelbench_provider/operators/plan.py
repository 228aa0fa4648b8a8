"""`plan`: the setup task. It rents nothing, so it is where mistakes should be found."""

from __future__ import annotations

from typing import Any

from airflow.providers.common.compat.sdk import AirflowSkipException

from accelbench_provider.errors import SpecError, StoreError
from accelbench_provider.operators.base import GroupOperator, final_errors
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.form import Selection, apply_form, form_keys, refuse_unknown_keys
from accelbench_provider.spec.planning import make_plan
from accelbench_provider.spec.settings import Settings
from accelbench_provider.wire.layout import PLAN
from accelbench_provider.wire.plan import Plan


class PlanOperator(GroupOperator):
    """Resolves the trigger form and the settings, and writes `plan.json` once."""

    def __init__(self, *, has_form: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.has_form = has_form

    def execute(self, context: Any) -> None:
        with final_errors():
            settings = self.resolve_settings()
            run, files = self.locate(context, settings)
            try:
                files.store.check_writable()
            except StoreError as error:
                raise SpecError(f"{error} Choose another results location.") from None
            if files.get(PLAN, Plan) is None:
                selection = self._selection(context, settings)
                if selection.skipped:
                    raise AirflowSkipException(f"{files.target} is skipped: {selection.skipped}.")
                target = selection.target.resolved(settings)
                plan = make_plan(run, selection.workloads, target, selection.smoke)
                files.put(PLAN, provisioner_for(target, Scope(run.installation, files)).check(plan))
            count = len(files.plan().experiments())
        self.log.info("Run %s has %d experiments on this target: %s", run.id, count, files.url())

    def _selection(self, context: Any, settings: Settings) -> Selection:
        groups = [task.benchmark_group for task in self.dag.tasks if isinstance(task, PlanOperator)]
        given = dict(context["dag_run"].conf or {})
        if self.has_form:
            refuse_unknown_keys(given, [*form_keys(groups), *self.dag.params])
        form = {**dict(context["params"]), **given}
        selections = apply_form(groups, form, settings.default_models)
        return selections[self.benchmark_group.target.label]
