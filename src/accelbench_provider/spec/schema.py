"""Builds the JSON Schema of a fleet file from the specs' own declarations.

pydantic's schema would describe stored values, such as a `timedelta` or a tuple. This one describes
what people write, such as `90m` or one value for a list. It checks keys and types, and leaves the
rules between keys to `accelbench validate`.
"""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import WithJsonSchema
from pydantic.fields import FieldInfo

from accelbench_provider.protocol.workload_kinds import WORKLOAD_KINDS
from accelbench_provider.spec.base import Spec, input_type
from accelbench_provider.spec.descriptions import description_of
from accelbench_provider.spec.fleet import FleetKeys
from accelbench_provider.spec.reports import ReportOptions
from accelbench_provider.spec.sinks import SINK_KINDS, Sink
from accelbench_provider.spec.targets import Target, target_class
from accelbench_provider.spec.templates import RuntimeValue
from accelbench_provider.spec.values import Choices, format_duration
from accelbench_provider.spec.verdicts import BisectOptions, CompareOptions, RegressionOptions
from accelbench_provider.spec.workloads import DEFAULT_KIND, Workload, workload_class
from accelbench_provider.target_kinds import TARGET_KINDS

Json = dict[str, Any]

# These fields are declared as Any, so that parsing a DAG imports only the specs that it uses.
_LAZY_FIELDS: dict[tuple[type[Spec], str], Any] = {
    (FleetKeys, "workload"): Workload | Sequence[Workload],
    (FleetKeys, "workloads"): Workload | Sequence[Workload],
    (FleetKeys, "targets"): Target | Sequence[Target],
    (FleetKeys, "compare"): CompareOptions | bool,
    (FleetKeys, "bisect"): BisectOptions | bool,
    (FleetKeys, "regressions"): RegressionOptions | bool,
    (FleetKeys, "report"): ReportOptions | bool,
    (ReportOptions, "sinks"): Sink | Sequence[Sink],
}
_PLAIN_TYPES: dict[Any, Json] = {
    Any: {},
    NoneType: {"type": "null"},
    # Editors read YAML 1.2, in which these words are text.
    bool: {"title": "true or false", "enum": [True, False, "yes", "no", "on", "off"]},
    int: {"type": "integer"},
    float: {"type": "number"},
    **{kind: {"type": "string"} for kind in (str, os.PathLike, timedelta, RuntimeValue)},
}
_BOUNDS = {"ge": "minimum", "le": "maximum", "lt": "exclusiveMaximum"}


def fleet_schema() -> Json:
    """Return the JSON Schema of a fleet file, in draft 7, which editors support best."""
    definitions: dict[str, Json] = {}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **_object(FleetKeys, definitions),
        "title": "accelbench fleet",
        "anyOf": [{"required": ["workload"]}, {"required": ["workloads"]}],
        "definitions": dict(sorted(definitions.items())),
    }


def field_schema(spec: type[Spec], key: str, definitions: dict[str, Json]) -> Json:
    """Return the schema of one field. The specs that it refers to are added to `definitions`."""
    info = spec.model_fields[key]
    marks = list(_marks(info))
    special = next((mark for mark in marks if isinstance(mark, WithJsonSchema | Choices)), None)
    if isinstance(special, Choices):
        schema = _choices(special)
    elif special:
        schema = dict(special.json_schema or {})
    else:
        schema = _type(_LAZY_FIELDS.get((spec, key)) or input_type(info), definitions)
    for mark in marks:
        schema |= {
            rule: getattr(mark, name) for name, rule in _BOUNDS.items() if hasattr(mark, name)
        }
    if not info.is_required():
        # A key with no value has its default.
        schema = _any_of([schema, _PLAIN_TYPES[NoneType]])
        if not info.default_factory and info.default not in (None, "", (), {}):
            schema["default"] = _as_written(info.default)
    return {"description": description_of(spec, key), **schema}


def _object(spec: type[Spec], definitions: dict[str, Json]) -> Json:
    fields = spec.input_fields()
    return {
        "description": inspect.getdoc(spec),
        "type": "object",
        "properties": {key: field_schema(spec, key, definitions) for key in fields},
        "required": [key for key, info in fields.items() if info.is_required()],
        "additionalProperties": False,
    }


def _reference(spec: type[Spec], definitions: dict[str, Json]) -> Json:
    """Refer to a spec's definition. That of a base class picks the subclass as the loader does."""
    if spec.__name__ not in definitions:
        schema: Json = {}
        for condition, subclass in reversed(_subclasses(spec)):
            otherwise = schema or {"not": {}}
            schema = {"if": condition, "then": _reference(subclass, definitions), "else": otherwise}
        definitions[spec.__name__] = (
            {"type": "object", **schema} if schema else _object(spec, definitions)
        )
    return {"$ref": f"#/definitions/{spec.__name__}"}


def _subclasses(spec: type[Spec]) -> list[tuple[Json, type[Spec]]]:
    """List the classes that may stand for a base class, each with the condition that picks it."""
    if spec is Workload:
        return [
            (
                {
                    "properties": {"kind": {"const": kind}},
                    "required": [] if kind == DEFAULT_KIND else ["kind"],
                },
                workload_class(kind),
            )
            for kind in WORKLOAD_KINDS
        ]
    if spec is Target:
        return [
            ({"required": ["tpu", "cluster"]}, target_class("gpu")),
            *(({"required": [key]}, target_class(key)) for key in TARGET_KINDS),
        ]
    if spec is Sink:
        return [({"required": [key]}, sink) for key, sink in SINK_KINDS.items()]
    return []


def _type(annotation: Any, definitions: dict[str, Json]) -> Json:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return _type(arguments[0], definitions)
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (Union, UnionType):
        # A mapping beside a spec stands for that spec's keys, and must not admit any others.
        if any(map(_is_spec, arguments)):
            arguments = tuple(each for each in arguments if each != Mapping[str, Any])
        return _any_of([_type(each, definitions) for each in arguments])
    if origin in (Sequence, tuple):
        return {"type": "array", "items": _type(arguments[0], definitions)}
    if origin in (Mapping, dict):
        return {"type": "object", "additionalProperties": _type(arguments[1], definitions)}
    return _reference(origin, definitions) if _is_spec(origin) else dict(_PLAIN_TYPES[origin])


def _is_spec(annotation: Any) -> bool:
    return isinstance(annotation, type(Spec))


def _any_of(schemas: list[Json]) -> Json:
    options: list[Json] = []
    for schema in schemas:
        for option in schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]:
            if option not in options:
                options.append(option)
    return {"anyOf": options}


def _choices(choices: Choices) -> Json:
    """Offer the names for completion, and accept the other spellings that the loader takes."""
    word = "|".join(map(_in_any_case, [*choices.names, *choices.aliases]))
    if choices.is_list:
        word = rf"[\s,]*(({word}|{_in_any_case('all')}|[^\s,]*[*?\[][^\s,]*)([\s,]+|$))+"
    one: list[Json] = [{"enum": list(choices.names)}, {"type": "string", "pattern": f"^({word})$"}]
    if not choices.is_list:
        return _any_of(one)
    forms = [*one, {"type": "array", "items": _any_of(one)}]
    if choices.keys:
        properties = dict.fromkeys(choices.keys, _any_of(one))
        forms.append({"type": "object", "properties": properties, "additionalProperties": False})
    return _any_of(forms)


def _in_any_case(name: str) -> str:
    """Write a pattern for a name, since a JSON Schema has no flag that ignores letter case."""
    return re.sub("[a-z]", lambda found: f"[{found[0]}{found[0].upper()}]", name).replace(
        "-", "[-_]"
    )


def _marks(annotation: Any) -> Iterator[Any]:
    """Yield the metadata of a field or a type, also from within `X | None` and `Field(...)`."""
    if isinstance(annotation, FieldInfo):
        inner = [annotation.annotation, *annotation.metadata]
    elif get_origin(annotation) in (Annotated, Union, UnionType):
        inner = list(get_args(annotation))
    else:
        yield annotation
        return
    for each in inner:
        yield from _marks(each)


def _as_written(value: Any) -> Any:
    if isinstance(value, timedelta):
        return format_duration(value.total_seconds())
    return list(value) if isinstance(value, tuple) else value
