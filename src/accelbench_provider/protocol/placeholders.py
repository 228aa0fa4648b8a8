"""Finds and fills the `{name}` placeholders in a workload's text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

# What only the machine can fill in. A program also gets each as ACCELBENCH_SOURCE and so on.
FOLDERS = ("source", "data")
PLACEHOLDERS = (*FOLDERS, "output", "device", "chips", "rank", "world_size", "coordinator")

# `${name}` is a shell's, and `{{name}}` stands for `{name}` itself.
PLACEHOLDER = re.compile(r"(?<!\$)\{(?:\{(\w+)\}|(\w+))\}")


def parameter_text(value: object) -> str:
    """Format a parameter's value as a fleet file spells it: `true`, not `True`."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def placeholders(text: str) -> list[str]:
    return [found[2] for found in PLACEHOLDER.finditer(text) if found[2]]


def fill(text: str, values: Mapping[str, object]) -> str:
    """Replace each `{name}` in `values`, in one pass so that a value stays text. Others stay."""

    def replacement(found: re.Match[str]) -> str:
        if found[1] in values:
            return f"{{{found[1]}}}"
        return parameter_text(values[found[2]]) if found[2] in values else found[0]

    return PLACEHOLDER.sub(replacement, text)


def fill_env(
    env: Mapping[str, str], values: Mapping[str, object], rendered: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """Fill in each variable. One that is a template takes its pieces from the plan's `rendered`.

    Those alternate between text, which stays exactly as it is, and a placeholder.
    """

    def filled(text: str) -> str:
        pieces = rendered.get(text, ("", text))
        return "".join(fill(p, values) if n % 2 else p for n, p in enumerate(pieces))

    return {key: filled(text) for key, text in env.items()}
