"""A record's `variant`, from the free-form settings that a tool lists beside each result."""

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
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")


def spelled(value: object) -> str:
    """Return a JSON value as the text that `details` holds."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return json.dumps(value) if isinstance(value, list | dict) else str(value)


def variant_of(details: dict[str, Any]) -> str | None:
    """Return the settings that change what is measured, such as `dynamic=true,tokens=64`."""
    settings = (
        f"{key}={spelled(value)}"
        for key, value in sorted(details.items())
        if value not in (None, "") and not _PROVENANCE.search(_CAPITAL.sub("_", key).lower())
    )
    return ",".join(settings) or None
