"""Tearing down and collecting for an embedded Airflow that died before it could."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from accelbench_provider.cli.console import say
from accelbench_provider.cli.credentials import CommandLineCredentials, store_at
from accelbench_provider.errors import AccelbenchError
from accelbench_provider.lifecycle.clearing import Clearing
from accelbench_provider.lifecycle.driver import Surroundings
from accelbench_provider.lifecycle.steps import GiveUp, Wait
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.wire.layout import GroupFiles
from accelbench_provider.wire.ledger import Ledger


def salvage(groups: Sequence[GroupFiles], settings: Settings, variables: dict[str, str]) -> None:
    """`variables` are those that Airflow had, and hold an emulator's connection."""
    from accelbench_provider.results.compaction import compact

    def is_abandoned(files: GroupFiles) -> bool:
        history = Ledger(files).read()
        return bool(history.entries) and "closed" not in history.notes

    waiting = []
    for files in filter(is_abandoned, groups):
        say(f"{files.target}: Airflow did not finish its teardown, so this command does.")
        os.environ.update(variables)
        store = store_at(settings.require("results"), settings)
        waiting.append(GroupFiles(store, files.fleet, files.run, files.target))
    drivers = [_teardown(files) for files in waiting]
    while drivers:
        drivers = [driver for driver in drivers if _is_waiting(driver)]
        time.sleep(min((driver.provisioner.poll_interval for driver in drivers), default=0))
    for files in waiting:
        compact(files, say)


def _teardown(files: GroupFiles) -> Clearing:
    plan = files.plan()
    scope = Scope(plan.installation, files, CommandLineCredentials())
    provisioner = provisioner_for(parse_target(plan.target_spec), scope)
    return Clearing(Surroundings(scope, provisioner, lambda line: say(f"{files.target}:   {line}")))


def _is_waiting(driver: Clearing) -> bool:
    try:
        pause = driver.advance()
    except AccelbenchError as error:
        pause = GiveUp(str(error))
    if isinstance(pause, GiveUp):
        say(f"{driver.scope.files.target}: {pause.reason}")
    return isinstance(pause, Wait)
