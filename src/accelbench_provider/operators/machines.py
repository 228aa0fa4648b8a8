"""`provision`, `run` and `teardown`: the tasks that act on machines, and wait for them."""

from __future__ import annotations

import time
from datetime import timedelta
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, ClassVar

from accelbench_provider.errors import StoreError
from accelbench_provider.operators.base import GroupOperator, TaskFailed, final_errors
from accelbench_provider.operators.links import ConsoleLink, ReportLink, ResultsLink
from accelbench_provider.operators.outcome import judge_and_log
from accelbench_provider.protocol import codec

if TYPE_CHECKING:
    from accelbench_provider.lifecycle.steps import Goal
    from accelbench_provider.triggers.payload import TriggerPayload

# The trigger keeps its own deadline. Airflow's comes this much later, in case no triggerer runs.
DEFERRAL_MARGIN = 300.0


class WaitingOperator(GroupOperator):
    """Advances a group's machines to a goal, and defers while it waits, always with a deadline."""

    goal: ClassVar[Goal]
    operator_extra_links: tuple[Any, ...] = (ConsoleLink(), ResultsLink())

    def execute(self, context: Any) -> None:
        with final_errors():
            self._advance(context, self._payload(context))

    def execute_complete(self, context: Any, event: str) -> None:
        from accelbench_provider.triggers.payload import TriggerPayload

        with final_errors():
            payload = codec.decode(TriggerPayload, event.encode(), "the trigger's event")
            self._advance(context, payload)

    def reached(self, context: Any) -> None:
        """Do whatever is left once the goal has been reached."""

    def _payload(self, context: Any) -> TriggerPayload:
        from accelbench_provider.lifecycle.budget import FleetLimits
        from accelbench_provider.lifecycle.steps import WatchState
        from accelbench_provider.protocol.layout import PLAN
        from accelbench_provider.triggers.payload import TriggerPayload

        settings = self.resolve_settings()
        run, files = self.locate(context, settings)
        installation, target = run.installation, dict[str, Any]()
        if self.goal == "gone":
            try:
                plan = files.plan()
                installation, target = plan.installation, plan.target_spec
            except StoreError:
                # Teardown must work without the store, so it falls back on the DAG's own target.
                group = self.benchmark_group
                target = group.target.resolved(settings, group.workloads).model_dump(mode="json")
        ResultsLink.persist(context, files)
        if self.goal == "finished":
            ReportLink.persist_page(context, files.fleet, files.run)
        return TriggerPayload(
            self.goal,
            files.url(PLAN),
            WatchState(time.time()),
            installation,
            target,
            settings.connection,
            settings.impersonation_chain,
            FleetLimits.of(settings),
            settings.aws_connection,
            context["ti"].max_tries,
        )

    def _advance(self, context: Any, payload: TriggerPayload) -> None:
        from accelbench_provider.lifecycle.steps import GiveUp, Wait
        from accelbench_provider.triggers.payload import WatchSession
        from accelbench_provider.triggers.watch import WatchTrigger

        session = WatchSession(payload, lambda line: self.log.info("%s", line))
        pause = session.advance()
        reconciler = session.reconciler
        ConsoleLink.persist(context, reconciler.console_url() if reconciler else None)
        if isinstance(pause, Wait) and self._can_defer():
            text = codec.encode(session.payload).decode()
            self.defer(
                trigger=WatchTrigger(text, pause.until, session.poll_interval),
                method_name="execute_complete",
                timeout=timedelta(seconds=max(pause.until - time.time(), 0) + DEFERRAL_MARGIN),
            )
        logged = ""
        while isinstance(pause, Wait):
            if pause.reason != logged:
                self.log.info("Waiting: %s", logged := pause.reason)
            time.sleep(max(min(session.poll_interval, pause.until - time.time()), 0))
            pause = session.advance()
        if isinstance(pause, GiveUp):
            raise TaskFailed(pause.reason)
        self.retrying(lambda: self.reached(context))

    def _can_defer(self) -> bool:
        if self.resolve_settings().deferrable is False:
            return False
        if _major_version("apache-airflow") == 2 and _major_version("cryptography") >= 51:
            self.log.warning(
                "Waiting in a worker slot, because Airflow 2 crashes on deferring with "
                "cryptography 51 or later. Install 'cryptography<51' to free the slot."
            )
            return False
        return True


def _major_version(package: str) -> int:
    return int(version(package).partition(".")[0])


class ProvisionOperator(WaitingOperator):
    """Gets a machine, and ends when its runner has started."""

    goal = "started"


class RunOperator(WaitingOperator):
    """Waits for the runner and any hold, replacing lost machines. Clear it to retry failures."""

    goal = "finished"
    operator_extra_links = (ReportLink(), ConsoleLink(), ResultsLink())

    def reached(self, context: Any) -> None:
        judge_and_log(self, self.group_files(context), final=False)


class TeardownOperator(WaitingOperator):
    """Deletes all of the group's machines, and ends when they are gone."""

    goal = "gone"
