"""The error for an optional library that is not installed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from accelbench_provider.errors import SpecError


@contextmanager
def requiring_extra(extra: str | None, needed_by: str) -> Iterator[None]:
    """Turn a missing module into a `SpecError` that says to install this extra of accelbench."""
    try:
        yield
    except ModuleNotFoundError as error:
        if extra is None:
            raise
        raise SpecError(
            f"{needed_by} needs {error.name}, which is not installed. "
            f"Run `pip install 'accelbench[{extra}]'`."
        ) from None
