"""The trigger form, as Airflow's params. An empty field leaves the fleet as it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

from airflow.providers.common.compat.sdk import Param

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.plan import Backend, Dtype, Mode
from accelbench_provider.protocol.programs import spelt
from accelbench_provider.spec.machine_choice import DEFAULT_MACHINE, MACHINE_TYPE, offered_machines
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.trust import VOUCH, takes_vouch
from accelbench_provider.spec.workloads import Workload
from accelbench_provider.spec.workloads.parameters import is_text_field, type_of

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_PATTERNS = {
    "boolean": r"^\s*([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee])\s*$",
    "integer": r"^\s*[-+]?\d+\s*$",
    "number": r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$",
}
_VOUCH = (
    "The full hashes of commits from outside the fleet's repository that you have read. "
    "They run with no sandbox, with the workload's secrets and the machine's credentials."
)


def standard_params() -> dict[str, Any]:
    def names(description: str) -> Any:
        # The first type picks the widget; the second lets the API send a list.
        return Param(None, type=["string", "array", "null"], description=description)

    def count(description: str) -> Any:
        return Param(None, type=["integer", "null"], minimum=1, description=description)

    return {
        "models": names("Names, globs or all, separated by commas or spaces."),
        "targets": names("Names or globs. The other targets are skipped and rent nothing."),
        "modes": names(f"Any of {', '.join(get_args(Mode))}."),
        "backends": names(f"Any of {', '.join(get_args(Backend))}."),
        "release": Param(None, type=["string", "null"], description="Such as 2.9, or nightly."),
        "smoke": Param(False, type="boolean", description="Run one tiny model as a check."),
        "hold": Param(None, type=["string", "null"], description="Keep a failed machine: 30m."),
        "batch_size": count("For every model, in place of its own."),
        "dtype": Param(None, type=["string", "null"], description=" or ".join(get_args(Dtype))),
        "repeats": count("Processes for each experiment."),
        "devices": names("Such as cuda, cpu: both on one machine, for the speed-up."),
    }


def add_machine_param(params: Any, target: Target) -> None:
    """One list for the whole DAG, to which each target adds what it allows."""
    if not (offered := offered_machines([target])):
        return
    listed = [DEFAULT_MACHINE]
    if MACHINE_TYPE in params:
        listed = params.get_param(MACHINE_TYPE).schema.get("enum", [])
        if listed[:1] != [DEFAULT_MACHINE]:
            message = f"{MACHINE_TYPE} picks among `machine_types` here. Rename the parameter."
            raise SpecError(message)
        del params[MACHINE_TYPE]
    params[MACHINE_TYPE] = Param(
        DEFAULT_MACHINE,
        type="string",
        enum=list(dict.fromkeys([*listed, *offered])),
        description="For the targets that allow it. The others keep their own machine.",
    )


def add_comparison_params(params: Any, fields: Sequence[str]) -> None:
    end = "A branch, tag or commit; a release; an image or a nightly's date."
    descriptions = {
        "base": f"{end} Empty is where the pull request branched off.",
        "head": "Likewise. Empty is the pull request's newest commit.",
        "good": "A branch, tag or commit, or a nightly image's date.",
        "bad": "A later one, which is slower.",
        "repository": "A URL or owner/name, in place of the workload's source.",
        "pull_request": "Its number. It gets the comment, and its older runs are cancelled.",
        "benchmarks": "Names or globs, separated by commas. Empty is all that got slower.",
        "between": "commits, releases, images or pythons. Empty goes by the workload and the ends.",
        VOUCH: _VOUCH,
    }
    others = {"pull_request": ["integer", "string"], "benchmarks": ["string", "array"]}
    others[VOUCH] = ["string", "array"]
    for key in fields:
        kinds = [*others.get(key, ["string"]), "null"]
        if key not in params:
            params[key] = Param(None, type=kinds, description=descriptions[key], section="Sides")


def add_workload_params(params: Any, workloads: Sequence[Workload]) -> None:
    if takes_vouch(workloads) and VOUCH not in params:
        params[VOUCH] = Param(None, type=["string", "array", "null"], description=_VOUCH)
    for workload in workloads:
        for key, default in workload.params.items():
            kind, is_swept = _JSON_TYPES[type_of(default)], isinstance(default, list)
            schema: dict[str, Any] = {"type": kind}
            if is_text_field(default):
                # The first type picks the widget; the second lets the API send a number.
                schema = {"type": ["string", kind], "pattern": _PATTERNS[kind]}
                default = list(map(spelt, default)) if is_swept else spelt(default)
            if key not in params and is_swept:
                sweep: dict[str, Any] = {"type": "array", "items": schema, "minItems": 1}
                params[key] = Param(default, **sweep, section="Workload")
            elif key not in params:
                params[key] = Param(default, **schema, section="Workload")
            elif params[key] != default:
                # A default on the form would overwrite the other workload's own.
                del params[key]
                kinds = dict.fromkeys([*["array"] * is_swept, kind, "string", "null"])
                params[key] = Param(None, type=list(kinds), section="Workload")
