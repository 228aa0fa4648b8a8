"""The fields of the trigger form, as Airflow params. An empty field leaves the fleet as it is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, get_args

from airflow.providers.common.compat.sdk import Param

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.options import Backend, Dtype, Mode
from accelbench_provider.protocol.placeholders import parameter_text
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.machine_choice import DEFAULT_MACHINE, MACHINE_TYPE, offered_machines
from accelbench_provider.spec.pairing import backends_of
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.trust import VOUCH, takes_vouch
from accelbench_provider.spec.workloads import FORM_OVERRIDES, ModelWorkload, Workload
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
_APART = "A value that differs from the fleet's keeps the run out of the fleet's history."
_OVERRIDES: dict[str, Any] = {"section": "Overrides"}
_COUNT = _OVERRIDES | {"minimum": 1}
# The types, the description and the rest of the schema of each field that any fleet may have.
_STANDARD: dict[str, tuple[Sequence[str], str, dict[str, Any]]] = {
    "models": (_NAMES, "Names, globs or all, separated by commas or spaces.", {}),
    "targets": (_NAMES, "Names or globs. The others are skipped and rent nothing.", {}),
    "modes": (_NAMES, f"Any of {', '.join(get_args(Mode))}.", {}),
    "backends": (_NAMES, f"Any of {', '.join(get_args(Backend))}.", {}),
    "smoke": (
        ("boolean",),
        "A quick check: run only the tiny model mlp, in every mode, backend and variant, with no "
        "repeats or shards and a timeout of at most 30 minutes.",
        {},
    ),
    "release": (_TEXT, f"Torch for every target, such as 2.9 or nightly. {_APART}", _OVERRIDES),
    "batch_size": (
        ("string", "integer", "array"),
        f"Replaces each model's own. Several, such as 8, 16, are a sweep. {_APART}",
        _COUNT,
    ),
    "dtype": (_NAMES, f"Any of {', '.join(get_args(Dtype))}. {_APART}", _OVERRIDES),
    "repeats": (("integer",), "Processes for each experiment.", _COUNT),
    "devices": (_NAMES, "Such as cuda, cpu, to measure both on one machine.", _OVERRIDES),
    "hold": (_TEXT, "How long to keep a failed machine, such as 30m.", _OVERRIDES),
}
_ORDER = ("models", "targets", MACHINE_TYPE, *list(_STANDARD)[2:], VOUCH)

# The most names in one field's description.
MAX_LISTED = 40


def _optional(types: Sequence[str], description: str | None = None, **schema: Any) -> Any:
    return Param(None, type=[*types, "null"], description=description, **schema)


def _vouch() -> Any:
    return _optional(_NAMES, _VOUCH, **_OVERRIDES)


def add_standard_params(params: Any, groups: Sequence[Group]) -> None:
    """Add the filters and overrides that apply to a DAG's groups, and put the form in order.

    Call it again after each new group. A field that the user declared is left as it is. One that
    is omitted may still be in a run's conf, which `plan` checks against `form_keys`.
    """
    workloads = list({id(w): w for group in groups for w in group.workloads}.values())
    own = {key for workload in workloads for key in workload.params}
    for key, remark in _applicable(groups, workloads).items():
        types, description, schema = _STANDARD[key]
        if key in own and key in params and params.get_param(key).value is not None:
            # A program's parameter of this name has a default, which would override the models'.
            del params[key]
        if key not in params:
            params[key] = (
                Param(False, description, type="boolean")
                if key == "smoke"
                else _optional(types, description, **schema)
            )
        if ((param := params.get_param(key)).description or "").startswith(description):
            param.description = f"{description} {remark}".strip()
    # Airflow shows fields in this order. What belongs to this DAG alone stays at the top.
    for key in (key for key in _ORDER if key in params and key not in own):
        param = params.get_param(key)
        del params[key]
        params[key] = param


def _applicable(groups: Sequence[Group], workloads: Sequence[Workload]) -> dict[str, str]:
    """Return the standard fields that can change a run, each with a remark about this fleet."""
    of_models = [workload for workload in workloads if isinstance(workload, ModelWorkload)]
    programs = [w.label for w in workloads if not isinstance(w, ModelWorkload)]
    targets = [group.target for group in groups]
    is_remote = any(target.is_remote for target in targets)
    fields = {
        "targets": _listing(target.label for target in targets),
        "smoke": "",
        "release": "" if is_remote else "On a local target it must be the one that is installed.",
    }
    if of_models or len(set(programs)) > 1:
        models = (
            f"all of {w.kind}" if name.lower() == "all" else name
            for w in of_models
            for name in w.models
        )
        fields["models"] = _listing([*programs, *models])
    if of_models:
        pairs = [(w, g.target) for g in groups for w in g.workloads if isinstance(w, ModelWorkload)]
        fields["modes"] = _listing(mode for workload in of_models for mode in workload.modes)
        fields["backends"] = _listing(backend for pair in pairs for backend in backends_of(*pair))
    for key in FORM_OVERRIDES:
        if any(key in type(workload).model_fields for workload in workloads):
            fields[key] = ""
    if all(group.comparison for group in groups):
        # A comparison has `rounds` in its place.
        del fields["repeats"]
    if all(target.device == "cpu" for target in targets):
        del fields["devices"]
    if is_remote:
        fields["hold"] = ""
    return fields


def _listing(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    more = f" and {len(unique) - MAX_LISTED:,} more" if len(unique) > MAX_LISTED else ""
    return f"This fleet has {', '.join(unique[:MAX_LISTED])}{more}."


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
    }
    for key in fields:
        if key not in params:
            params[key] = _optional(*known[key]) if key != VOUCH else _vouch()


def add_workload_params(params: Any, workloads: Sequence[Workload]) -> None:
    """Add a field for each of the workloads' `params`, and `vouch` if one has a git source."""
    if takes_vouch(workloads) and VOUCH not in params:
        params[VOUCH] = _vouch()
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
                params[key] = Param(default, **sweep)
            elif key not in params:
                params[key] = Param(default, **schema)
            elif params.get_param(key).value != default:
                # Two workloads have different defaults, and one on the form would override both.
                del params[key]
                kinds = ["array", kind, "string"] if is_swept else [kind, "string"]
                params[key] = _optional(list(dict.fromkeys(kinds)))
