"""Checks a body against the client's own models, as `fieldValidation=Strict` would."""

from __future__ import annotations

import importlib
import re
from typing import Any

from accelbench_provider.emulator.core.errors import require

_PLAIN: dict[str, tuple[type, ...]] = {
    "str": (str,),
    "datetime": (str,),
    "int": (int,),
    "float": (int, float),
    "bool": (bool,),
}


def decoded(value: Any, kind: str, path: str = "") -> Any:
    """Return a copy of `value` without its nulls. Raises `ApiError` if it is no valid `kind`."""
    if kind in _PLAIN:
        # A quantity may be written as a number, and is stored as text.
        if type(value) in (int, float) and re.search(r"\.(limits|requests)\.|sizeLimit$", path):
            return str(value)
        _expect(type(value) in _PLAIN[kind], value, kind, path)
        return value
    # Releases of the client spell these differently.
    if match := re.fullmatch(r"[Ll]ist\[(.+)]", kind):
        _expect(isinstance(value, list), value, kind, path)
        return [decoded(item, match[1], f"{path}[{index}]") for index, item in enumerate(value)]
    if match := re.fullmatch(r"[Dd]ict[\[(]str, (.+)[])]", kind):
        _expect(isinstance(value, dict), value, kind, path)
        return {key: decoded(item, match[1], f"{path}.{key}") for key, item in value.items()}
    if not kind.startswith("V1"):
        return value
    _expect(isinstance(value, dict), value, kind, path)
    model = getattr(importlib.import_module("kubernetes.client"), kind)
    kinds = {wire: model.openapi_types[name] for name, wire in model.attribute_map.items()}
    result = {}
    for key, item in value.items():
        below = f"{path}.{key}".lstrip(".")
        require(key in kinds, f'strict decoding error: unknown field "{below}"')
        if item is not None:
            result[key] = decoded(item, kinds[key], below)
    return result


def _expect(condition: bool, value: Any, kind: str, path: str) -> None:
    found = type(value).__name__
    require(condition, f"json: cannot unmarshal {found} into field {path} of type {kind}")
