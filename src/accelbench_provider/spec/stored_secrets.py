"""Refuses secrets in a workload's keys, since those are all stored with its results.

No message here repeats a value.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.placeholders import fill
from accelbench_provider.protocol.secret_names import (
    MIN_SECRET_LENGTH,
    credentials_in,
    marks_of,
    tokens_in,
)
from accelbench_provider.spec.templates import Template
from accelbench_provider.spec.values import many
from accelbench_provider.spec.yaml_text import Spelled

# Parts of a name that mark a secret, but that ordinary settings have too, as in
# LOSS_KEY, FILE_PAT and TOKEN_MIXER.
_AMBIGUOUS_MARK = re.compile(r"KEYS?|PAT|TOKEN_\w+")
# One or two short words, a small number or a glob, unlike any real key.
_PLAIN_VALUE = re.compile(r"[a-z]{1,10}([_./][a-z]{1,10})?\d{0,2}|\d{1,6}|[a-z_./]*\*[a-z_./*]*")
# A number of tokens, or a tokenizer's special token such as <think> or [PAD].
_MODEL_TOKEN = re.compile(r"\d{1,6}|<\S{1,30}>|\[[A-Z]+\]")
_JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)


def why_secret(name: str, value: str) -> str | None:
    """Say why a variable looks like a secret, in words that follow its name, or None."""
    if credentials_in(value):
        return "holds a login"
    if any(not _is_setting(mark, value) for mark in marks_of(name, value)):
        return "is named as a secret"
    return "holds an access token" if tokens_in(value) else None


def _is_setting(mark: str, value: str) -> bool:
    """Tell whether a value is an ordinary setting, though `mark` in its name suggests a secret."""
    if len(value) < MIN_SECRET_LENGTH or (mark == "TOKEN" and _MODEL_TOKEN.fullmatch(value)):
        return True
    return bool(_AMBIGUOUS_MARK.fullmatch(mark) and _PLAIN_VALUE.fullmatch(value))


def check_env(env: Mapping[str, str], params: Iterable[str]) -> None:
    """Refuse a variable that is a secret. A parameter or an expression counts as a plain word."""
    placeholders = dict.fromkeys(params, "word")
    for name, value in env.items():
        # A token within an expression would be stored with the template's text.
        is_masked = isinstance(value, Template) and not tokens_in(value)
        text = _JINJA.sub("word", value) if is_masked else value
        if reason := why_secret(name, fill(text, placeholders)):
            raise SpecError(
                f"env: {name} {reason}, and `env` is stored with the results. Move it to "
                f"`secrets`, as `{name}: secret-manager:NAME` or, on your own machine, "
                f"`{name}: env:{name}`.",
                ("env", name),
            )


def check_params(params: Mapping[str, Any]) -> None:
    for key, values in params.items():
        for value in many(values):
            is_text = isinstance(value, str) and not isinstance(value, Spelled)
            if reason := is_text and why_secret(key, value):
                raise SpecError(parameter_refusal(key, reason), ("params", key))


def parameter_refusal(key: str, reason: str) -> str:
    return (
        f"the parameter {key} {reason}, and parameters are stored with the results. Pass the "
        "secret through `secrets`, and let the program read it from that variable."
    )


def check_lines(key: str, lines: Iterable[str]) -> None:
    """Refuse an access token in a command's arguments, or in lines for the shell."""
    for index, line in enumerate(lines):
        if tokens_in(line):
            raise SpecError(
                f"{key} holds an access token, and is stored with the results. Pass the token "
                "through `secrets`, and read it from that variable.",
                (key, index),
            )
