"""Records in the ledger how the calls that create and delete an attempt's machine went."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Literal

from accelbench_provider.protocol.layout import GroupFiles, attempt_path
from accelbench_provider.protocol.markers import Marker

Verb = Literal["create", "delete"]
# `retried` means an error that is known to be transient, and `failed` any other.
CallResult = Literal["accepted", "retried", "failed"]

_ERROR = re.compile(r"ledger/attempt-(\d+)\.(create|delete)-(retried|failed)\.json")


def note_call(files: GroupFiles, number: int, verb: Verb, result: CallResult, note: Marker) -> None:
    """Record a call's result for an attempt. Only the first note of each kind is kept."""
    files.put(attempt_path(number, f"{verb}-{result}"), note)


def failed_calls(files: GroupFiles, attempts: Collection[int]) -> list[str]:
    """Describe each create and delete that failed, or was retried and never accepted."""
    paths = files.paths("ledger")
    found = {}
    for match in filter(None, map(_ERROR.fullmatch, paths)):
        number, verb = int(match[1]), match[2]
        recovered = match[3] == "retried" and attempt_path(number, f"{verb}-accepted") in paths
        if number in attempts and not recovered and (number, verb) not in found:
            detail = files.require(match[0], Marker).detail
            found[number, verb] = f"the {verb} of attempt {number} went wrong: {detail}"
    return list(found.values())
