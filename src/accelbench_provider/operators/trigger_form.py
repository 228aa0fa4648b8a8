"""The fields of the trigger form, as Airflow params. An empty field leaves the fleet as it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

from airflow.providers.common.compat.sdk import Param

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.options import Backend, Dtype, Mode
from accelbench_provider.protocol.placeholders import parameter_text
from accelbench_provider.spec.machine_choice import DEFAULT_MACHINE, MACHINE_TYPE, offered_machines
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.trust import VOUCH, takes_vouch
from accelbench_provider.spec.workloads import Workload
from accelbench_provider.spec.workloads.parameters import is_text_field, type_of

_TEXT = ("string",)
# The first type picks the form's widget. The second lets the REST API send a list.
_NAMES = ("string", "array")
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


def _optional(types: Sequence[str], description: str | None = None, **schema: Any) -> Any:
    return Param(None, type=[*types, "null"], description=description, **schema)


def standard_params() -> dict[str, Any]:
    """Return the fields that every DAG from `benchmark_dag` has."""
    apart = "A value that differs from the fleet's keeps the run out of the fleet's history."
    return {
        "models": _optional(_NAMES, "Names, globs or all, separated by commas or spaces."),
        "targets": _optional(_NAMES, "Names or globs. The others are skipped and rent nothing."),
        "modes": _optional(_NAMES, f"Any of {', '.join(get_args(Mode))}."),
        "backends": _optional(_NAMES, f"Any of {', '.join(get_args(Backend))}."),
        "release": _optional(_TEXT, f"Torch for every target, such as 2.9 or nightly. {apart}"),
        "smoke": Param(
            False,
            type="boolean",
            description="A quick check: run only the tiny model mlp, in every mode, backend and "
            "variant, with no repeats or shards and a timeout of at most 30 minutes.",
        ),
        "hold": _optional(_TEXT, "How long to keep a failed machine, such as 30m."),
        "batch_size": _optional(["integer"], f"Replaces each model's own. {apart}", minimum=1),
        "dtype": _optional(_TEXT, f"One of {', '.join(get_args(Dtype))}. {apart}"),
        "repeats": _optional(["integer"], "Processes for each experiment.", minimum=1),
        "devices": _optional(_NAMES, "Such as cuda, cpu, to measure both on one machine."),
    }


def add_machine_param(params: Any, target: Target) -> None:
    """Add a target's `machine_types` to the one list that the DAG's targets share."""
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
        description="One of a target's machine_types. Targets that lack it keep their own machine.",
    )


def add_comparison_params(params: Any, fields: Sequence[str]) -> None:
    """Add the fields that name the sides of a comparison or a bisection."""
    side = "A branch, tag or commit; a release; an image, or a nightly image's date."
    known = {
        "base": (_TEXT, f"{side} Empty means where the pull request branched off."),
        "head": (_TEXT, f"{side} Empty means the pull request's newest commit."),
        "good": (_TEXT, "The last fast branch, tag or commit, or a nightly image's date."),
        "bad": (_TEXT, "A later revision, which is slower."),
        "repository": (_TEXT, "A URL or owner/name, in place of the workload's source."),
        "pull_request": (
            ["integer", "string"],
            "The pull request's number. It gets a comment, and its older runs are cancelled.",
        ),
        "benchmarks": (_NAMES, "Names or globs, between commas. Empty means all that got slower."),
        "between": (_TEXT, "commits, releases, images or pythons. Empty infers it from the sides."),
        VOUCH: (_NAMES, _VOUCH),
    }
    for key in fields:
        if key not in params:
            params[key] = _optional(*known[key], section="Sides")


def add_workload_params(params: Any, workloads: Sequence[Workload]) -> None:
    """Add a field for each of the workloads' `params`, and `vouch` if one has a git source."""
    if takes_vouch(workloads) and VOUCH not in params:
        params[VOUCH] = _optional(_NAMES, _VOUCH)
    for workload in workloads:
        for key, default in workload.params.items():
            kind, is_swept = _JSON_TYPES[type_of(default)], isinstance(default, list)
            schema: dict[str, Any] = {"type": kind}
            if is_text_field(default):
                # The first type picks the widget; the second lets the API send a number.
                schema = {"type": ["string", kind], "pattern": _PATTERNS[kind]}
                default = (
                    list(map(parameter_text, default)) if is_swept else parameter_text(default)
                )
            if key not in params and is_swept:
                sweep: dict[str, Any] = {"type": "array", "items": schema, "minItems": 1}
                params[key] = Param(default, **sweep, section="Workload")
            elif key not in params:
                params[key] = Param(default, **schema, section="Workload")
            elif params[key] != default:
                # Two workloads have different defaults, and one on the form would override both.
                del params[key]
                kinds = ["array", kind, "string"] if is_swept else [kind, "string"]
                params[key] = _optional(list(dict.fromkeys(kinds)), section="Workload")
