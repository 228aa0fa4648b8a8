"""What a waiting task is waiting for, in a form that can pass to the triggerer and back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.lifecycle.clearing import Clearing
from accelbench_provider.lifecycle.driver import Driver, Surroundings
from accelbench_provider.lifecycle.holding import Holding
from accelbench_provider.lifecycle.steps import Goal, Watch
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.wire.layout import GroupFiles


@dataclass(frozen=True)
class Errand:
    goal: Goal
    plan_url: str
    installation: str
    # Teardown needs these two even when the plan cannot be read.
    target_spec: dict[str, Any]
    # How the store is reached.
    connection: str | None = None
    impersonation_chain: tuple[str, ...] | None = None
    watch: Watch | None = None

    def driver(self, log: Callable[[str], None]) -> Driver:
        credentials = AirflowCredentials()
        opener = credentials.store_opener(self.connection, self.impersonation_chain)
        scope = Scope(
            self.installation, GroupFiles.from_plan_url(self.plan_url, opener), credentials
        )
        provisioner = provisioner_for(parse_target(self.target_spec), scope)
        surroundings = Surroundings(scope, provisioner, log)
        if self.goal == "gone":
            return Clearing(surroundings, self.watch)
        return Holding(surroundings, scope.files.plan(), self.goal, self.watch)
