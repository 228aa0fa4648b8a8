"""`provision`, `run` and `teardown`: the tasks that act on machines, and wait for them."""

from __future__ import annotations

import time
from dataclasses import replace
from datetime import timedelta
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, ClassVar

from accelbench_provider.errors import StoreError
from accelbench_provider.operators.base import GroupOperator, TaskFailed, final_errors
from accelbench_provider.operators.links import ConsoleLink, ResultsLink
from accelbench_provider.operators.outcome import judge_aloud
from accelbench_provider.wire import codec
from accelbench_provider.wire.layout import PLAN

if TYPE_CHECKING:
    from accelbench_provider.lifecycle.steps import Goal
    from accelbench_provider.triggers.errand import Errand

# The trigger keeps its own deadline. Airflow's comes later, for a triggerer that is not running.
DEFERRAL_MARGIN = 300.0


class WaitingOperator(GroupOperator):
    """Drives the lifecycle towards a goal. Every wait has a deadline that the lifecycle sets."""

    goal: ClassVar[Goal]
    operator_extra_links = (ConsoleLink(), ResultsLink())

    def execute(self, context: Any) -> None:
        with final_errors():
            self._pursue(context, self._errand(context))

    def execute_complete(self, context: Any, event: str) -> None:
        from accelbench_provider.triggers.errand import Errand

        with final_errors():
            self._pursue(context, codec.decode(Errand, event.encode(), "the trigger's event"))

    def reached(self, context: Any) -> None:
        """Called once the goal is reached."""

    def _errand(self, context: Any) -> Errand:
        from accelbench_provider.triggers.errand import Errand

        settings = self.resolve_settings()
        run, files = self.locate(context, settings)
        try:
            plan = files.plan()
            installation, target = plan.installation, plan.target_spec
        except StoreError:
            if self.goal != "gone":
                raise
            group = self.benchmark_group
            resolved = group.target.resolved(settings, group.workloads)
            installation, target = run.installation, resolved.model_dump(mode="json")
        ResultsLink.persist(context, files)
        reach = (settings.connection, settings.impersonation_chain)
        return Errand(self.goal, files.url(PLAN), installation, target, *reach)

    def _pursue(self, context: Any, errand: Errand) -> None:
        from accelbench_provider.lifecycle.steps import GiveUp, Wait
        from accelbench_provider.triggers.watch import WatchTrigger

        driver = errand.driver(lambda line: self.log.info("%s", line))
        interval = driver.provisioner.poll_interval
        pause = driver.advance()
        ConsoleLink.persist(context, driver.console_url())
        if isinstance(pause, Wait) and self._can_defer():
            errand = replace(errand, watch=driver.watch)
            self.defer(
                trigger=WatchTrigger(codec.encode(errand).decode(), pause.until, interval),
                method_name="execute_complete",
                timeout=timedelta(seconds=max(pause.until - time.time(), 0) + DEFERRAL_MARGIN),
            )
        said = ""
        while isinstance(pause, Wait):
            if pause.reason != said:
                self.log.info("Waiting: %s", said := pause.reason)
            time.sleep(interval)
            pause = driver.advance()
        if isinstance(pause, GiveUp):
            raise TaskFailed(pause.reason)
        self.reached(context)

    def _can_defer(self) -> bool:
        if self.resolve_settings().deferrable is False:
            return False
        if _major("apache-airflow") == 2 and _major("cryptography") >= 51:
            self.log.warning(
                "Waiting in a worker slot, because Airflow 2 crashes on deferring with "
                "cryptography 51 or later. Install 'cryptography<51' to free the slot."
            )
            return False
        return True


def _major(package: str) -> int:
    return int(version(package).partition(".")[0])


class ProvisionOperator(WaitingOperator):
    """Gets a machine, and ends when its runner has started."""

    goal = "started"


class RunOperator(WaitingOperator):
    """Waits for the runner, replacing a lost machine. Clear it to retry what failed."""

    goal = "finished"

    def reached(self, context: Any) -> None:
        judge_aloud(self, self.group_files(context), final=False)


class TeardownOperator(WaitingOperator):
    """Releases whatever the group holds, and ends when it is gone."""

    goal = "gone"
