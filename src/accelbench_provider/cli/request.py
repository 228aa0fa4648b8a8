"""Combines a fleet file with the command line's options, and checks them as `plan` would."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelbench_provider.cli.credentials import store_at
from accelbench_provider.errors import SpecError
from accelbench_provider.lifecycle.budget import cost_shares
from accelbench_provider.protocol.secret_names import inherited_secrets
from accelbench_provider.protocol.secret_references import ENVIRONMENT, split
from accelbench_provider.spec.fleet import Fleet, load_fleet
from accelbench_provider.spec.form import (
    Selection,
    apply_form,
    form_keys,
    refuse_unknown_keys,
    typed_form,
)
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.offline_rendering import rendered_groups
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.stored_secrets import parameter_refusal
from accelbench_provider.spec.values import words
from accelbench_provider.stores import Store

# A shorter secret could appear in a parameter by chance.
MIN_SECRET_LENGTH = 10


@dataclass(frozen=True)
class FleetRequest:
    """A fleet with its settings, its trigger form, and what that form selects on each target."""

    fleet: Fleet
    settings: Settings
    form: dict[str, Any]
    selections: dict[str, Selection]


def configured_settings() -> Settings:
    """Return the environment's settings. Reading airflow.cfg would create an Airflow home."""
    return Settings.from_configuration(
        lambda key: os.environ.get(f"AIRFLOW__ACCELBENCH__{key.upper()}")
    )


def fleet_settings(fleet: Fleet, results: str | None) -> Settings:
    """Return the settings for a command: `--results`, else the fleet's, else the environment's."""
    given = Settings(results=results).anchored(Path.cwd())
    return given.over(fleet.settings.over(configured_settings()))


def open_location(location: str) -> Store:
    """Open a folder or a bucket with the connections that the environment configures."""
    return store_at(location, configured_settings())


def _secrets_in_environment(fleet: Fleet) -> list[str]:
    """List the values of this process's variables that the runner would mask."""
    references = (split(r) for workload in fleet.workloads for r in workload.secrets.values())
    declared = [os.environ.get(name, "") for kind, name in references if kind == ENVIRONMENT]
    values = (value.strip() for value in [*declared, *inherited_secrets(os.environ)])
    return [value for value in values if len(value) >= MIN_SECRET_LENGTH]


def make_request(
    path: Path,
    results: str | None = None,
    params: list[str] | None = None,
    is_bisecting: bool = False,
    **filters: Any,
) -> FleetRequest:
    """Load a fleet, and apply `--results`, each `--param`, and `filters` as its trigger form.

    Raises `SpecError` if any of them is wrong.
    """
    fleet = load_fleet(path).bisecting() if is_bisecting else load_fleet(path)
    settings = fleet_settings(fleet, results)
    form = {key: value for key, value in filters.items() if value}
    for key, value in form.items():
        # On the trigger form, empty means all. Here it is more likely an unset shell variable.
        if isinstance(value, list) and not words(value):
            raise SpecError(f"--{key} names nothing. Leave it out to run them all.")
    secrets = _secrets_in_environment(fleet)
    for param in params or ():
        key, equals, value = param.partition("=")
        if any(secret in value for secret in secrets):
            raise SpecError(parameter_refusal(key, "holds a secret from your environment"))
        if not equals:
            raise SpecError(f"--param {param}: write it as KEY=VALUE.")
        if key in form:
            raise SpecError(f"--param {param}: {key} is given twice. Keep one.")
        form[key] = value
    groups = [Group(fleet.workloads, target, fleet.comparison) for target in fleet.targets]
    with _naming(path):
        refuse_unknown_keys(form, form_keys(groups))
        form = typed_form(groups, form)
    groups = rendered_groups(fleet, form)
    with _naming(path):
        selections = apply_form(groups, form, settings.default_models)
        cost_shares(selections, settings)
    return FleetRequest(fleet, settings, form, selections)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        raise SpecError(f"{path}: {error}") from None
