"""Reads the words that tools write in place of a number, such as `OOM` or `N/A`."""

from __future__ import annotations

import re

from accelbench_provider.protocol.records import Status

MAX_ERROR_CHARACTERS = 500
NO_VALUE = "the file gives no value"

_PASSED = {"ok", "pass", "passed", "success", "succeeded", "successful"}
_CHECK = re.compile(r"accura|correct|verif|check|status|match|valid|pass", re.IGNORECASE)
_WORDS: dict[Status, re.Pattern[str]] = {
    "timeout": re.compile(r"time[d_ -]*out|deadline.exceeded"),
    "oom": re.compile(r"(?<![a-z])oom(?![a-z])|out.?of.?memory|resource.exhausted"),
    "skipped": re.compile(
        r"^skip|due.to.skip|"
        r"not.?implemented|^(un|not.)supported|^(|-+|[\u2013\u2014]|#?n/?a|none|null|missed)$"
    ),
    "failed": re.compile(r"^err|error|fail|crash|exception|^#[a-z/0]+[!?]$"),
}


def status_of(text: str) -> Status | None:
    """Return the status that a word or an error message stands for, or None if it is unknown."""
    text = text.strip().lower()
    if text in _PASSED:
        return "ok"
    return next((status for status, words in _WORDS.items() if words.search(text)), None)


def is_check(metric: str) -> bool:
    """Whether a metric's name says that it holds the result of a check, and not a quantity."""
    return bool(_CHECK.search(metric)) and not re.search("time|latency|_[num]?s$", metric.lower())


def failure(message: object) -> dict[str, str]:
    """Return the `status` and `error` for a tool's message, from its last line: the cause."""
    lines = str(message).strip().splitlines() or ["failed"]
    status = status_of(lines[-1])
    return {
        "status": "failed" if status is None or status == "ok" else status,
        "error": lines[-1].strip()[:MAX_ERROR_CHARACTERS],
    }
