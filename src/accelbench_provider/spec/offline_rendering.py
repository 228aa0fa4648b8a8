"""Renders a fleet file's templates with no Airflow, so that their mistakes are found early."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from typing import Any

from accelbench_provider.errors import KeyPath
from accelbench_provider.spec.fleet import Fleet
from accelbench_provider.spec.form import form_keys
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.names import suggest

# What only a task's context has, in Airflow 2 or 3. A template that reads one is left to `plan`.
_AIRFLOW_VARIABLES = """
    conn dag dag_run data_interval_end data_interval_start expanded_ti_count inlet_events inlets
    macros map_index_template outlet_events outlets params partition_key partition_date
    prev_data_interval_end_success prev_data_interval_start_success prev_end_date_success
    prev_start_date_success run_id task task_instance task_instance_key_str task_reschedule_count
    test_mode ti triggering_asset_events triggering_dataset_events var
""".split()  # noqa: SIM905
_AIRFLOW_FILTERS = ("ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz")


def rendered_groups(fleet: Fleet, form: Mapping[str, Any] | None = None) -> list[Group]:
    """Return the fleet's groups, with the templates rendered that read only the date and `form`.

    The others are checked for their syntax and their variables. Raises `SpecError` with the line.
    """
    groups = [Group(fleet.workloads, target, fleet.comparison) for target in fleet.targets]
    if not any(group.templates() for group in groups):
        return groups
    from accelbench_provider.spec.rendering import TemplateError

    try:
        return list(_render(groups, form))
    except TemplateError as error:
        error.path = next(_paths_of(error.template, fleet.document.value), ())
        raise fleet.document.located(error) from None


def _render(groups: list[Group], form: Mapping[str, Any] | None) -> Iterator[Group]:
    import jinja2.sandbox

    from accelbench_provider.spec.rendering import (
        Renderer,
        TemplateError,
        date_variables,
        with_results,
    )

    context = date_variables(datetime.now(timezone.utc))
    if form is not None:
        defaults = {key: value for w in groups[0].workloads for key, value in w.params.items()}
        context["params"] = {**dict.fromkeys(form_keys(groups)), "smoke": False, **defaults, **form}
    environment = jinja2.sandbox.SandboxedEnvironment(undefined=jinja2.StrictUndefined)
    for name in _AIRFLOW_FILTERS:
        environment.filters[name] = lambda time, name=name: date_variables(time)[name]
    renderer, known = Renderer(environment, context, {}), [*context, *_AIRFLOW_VARIABLES]
    for group in groups:
        rendered = {}
        for value in group.templates():
            names = renderer.variables(value)
            for name in sorted(names - {*known}):
                problem = f"reads {name!r}, which Airflow does not define. {suggest(name, known)}"
                raise TemplateError(value, problem)
            if names <= context.keys():
                rendered[str(value.template)] = renderer.render(value)
        yield with_results(group, rendered)


def _paths_of(text: str, value: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _paths_of(text, item, (*path, key))
    elif value == text:
        yield path
