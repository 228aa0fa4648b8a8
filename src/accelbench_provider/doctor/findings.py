"""What a check finds, and how it is shown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.provisioners.base import ProvisionError

Status = Literal["ok", "failed", "unchecked"]

TRY_AGAIN = "Run the check again. If this stays, mend the failed checks first."

_MARKS: dict[Status, str] = {"ok": "ok", "failed": "FAILED", "unchecked": "UNCHECKED"}


class Failed(AccelbenchError):
    """A run would fail, or could not get its machine."""

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.remedy = remedy


class Unchecked(Failed):
    """The check could not find out."""


@dataclass(frozen=True)
class CheckResult:
    status: Status
    check: str
    subject: str
    detail: str
    # Empty where `detail` is an error of ours, which ends with its own.
    remedy: str = ""

    def __str__(self) -> str:
        detail = self.detail.removeprefix(f"{self.subject}: ")
        lines = [f"{_MARKS[self.status]:<10}{self.check:<13}{self.subject}: {detail}"]
        return "\n".join(lines + [f"{'':<10}{line}" for line in self.remedy.splitlines()])


def attempt(check: str, subject: str, look: Callable[[], str]) -> CheckResult:
    """`look` says what it saw, or raises. Whatever it raises, the next check still runs."""
    try:
        return CheckResult("ok", check, subject, look())
    except Exception as error:
        return finding_of(check, subject, error)


def finding_of(check: str, subject: str, error: Exception) -> CheckResult:
    if isinstance(error, Failed):
        status: Status = "unchecked" if isinstance(error, Unchecked) else "failed"
        return CheckResult(status, check, subject, str(error), error.remedy)
    if isinstance(error, SpecError) or is_refusal(error):
        return CheckResult("failed", check, subject, str(error))
    detail = str(error) if isinstance(error, AccelbenchError) else repr(error)
    return CheckResult("unchecked", check, subject, detail, TRY_AGAIN)


def is_refusal(error: Exception) -> bool:
    return isinstance(error, ProvisionError) and error.cause == "fatal"


def passed(findings: Sequence[CheckResult]) -> bool:
    """What could not be checked has not passed."""
    return all(finding.status == "ok" for finding in findings)


def summary(findings: Sequence[CheckResult]) -> str:
    counts = Counter(finding.status for finding in findings)
    return f"{counts['ok']} ok, {counts['failed']} failed, {counts['unchecked']} unchecked"
