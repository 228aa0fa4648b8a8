"""Derives a record's `variant` from the free-form settings that a tool lists with a result."""

from __future__ import annotations

import json
import re
from typing import Any

# Keys with these words say when, where or from what code a result was measured. They change from
# night to night, and would give each night a series of its own.
_PROVENANCE = re.compile(
    r"(?<![a-z])(id|uuid|guid|sha|hash|commit|revision|rev|git|branch|ref|pr|version|versions|"
    r"date|datetime|time|timestamp|created|started|finished|host|hostname|ip|pid|runner|zone|"
    r"region|url|uri|link|path|dir|file|log|run|job|build|workflow|attempt|trial|repeat|user|"
    r"owner|description|comment|note|notes|message|status|error|driver|docker)(?![a-z])"
    r"|^(torch|pytorch|torch_xla|jax|python|cuda|libtpu|image|node|tag|seed)$"
)
# These name what was measured, although they have such a word: `model_id` or `build_type`.
_SETTING = re.compile(
    r"^(model|dataset|config|test|case|benchmark|kernel|op)[_ .-](id|path|file)$|"
    r"[_ .-](mode|type|size|length|len|steps|limit|level|flags)$"
)
# Under any key, a date, a nightly's version, a UUID or a commit's hash is no setting.
_STAMP = re.compile(r"^20\d\d-\d\d-\d\d|dev20\d{6}|^[\da-f]{8}(-[\da-f]{4}){3}-|^[\da-f]{40}$")
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")


def spelled(value: object) -> str:
    """Return a JSON value as the text that `details` holds."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return json.dumps(value) if isinstance(value, list | dict) else str(value)


def variant_of(details: dict[str, Any]) -> str | None:
    """Return the settings that change what is measured, such as `dynamic=true,tokens=64`."""
    settings = sorted(settings_in(details).items())
    return ",".join(f"{key}={spelled(value)}" for key, value in settings) or None


def settings_in(details: dict[str, Any]) -> dict[str, Any]:
    """Leave out what only says when, where or from what code a result was measured."""
    return {
        key: value
        for key, value in details.items()
        if value not in (None, "") and _is_setting(_CAPITAL.sub("_", key).lower(), spelled(value))
    }


def _is_setting(key: str, value: str) -> bool:
    return bool(_SETTING.search(key)) or not (_PROVENANCE.search(key) or _STAMP.search(value))
