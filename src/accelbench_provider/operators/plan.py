"""The `plan` task. It rents nothing, so it is where mistakes should be found."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import AirflowSkipException

from accelbench_provider.errors import (
    AccelbenchError,
    FormatError,
    SpecError,
    StoreDenied,
    StoreError,
)
from accelbench_provider.operators.base import GroupOperator, final_errors
from accelbench_provider.operators.links import ResultsLink
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import Target, parse_target

if TYPE_CHECKING:
    from accelbench_provider.inputs.pinning import Pinner
    from accelbench_provider.protocol.comparison import ComparisonPlan
    from accelbench_provider.protocol.layout import GroupFiles
    from accelbench_provider.protocol.plan import Plan
    from accelbench_provider.spec.form import Selection
    from accelbench_provider.spec.group import Group
    from accelbench_provider.spec.planning import Run
    from accelbench_provider.spec.rendering import Pieces

# After this many seconds, `plan` stops looking for other runs' expired machines.
SWEEP_TIMEOUT = 120.0


class PlanOperator(GroupOperator):
    """Resolves the templates, the trigger form and the image, and writes `plan.json` once."""

    template_fields = ("templates",)
    template_fields_renderers = {"templates": "json"}  # noqa: RUF012
    operator_extra_links = (ResultsLink(),)

    def __init__(self, *, has_form: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.has_form = has_form
        # Airflow does not serialize custom fields, and the plugin's page needs these settings.
        given = self.benchmark_settings.model_dump(mode="json", exclude_none=True)
        self.doc_json = json.dumps({"accelbench": given})
        # Airflow shows this field, and makes the task of each XComArg in it an upstream one.
        self.templates: dict[str, Any] = {
            value.place: str(value.template)
            if value.template.argument is None
            else value.template.argument
            for value in self.benchmark_group.templates()
        }
        self._rendered: dict[str, Pieces] | SpecError | None = None

    def render_template_fields(self, context: Any, jinja_env: Any = None) -> None:
        """Render the templates in Airflow's place, which leaves any error for `execute`.

        There it is not retried, is noted for the report, and spares a target that is skipped.
        """
        if not (values := self.benchmark_group.templates()):
            self._rendered = {}
            return
        from accelbench_provider.operators.templating import render

        shown: dict[str, Pieces] = {}
        try:
            shown = self._stored_results(context) or render(self.benchmark_group, self.dag, context)
            self._rendered = shown
        except SpecError as error:
            self._rendered = error
        self.templates = {v.place: "".join(shown.get(v.template, [v.template])) for v in values}

    def _stored_results(self, context: Any) -> dict[str, Pieces]:
        """Return what an earlier try rendered. Its plan stands, so that is what Airflow shows."""
        from accelbench_provider.protocol.layout import PLAN
        from accelbench_provider.protocol.plan import Plan

        with contextlib.suppress(AccelbenchError):
            if plan := self.group_files(context).get(PLAN, Plan):
                return plan.rendered
        return {}

    def _results(self, context: Any) -> dict[str, Pieces]:
        """Return the templates' results. Raises `SpecError` if one cannot be used."""
        if self._rendered is None:
            self.render_template_fields(context)
        if isinstance(self._rendered, SpecError):
            raise self._rendered
        return self._rendered or {}

    def execute(self, context: Any) -> None:
        from accelbench_provider.protocol.layout import PLAN
        from accelbench_provider.protocol.plan import Plan
        from accelbench_provider.results.storage.unplanned import note_expected

        with final_errors():
            settings = self.resolve_settings()
            run, files = self.locate(context, settings)
            try:
                files.store.check_writable()
            except StoreDenied as error:
                raise SpecError(f"{error} Fix that, or choose another results location.") from None
            if files.get(PLAN, Plan) is None:
                note_expected(files.store, files.fleet, files.run, self._count_groups(context))
                with _recording_why_unplanned(files):
                    files.put(PLAN, self._plan(context, settings, run, files))
            elif self.templates:
                self.warn("This run keeps its first plan. For new values, trigger a new run.")
            self.after_storing(files, plan := files.plan())
        count = len(plan.experiments()) if plan.is_resolved else "a yet unknown number of"
        self.log.info("Run %s has %s experiments on this target: %s", run.id, count, files.url())
        ResultsLink.persist(context, files)
        try:
            self._sweep(context, settings, files, plan)
        except Exception as error:
            self.warn(f"Could not look for expired machines: {error}")

    def _sweep(self, context: Any, settings: Settings, files: GroupFiles, plan: Plan) -> None:
        """Delete this installation's expired resources. Only the run's first target does this."""
        from accelbench_provider.lifecycle.fleet_reaper import describe
        from accelbench_provider.lifecycle.reaper import ExpirySweep, Reaper
        from accelbench_provider.operators.mapping import folder_name

        first = next(k for k, s in self._selections(context, settings).items() if not s.skipped)
        if files.target not in (first, folder_name(first, 0)):
            return
        sweep = ExpirySweep(plan.emulated, time.time() + SWEEP_TIMEOUT)
        targets = [parse_target(plan.target_spec)]
        result = Reaper(
            files.store, plan.installation, targets, self.credentials, sweep=sweep
        ).reap()
        for line in describe(result) if result.candidates else ():
            self.log.info("%s", line)
        for problem in result.problems:
            self.warn(f"Other runs' machines may be left: {problem}")

    def build_plan(
        self,
        selection: Selection,
        form: dict[str, Any],
        settings: Settings,
        run: Run,
        files: GroupFiles,
    ) -> Plan:
        """Return the target's plan. Untrusted code is given a sandbox, or else refused."""
        from accelbench_provider.inputs.screening import sandbox_if_untrusted

        pinner = replace(task_pinner(self, files, selection.target), trust=selection.trust)
        selection = sandbox_if_untrusted(selection, pinner, self.credentials.emulated)
        return self.check_and_pin(selection, settings, run, files)

    def after_storing(self, files: GroupFiles, plan: Plan) -> None:
        """Do nothing. A subclass acts here once the plan is stored, and again on each retry."""

    def check_and_pin(
        self,
        selection: Selection,
        settings: Settings,
        run: Run,
        files: GroupFiles,
        comparison: ComparisonPlan | None = None,
    ) -> Plan:
        """Make the plan, have the provisioner check it, and fetch and pin its inputs."""
        from accelbench_provider.inputs.screening import describe
        from accelbench_provider.provisioners import provisioner_for
        from accelbench_provider.provisioners.base import Scope
        from accelbench_provider.spec.planning import make_plan

        if selection.sandbox:
            self.log.info("This runs in a sandbox: %s.", describe(selection.sandbox.commits))
        target = selection.target.resolved(settings, selection.workloads)
        plan = make_plan(
            run, selection.workloads, target, selection.smoke, self.credentials.emulated
        )
        plan = replace(
            plan,
            target=selection.recorded_as,
            contest=comparison,
            sandbox=selection.sandbox,
            is_narrowed=selection.is_narrowed,
        )
        plan = provisioner_for(target, Scope(run.installation, files, self.credentials)).check(plan)
        return task_pinner(self, files, target).pinned(plan, target.is_remote)

    def _plan(self, context: Any, settings: Settings, run: Run, files: GroupFiles) -> Plan:
        from accelbench_provider.operators.mapping import recorded_as
        from accelbench_provider.provisioners.base import ProvisionError
        from accelbench_provider.results.usage import earlier_durations

        selections = self._selections(context, settings)
        selection = selections[label := self.benchmark_group.target.label]
        rendered = {} if selection.skipped else self._results(context)
        if rendered:
            from accelbench_provider.spec.rendering import with_results

            own = with_results(self.benchmark_group, rendered)
            unrendered, selection = selection, self._selections(context, settings, own)[label]
            # A template may read the form's release, which is no less an override for that.
            if _form(context).get("release") != self.dag.params.dump().get("release"):
                selection = replace(selection, overrides=unrendered.overrides)
            for place, result in self.templates.items():
                self.log.info("%s is %r", place, result)
        if selection.skipped:
            raise AirflowSkipException(f"{files.target} is skipped: {selection.skipped}.")
        share = self._cost_share(selections, settings, context)
        try:
            plan = self.build_plan(selection, _form(context), settings, run, files)
        except ProvisionError as error:
            if error.cause == "fatal":
                raise SpecError(str(error)) from None
            raise
        plan = replace(plan, rendered=rendered) if rendered else plan
        plan = replace(plan, target=recorded_as(self, context, plan.target))
        return replace(plan, cost_share=share, durations=earlier_durations(files, plan))

    def _cost_share(
        self, selections: dict[str, Selection], settings: Settings, context: Any
    ) -> float:
        """Return this group's fraction of `max_cost`. Those of a run's groups add up to 1."""
        from accelbench_provider.lifecycle.budget import check_share, cost_shares
        from accelbench_provider.operators.mapping import count_copies

        plans = {task.benchmark_group.target.label: task for task in self._plan_tasks()}
        # All groups must divide alike, so a count comes from an XCom only if they all can read it.
        mapped = {id(task.get_closest_mapped_task_group()) for task in plans.values()}
        shared = context if len(mapped) == 1 else None
        copies = {label: count_copies(task, shared) for label, task in plans.items()}
        known = {label: count for label, count in copies.items() if count is not None}
        label, own = self.benchmark_group.target.label, count_copies(self, context) or 1
        share = cost_shares(selections, settings, known)[label] / own
        check_share(selections[label], settings, share)
        return share

    def _count_groups(self, context: Any) -> int:
        """Count the run's groups. One that is mapped over another group's XCom counts once."""
        from accelbench_provider.operators.mapping import count_copies

        own = self.get_closest_mapped_task_group()
        counts = (
            count_copies(task, context if task.get_closest_mapped_task_group() is own else None)
            for task in self._plan_tasks()
        )
        return sum(1 if count is None else count for count in counts)

    def _plan_tasks(self) -> list[PlanOperator]:
        return [task for task in self.dag.tasks if isinstance(task, PlanOperator)]

    def _selections(
        self, context: Any, settings: Settings, own: Group | None = None
    ) -> dict[str, Selection]:
        """Apply this run's form to each of the DAG's targets. Raises `SpecError` if it is wrong.

        `own` stands in for this task's group, once that is rendered.
        """
        from accelbench_provider.spec.form import (
            apply_form,
            form_keys,
            refuse_near_misses,
            refuse_unknown_keys,
        )

        groups = [
            own if own and task.task_id == self.task_id else task.benchmark_group
            for task in self._plan_tasks()
        ]
        given = dict(context["dag_run"].conf or {})
        refuse = refuse_unknown_keys if self.has_form else refuse_near_misses
        refuse(given, [*form_keys(groups), *self.dag.params])
        selections = apply_form(groups, _form(context), settings.default_models)
        label = self.benchmark_group.target.label
        for later in self._skipped_with_it() if selections[label].skipped else ():
            if not selections[later].skipped:
                raise SpecError(
                    f"{later} comes after {label} in this DAG, and would be skipped along with it. "
                    f"Run {label} too, or set the trigger_rule of its `plan` to none_failed."
                )
        return selections

    def _skipped_with_it(self) -> list[str]:
        """List the later targets that Airflow skips whenever it skips this one."""
        later = (task for task in self.get_flat_relatives() if isinstance(task, PlanOperator))
        return [t.benchmark_group.target.label for t in later if t.trigger_rule == "all_success"]


def task_pinner(task: GroupOperator, files: GroupFiles, target: Target) -> Pinner:
    """Return a `Pinner` that fetches inputs through Airflow's connections."""
    from accelbench_provider.hooks.pinning import pinner_for

    return pinner_for(files, task.resolve_settings().model_dump(), target, task.credentials)


def _form(context: Any) -> dict[str, Any]:
    return {**dict(context["params"]), **dict(context["dag_run"].conf or {})}


@contextlib.contextmanager
def _recording_why_unplanned(files: GroupFiles) -> Iterator[None]:
    """Store why planning failed or was skipped, so that the report can show this target."""
    from accelbench_provider.results.storage.unplanned import Unplanned, note_unplanned

    try:
        yield
    except (AccelbenchError, AirflowSkipException) as error:
        is_skipped = isinstance(error, AirflowSkipException)
        may_retry = not (is_skipped or isinstance(error, SpecError | FormatError))
        with contextlib.suppress(StoreError):
            note_unplanned(files, Unplanned(is_skipped, str(error), may_retry))
        raise
