"""What can go wrong in an experiment, and which status each thing gets."""

from __future__ import annotations

import re

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.runner.messages import Report

_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|RESOURCE_EXHAUSTED|std::bad_alloc", re.IGNORECASE
)


class Unsupported(AccelbenchError):
    """This combination cannot run here, and that is nobody's fault."""


class WrongDevice(AccelbenchError):
    """The work would not run on the device that was asked for."""


class Unmeasurable(AccelbenchError):
    """Any number would mislead."""


def report_of(error: BaseException) -> Report:
    said = str(error).strip().partition("\n")[0][:500]
    if not isinstance(error, AccelbenchError):
        said = f"{type(error).__name__}: {said}".removesuffix(": ")
    if isinstance(error, Unsupported | NotImplementedError):
        return Report("skipped", said)
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & {"MemoryError", "OutOfMemoryError"} or _OUT_OF_MEMORY.search(str(error)):
        return Report("oom", said)
    return Report("failed", said, wrong_device=isinstance(error, WrongDevice))
