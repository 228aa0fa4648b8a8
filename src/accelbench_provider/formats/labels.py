"""Translates other tools' words for modes and devices into ours."""

from __future__ import annotations

import functools
import re
from typing import Any

_MODES = {"inference": "eval", "training": "train"}
_DEVICES = {
    "tpu": re.compile(r"tpu|^v\d[ep]?(-\d+)?$"),
    "cuda": re.compile(r"cuda|nvidia|tesla|geforce|^gpu$|\b([abhv][12]00|a10g?|l4|l40s?|t4)\b"),
    "cpu": re.compile(r"cpu|epyc|xeon|ryzen|graviton"),
}


def mode_of(word: Any) -> Any:
    return _MODES.get(word, word) if isinstance(word, str) else word


@functools.lru_cache(maxsize=1024)
def device_of(label: str) -> tuple[str, str | None]:
    """Return `device` and `device_name` for a label such as `cuda` or `H100`."""
    lowered = label.lower()
    kind = next((kind for kind, words in _DEVICES.items() if words.search(lowered)), lowered)
    return kind, None if lowered in (kind, "gpu") else label
