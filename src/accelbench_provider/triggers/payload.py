"""What passes between a waiting task and its trigger, and the session that each builds from it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from accelbench_provider.auth.stores import store_opener
from accelbench_provider.errors import StoreError
from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.lifecycle.budget import FleetLimits
from accelbench_provider.lifecycle.rate_limit import ReadRateLimiter
from accelbench_provider.lifecycle.reconciler import Reconciler, ReconcilerContext
from accelbench_provider.lifecycle.run_reconciler import RunReconciler
from accelbench_provider.lifecycle.steps import (
    GiveUp,
    Goal,
    Pause,
    Wait,
    WatchState,
    wait_for_store,
)
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.layout import LIMITS, GroupFiles
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.targets import parse_target

if TYPE_CHECKING:
    from accelbench_provider.comparison.controller import ComparisonController

T = TypeVar("T")

# Seconds between tries to read the plan. After that, the provisioner sets the interval.
PLAN_POLL_INTERVAL = 10.0


@dataclass(frozen=True)
class TriggerPayload:
    """Airflow stores this while a task is deferred, so a later release must be able to read it."""

    goal: Goal
    plan_url: str
    watch: WatchState
    # Teardown needs these two even when the plan cannot be read.
    installation: str
    target_spec: dict[str, Any]
    # These two and `aws_connection` say how the store is reached.
    connection: str | None = None
    impersonation_chain: tuple[str, ...] | None = None
    # From the fleet as it is now, so that raising a limit and clearing the task takes effect.
    limits: FleetLimits = field(default_factory=FleetLimits)
    aws_connection: str | None = None
    max_tries: int = 0


class WatchSession:
    """Drives a group's reconciler and, in a comparison, its controller.

    The controller goes second, so that it sees every record of a runner that has finished.
    """

    def __init__(
        self,
        payload: TriggerPayload,
        log: Callable[[str], None],
        read_limiter: ReadRateLimiter | None = None,
    ) -> None:
        self._payload = payload
        self._log = log
        self._read_limiter = read_limiter
        # Both are None until the plan has been read.
        self.reconciler: Reconciler | None = None
        self._controller: ComparisonController | None = None

    @property
    def payload(self) -> TriggerPayload:
        """The payload, updated with what this session has seen."""
        watch = self.reconciler.watch if self.reconciler else self._payload.watch
        return replace(self._payload, watch=watch)

    @property
    def poll_interval(self) -> float:
        return self.reconciler.provisioner.poll_interval if self.reconciler else PLAN_POLL_INTERVAL

    def look(self) -> Wait | None:
        """Return what there is to wait for, or None if the task should wake. Changes nothing."""

        def look(reconciler: Reconciler) -> Wait | None:
            step = reconciler.look()
            return step if isinstance(step, Wait) and not self._due_controller() else None

        step = self._tolerating_outage(look)
        return step if isinstance(step, Wait) else None

    def advance(self) -> Pause:
        """Act until there is nothing to do but wait or stop, and return which."""

        def advance(reconciler: Reconciler) -> Pause:
            if self._payload.goal != "gone" and not reconciler.watch.round:
                _store_limits(reconciler)
            pause = reconciler.advance()
            while not isinstance(pause, GiveUp) and (controller := self._due_controller()):
                controller.advance()
                pause = reconciler.advance()
            return pause

        return self._tolerating_outage(advance)

    def _due_controller(self) -> ComparisonController | None:
        """Return the controller, if the store is reachable and there is something to decide."""
        controller, is_reachable = self._controller, self.payload.watch.blind_since is None
        return controller if controller and is_reachable and controller.is_due() else None

    def _tolerating_outage(self, work: Callable[[Reconciler], T]) -> T | Pause:
        # The reconciler resets this when its own calls succeed, even if the controller's fail.
        blind_since = self.payload.watch.blind_since
        try:
            self.reconciler = self.reconciler or self._connect()
            return work(self.reconciler)
        except StoreError as error:
            watch = replace(self.payload.watch, blind_since=blind_since)
            pause, watch = wait_for_store(error, watch, time.time())
            self._payload = replace(self._payload, watch=watch)
            if self.reconciler:
                self.reconciler.watch = watch
            return pause

    def _connect(self) -> Reconciler:
        payload, credentials = self._payload, AirflowCredentials()
        files = GroupFiles.from_plan_url(payload.plan_url, store_opener(credentials, payload))
        plan = None if payload.goal == "gone" else files.plan()
        scope = Scope((plan or payload).installation, files, credentials)
        target = parse_target((plan or payload).target_spec)
        context = ReconcilerContext(
            scope,
            provisioner_for(target, scope),
            self._log,
            limits=payload.limits,
            read_limiter=self._read_limiter,
            max_tries=payload.max_tries,
        )
        if plan is None:
            return TeardownReconciler(context, payload.watch)
        if plan.contest:
            from accelbench_provider.comparison.controller import ComparisonController
            from accelbench_provider.hooks.pinning import pinner_for

            keys = {key: getattr(payload, key) for key in ("connection", "impersonation_chain")}
            pinner = pinner_for(files, keys, target, credentials)
            self._controller = ComparisonController(files, plan, pinner, self._log)
        has_work = self._controller.needs_machine if self._controller else None
        return RunReconciler(context, plan, payload.goal, payload.watch, has_work)


def _store_limits(reconciler: Reconciler) -> None:
    """Store the fleet's limits for `accelbench rerun`, which has no DAG to read them from."""
    files, limits = reconciler.scope.files, codec.encode(reconciler.limits)
    if files.read(LIMITS) != limits:
        files.replace(LIMITS, limits)
