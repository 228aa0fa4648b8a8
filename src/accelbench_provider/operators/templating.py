"""Renders a group's templates with the context of its `plan` task."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import redact

from accelbench_provider.operators.base import time_of
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.rendering import Renderer, date_variables, with_results

if TYPE_CHECKING:
    from accelbench_provider.spec.rendering import Pieces


def render(group: Group, dag: Any, context: Any) -> dict[str, Pieces]:
    """Return the results of the group's templates. Raises `SpecError` if one cannot be used."""
    renderer = Renderer(
        # Never the native environment, which would read the release 2.10 as the number 2.1.
        dag.get_template_env(force_sandboxed=True),
        context,
        # Airflow 3 leaves these undefined in a run that was triggered with no logical date.
        date_variables(time_of(context)),
        has_secret=lambda text: redact(text) != text,
    )
    values = {str(value.template): value for value in group.templates()}
    rendered = {text: renderer.render(value) for text, value in values.items()}
    with_results(group, rendered)
    return rendered
