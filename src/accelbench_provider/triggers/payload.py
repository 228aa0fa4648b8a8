"""What a waiting task is waiting for, in a form that can pass to the triggerer and back."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from accelbench_provider.errors import StoreError
from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.lifecycle.budget import FleetLimits
from accelbench_provider.lifecycle.rate_limit import ReadRateLimiter
from accelbench_provider.lifecycle.reconciler import Reconciler, ReconcilerContext
from accelbench_provider.lifecycle.run_reconciler import RunReconciler
from accelbench_provider.lifecycle.steps import Goal, Pause, Step, WatchState, wait_out
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope, store_opener
from accelbench_provider.spec.targets import parse_target

# How often to try a store that has not yet given up the plan.
BLIND_POLL = 10.0


@dataclass(frozen=True)
class TriggerPayload:
    goal: Goal
    plan_url: str
    watch: WatchState
    # Teardown needs these two even when the plan cannot be read.
    installation: str
    target_spec: dict[str, Any]
    # How the store is reached.
    connection: str | None = None
    impersonation_chain: tuple[str, ...] | None = None
    # From the fleet as it is now, so that raising one and clearing the task takes effect.
    limits: FleetLimits = field(default_factory=FleetLimits)
    aws_connection: str | None = None
    max_tries: int = 0


class WatchSession:
    """An errand under way. It waits out a store that fails before there is a driver to do that."""

    def __init__(
        self,
        errand: TriggerPayload,
        log: Callable[[str], None],
        pacer: ReadRateLimiter | None = None,
    ) -> None:
        self._errand = errand
        self._log = log
        self._pacer = pacer
        self.driver: Reconciler | None = None

    @property
    def errand(self) -> TriggerPayload:
        """With what has been seen so far."""
        return replace(self._errand, watch=self.driver.watch) if self.driver else self._errand

    @property
    def poll_interval(self) -> float:
        return self.driver.provisioner.poll_interval if self.driver else BLIND_POLL

    def look(self) -> Step:
        driver = self._connect()
        return driver.look() if isinstance(driver, Reconciler) else driver

    def advance(self) -> Pause:
        driver = self._connect()
        return driver.advance() if isinstance(driver, Reconciler) else driver

    def _connect(self) -> Reconciler | Pause:
        try:
            self.driver = self.driver or self._driver()
        except StoreError as error:
            pause, watch = wait_out(error, self._errand.watch, time.time())
            self._errand = replace(self._errand, watch=watch)
            return pause
        return self.driver

    def _driver(self) -> Reconciler:
        errand, credentials = self._errand, AirflowCredentials()
        files = GroupFiles.from_plan_url(errand.plan_url, store_opener(credentials, errand))
        plan = None if errand.goal == "gone" else files.plan()
        scope = Scope((plan or errand).installation, files, credentials)
        target = parse_target((plan or errand).target_spec)
        provisioner = provisioner_for(target, scope)
        surroundings = ReconcilerContext(
            scope,
            provisioner,
            self._log,
            limits=errand.limits,
            pacer=self._pacer,
            max_tries=errand.max_tries,
        )
        if plan is None:
            return TeardownReconciler(surroundings, errand.watch)
        referee = None
        if plan.contest:
            from accelbench_provider.comparison.controller import ComparisonController
            from accelbench_provider.hooks.pinning import pinner_for

            reach = {key: getattr(errand, key) for key in ("connection", "impersonation_chain")}
            pinner = pinner_for(files, reach, target, credentials)
            referee = ComparisonController(files, plan, pinner, self._log)
        return RunReconciler(surroundings, plan, errand.goal, errand.watch, referee)
