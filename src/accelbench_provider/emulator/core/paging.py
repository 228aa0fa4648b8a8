"""Pagination, for every API that lists."""

from __future__ import annotations

import base64
from collections.abc import Iterable

from accelbench_provider.emulator.core.errors import ApiError, Code, require

_TOKEN_PREFIX = "after:"


def page(keys: Iterable[str], token: str, asked: int, max_size: int) -> tuple[list[str], str]:
    """Return one page of the sorted keys, and the next page's token or "".

    A token holds the last key, so a deletion between two pages hides nothing.
    """
    require(asked >= 0, "The page size must not be negative.")
    after = _last_key(token) if token else ""
    rest = sorted(key for key in keys if key > after)
    size = min(asked or max_size, max_size)
    if len(rest) <= size:
        return rest, ""
    return rest[:size], base64.urlsafe_b64encode((_TOKEN_PREFIX + rest[size - 1]).encode()).decode()


def _last_key(token: str) -> str:
    try:
        text = base64.urlsafe_b64decode(token).decode()
    except ValueError:
        text = ""
    if not text.startswith(_TOKEN_PREFIX):
        raise ApiError(Code.INVALID_ARGUMENT, "Invalid page token.")
    return text.removeprefix(_TOKEN_PREFIX)
