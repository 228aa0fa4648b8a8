"""A fleet file with the command line's options, checked as the `plan` task would check them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from accelbench_provider.errors import SpecError
from accelbench_provider.lifecycle.budget import cost_shares
from accelbench_provider.protocol.secret_names import inherited_secrets
from accelbench_provider.protocol.secret_references import ENVIRONMENT, split
from accelbench_provider.spec.fleet import Fleet, load_fleet
from accelbench_provider.spec.form import (
    Group,
    Selection,
    apply_form,
    form_keys,
    in_their_types,
    refuse_unknown_keys,
)
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.stored_secrets import parameter_refusal
from accelbench_provider.spec.values import words

# A shorter secret may well be a word that a parameter has by chance.
MIN_RECOGNISED_LENGTH = 10


def _filter(name: str, help: str) -> Any:
    return typer.Option(f"--{name}", metavar="NAMES", help=help, show_default=False)


FleetFile = Annotated[Path, typer.Argument(metavar="FLEET", help="A fleet file.")]
ModelsOption = Annotated[list[str] | None, _filter("models", "Names, globs or all.")]
TargetsOption = Annotated[
    list[str] | None, _filter("targets", "Only these targets, by name or glob.")
]
ModesOption = Annotated[list[str] | None, _filter("modes", "eval, train.")]
BackendsOption = Annotated[list[str] | None, _filter("backends", "eager, inductor, xla, openxla.")]
ReleaseOption = Annotated[str | None, typer.Option(help="A torch release, such as 2.9.")]
MachineTypeOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="One of a target's machine_types.")
]
SmokeOption = Annotated[bool, typer.Option("--smoke", help="Run one tiny model as a check.")]
ParamOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Any other field of the trigger form."),
]


@dataclass(frozen=True)
class FleetRequest:
    fleet: Fleet
    settings: Settings
    form: dict[str, Any]
    selections: dict[str, Selection]


def configured_settings() -> Settings:
    # The user's airflow.cfg is not read: importing Airflow would create their Airflow home.
    return Settings.from_configuration(
        lambda key: os.environ.get(f"AIRFLOW__ACCELBENCH__{key.upper()}")
    )


def _secrets_in_environment(fleet: Fleet) -> list[str]:
    """The values of this process's variables that the runner would mask."""
    references = (split(r) for workload in fleet.workloads for r in workload.secrets.values())
    declared = [os.environ.get(name, "") for keeper, name in references if keeper == ENVIRONMENT]
    values = (value.strip() for value in [*declared, *inherited_secrets(os.environ)])
    return [value for value in values if len(value) >= MIN_RECOGNISED_LENGTH]


def make_request(
    path: Path,
    results: str | None = None,
    params: list[str] | None = None,
    is_bisecting: bool = False,
    **filters: Any,
) -> FleetRequest:
    fleet = load_fleet(path).bisecting() if is_bisecting else load_fleet(path)
    configured = configured_settings()
    settings = Settings(results=results).anchored(Path.cwd()).over(fleet.settings.over(configured))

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
    groups = [Group(fleet.workloads, target, fleet.contest) for target in fleet.targets]
    try:
        refuse_unknown_keys(form, form_keys(groups))
        form = in_their_types(groups, form)
        selections = apply_form(groups, form, settings.default_models)
        cost_shares(selections, settings)
        return FleetRequest(fleet, settings, form, selections)
    except SpecError as error:
        raise SpecError(f"{path}: {error}") from None
