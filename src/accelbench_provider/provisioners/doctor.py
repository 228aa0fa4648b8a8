"""The interface of a cloud's `doctor.py`, and the checks that suit any provisioner."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.provisioners.check_results import CheckResult, run_check
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.settings import Settings


@dataclass(frozen=True)
class DoctorContext:
    """What all the checks of one fleet share."""

    settings: Settings
    scope: Scope
    # The logins that have been checked, so that a bucket and its targets report each one once.
    logins: dict[Any, Any] = field(default_factory=dict)


# Checks a fleet's targets on one cloud, and rents nothing. The targets are already resolved.
Doctor = Callable[[Sequence[Selection], DoctorContext], Iterator[CheckResult]]


def check_plan(selection: Selection, scope: Scope) -> str:
    """Run the provisioner's own checks, as the `plan` task would."""
    run = Run(scope.files.fleet, scope.installation, datetime.now(timezone.utc), "")
    plan = make_plan(run, selection.workloads, selection.target, smoke=False)
    provisioner_for(selection.target, scope).check(plan)
    return "passes the checks of the plan task"


def check_plan_and_listing(selection: Selection, scope: Scope) -> Iterator[CheckResult]:
    """Run `check_plan`, and if it passes, check that the target's resources can be listed."""

    def check_listing() -> str:
        provisioner_for(selection.target, scope).owned()
        return "teardown and the reaper can see what it holds"

    result = run_check("target", selection.target.label, check_plan, selection, scope)
    yield result
    if result.status == "ok":
        yield run_check("teardown", selection.target.label, check_listing)
