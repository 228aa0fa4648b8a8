"""Google Cloud's rules for resource labels, which are narrower than Kubernetes'."""

from __future__ import annotations

import re
from collections.abc import Mapping


def label_problem(labels: Mapping[str, str]) -> str:
    """Describe the first rule that the labels break, or return "" if they are valid."""
    if len(labels) > 64:
        return f"a resource can have at most 64 labels, not {len(labels)}"
    allowed = "63 lowercase letters, digits, underscores and dashes"
    for key, value in labels.items():
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", key):
            return f'label key "{key}" must start with a lowercase letter and have up to {allowed}'
        if not re.fullmatch(r"[a-z0-9_-]{0,63}", value):
            return f'label value "{value}" can have up to {allowed}'
    return ""
