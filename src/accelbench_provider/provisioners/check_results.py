"""The result of one of `doctor`'s checks, and the errors that a check raises to produce one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.provisioners.base import ProvisionError

Status = Literal["ok", "failed", "unchecked"]

TRY_AGAIN = "Run the check again. If this persists, fix the failed checks first."

_STATUS_LABELS: dict[Status, str] = {"ok": "ok", "failed": "FAILED", "unchecked": "UNCHECKED"}


class CheckFailed(AccelbenchError):
    """A check found that a run would fail, or could not get its machine."""

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.remedy = remedy


class CheckUnavailable(CheckFailed):
    """A check could not be made, so it is not known whether a run would work."""


@dataclass(frozen=True)
class CheckResult:
    """One line of `doctor`'s output, followed by its remedy."""

    status: Status
    check: str
    subject: str
    detail: str
    # Empty if `detail` is one of our errors, which already ends with its remedy.
    remedy: str = ""

    def __str__(self) -> str:
        detail = self.detail.removeprefix(f"{self.subject}: ")
        lines = [f"{_STATUS_LABELS[self.status]:<10}{self.check:<13}{self.subject}: {detail}"]
        return "\n".join(lines + [f"{'':<10}{line}" for line in self.remedy.splitlines()])


def run_check(check: str, subject: str, function: Callable[..., str], *args: Any) -> CheckResult:
    """Call a check, which returns what it found or raises. No error stops the later checks."""
    try:
        return CheckResult("ok", check, subject, function(*args))
    except Exception as error:
        return result_of_error(check, subject, error)


def result_of_error(check: str, subject: str, error: Exception) -> CheckResult:
    """Report an error as `failed` if a run would meet it too, and otherwise as `unchecked`."""
    if isinstance(error, CheckFailed):
        status: Status = "unchecked" if isinstance(error, CheckUnavailable) else "failed"
        return CheckResult(status, check, subject, str(error), error.remedy)
    is_fatal = isinstance(error, ProvisionError) and error.cause == "fatal"
    if is_fatal or isinstance(error, SpecError):
        return CheckResult("failed", check, subject, str(error))
    detail = str(error) if isinstance(error, AccelbenchError) else repr(error)
    return CheckResult("unchecked", check, subject, detail, TRY_AGAIN)
