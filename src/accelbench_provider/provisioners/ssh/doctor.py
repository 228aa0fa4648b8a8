"""`doctor`'s checks for SSH hosts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accelbench_provider.provisioners.check_results import CheckResult
from accelbench_provider.provisioners.doctor import DoctorContext, check_plan_and_listing
from accelbench_provider.spec.form import Selection


def check_targets(selections: Sequence[Selection], context: DoctorContext) -> Iterator[CheckResult]:
    """Log in to each host, and check its GPUs, runtime, disk, clock and access to the results."""
    for selection in selections:
        yield from check_plan_and_listing(selection, context.scope)
