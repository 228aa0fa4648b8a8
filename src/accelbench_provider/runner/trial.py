"""What one try at an experiment came to, whichever kind it is."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from accelbench_provider.runner.messages import Report
from accelbench_provider.wire.formats import Measurement
from accelbench_provider.wire.masking import Mask
from accelbench_provider.wire.records import FAILURES


@dataclass(frozen=True)
class Trial:
    # How its process went.
    report: Report
    output: str = ""
    # What a program measured itself.
    measurements: tuple[Measurement, ...] = ()
    # Each one's name, and its path in the group's folder.
    artifacts: dict[str, str] = field(default_factory=dict)

    @property
    def failure(self) -> str | None:
        """The process's, or else that of the first of its measurements to have failed."""
        if self.report.status in FAILURES:
            return f"{self.report.status}: {self.report.error}"
        failed = (m for m in self.measurements if m.status in FAILURES)
        return next((f"{m.status}: {m.name}: {m.error}" for m in failed), None)

    def noting(self, **details: str) -> Trial:
        return replace(self, report=replace(self.report, details=self.report.details | details))

    def masked(self, mask: Mask) -> Trial:
        """The output has been masked already, as it was read."""

        def hidden(text: str | None) -> str | None:
            return text and mask.text(text)

        def all_hidden(texts: dict[str, str]) -> dict[str, str]:
            return {mask.text(key): mask.text(text) for key, text in texts.items()}

        report = self.report
        measurements = tuple(
            replace(
                m,
                name=mask.text(m.name),
                metric=mask.text(m.metric),
                unit=mask.text(m.unit),
                error=hidden(m.error),
                model=hidden(m.model),
                variant=hidden(m.variant),
                versions=all_hidden(m.versions),
                details=all_hidden(m.details),
            )
            for m in self.measurements
        )
        report = replace(report, error=hidden(report.error), details=all_hidden(report.details))
        return replace(self, report=report, measurements=measurements)
