"""What one try at an experiment came to, whichever kind it is."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from accelbench_provider.formats import Measurement
from accelbench_provider.protocol.records import FAILURES
from accelbench_provider.runner.messages import Report


@dataclass(frozen=True)
class Trial:
    # How its process went.
    report: Report
    output: str = ""
    # What a program measured itself.
    measurements: tuple[Measurement, ...] = ()
    # Each one's name, and its path in the group's folder.
    artifacts: dict[str, str] = field(default_factory=dict)
    # By that path, the file of each that this host is to store once the record is stored.
    pending: dict[str, str] = field(default_factory=dict)
    # Whether there is time to measure it again. The hosts of a slice must agree on that.
    may_remeasure: bool = False

    @property
    def failure(self) -> str | None:
        """The process's, or else that of the first of its measurements to have failed."""
        if self.report.status in FAILURES:
            return f"{self.report.status}: {self.report.error}"
        failed = (m for m in self.measurements if m.status in FAILURES)
        return next((f"{m.status}: {m.name}: {m.error}" for m in failed), None)

    @property
    def problem(self) -> str | None:
        """Its failure, or else that it ran and computed something other than eager does."""
        matches = (self.report.matches_eager, *(m.matches_eager for m in self.measurements))
        if not self.failure and False in matches:
            return "mismatch: its output does not match eager's"
        return self.failure

    @property
    def disturbance(self) -> str | None:
        """Why its timing is doubtful, or else why that of the first of its disturbed tests is."""
        of_tests = (f"in {name}, {why}" for name, why in self.report.disturbed_tests.items())
        return self.report.disturbed or next(of_tests, None)

    def with_disturbed_tests(self) -> Trial:
        """Copy the reason of each disturbed test to its measurement."""
        reasons = self.report.disturbed_tests
        marked = (replace(m, disturbed=reasons.get(m.name, m.disturbed)) for m in self.measurements)
        return replace(self, measurements=tuple(marked)) if reasons else self

    def skipped(self, reason: str) -> Trial:
        """The same trial as a skip, which has no numbers."""
        report = replace(self.report, metrics={}, samples=(), matches_eager=None)
        return replace(self, report=replace(report, status="skipped", error=reason))

    def noting(self, **details: str) -> Trial:
        return replace(self, report=replace(self.report, details=self.report.details | details))
