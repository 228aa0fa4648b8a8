"""Deciding whether there is time to measure a disturbed experiment again, and what to keep."""

from __future__ import annotations

from dataclasses import dataclass, replace

from accelbench_provider.runner.artifacts import LEFT_OUT
from accelbench_provider.runner.try_result import TryResult

# Seconds to wait before measuring again, so that a burst of load can pass.
PAUSE = 2.0
# An experiment that took more seconds than this costs too much to repeat.
MAX_DURATION = 600.0
# Measuring again may use this share of a workload's timeout.
MAX_TIMEOUT_SHARE = 0.25
# After this many experiments in a row have stayed disturbed, the load is taken to be lasting.
MAX_DISTURBED_IN_A_ROW = 3


@dataclass
class RemeasureBudget:
    """What one workload has spent on first tries and on measuring again."""

    timeout: float
    first_tries: int = 0
    first_try_seconds: float = 0.0
    remeasure_seconds: float = 0.0
    disturbed_in_a_row: int = 0

    def spend(self, seconds: float, is_first_try: bool) -> None:
        if is_first_try:
            self.first_tries += 1
            self.first_try_seconds += seconds
        else:
            self.remeasure_seconds += seconds

    def allows(self, duration: float, time_left: float, experiments_left: float) -> bool:
        """Whether a try of this duration can be repeated, leaving time for those still to run."""
        cost = PAUSE + duration
        reserved = experiments_left * self.first_try_seconds / max(self.first_tries, 1)
        return (
            duration <= MAX_DURATION
            and self.disturbed_in_a_row < MAX_DISTURBED_IN_A_ROW
            and self.remeasure_seconds + cost <= MAX_TIMEOUT_SHARE * self.timeout
            and 1.5 * (cost + reserved) <= time_left
        )


def after_remeasure(earlier: TryResult, again: TryResult) -> TryResult:
    """Keep the new result. If only some tests were disturbed, the others keep their first."""
    if earlier.report.disturbed:
        return again
    retried, report = earlier.report.disturbed_tests, again.report
    reasons = {
        name: reason
        for name in retried
        if (reason := report.disturbed or report.disturbed_tests.get(name))
    }
    measurements = (
        *(m for m in earlier.measurements if m.name not in retried),
        *(m for m in again.measurements if m.name in retried),
    )
    report = replace(report, disturbed=None, disturbed_tests=reasons)
    return replace(again, report=report, measurements=measurements)


def after_failed_remeasure(earlier: TryResult, again: TryResult) -> TryResult:
    """Keep the disturbed result if measuring again failed: a program may not run twice."""
    cause = again.failure or f"{again.report.status}: {again.report.error}"
    report, ending = earlier.report, f". Measuring it again ended with {cause}"
    of_tests = {name: reason + ending for name, reason in report.disturbed_tests.items()}
    whole = report.disturbed and report.disturbed + ending
    result = replace(
        earlier,
        report=replace(report, disturbed=whole, disturbed_tests=of_tests),
        output=f"{earlier.output}== measuring again\n{again.output}",
        artifacts={},
        pending={},
    )
    note = {LEFT_OUT: "all, since measuring again overwrote them"} if earlier.artifacts else {}
    return result.noting(**note)
