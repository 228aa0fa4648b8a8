"""Tears down and collects a run when the embedded Airflow has died, or the store has failed."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from accelbench_provider.cli.console import say
from accelbench_provider.cli.credentials import CommandLineCredentials, store_at
from accelbench_provider.cli.request import FleetRequest
from accelbench_provider.errors import AccelbenchError, StoreError
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.lifecycle.steps import GiveUp, Wait
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope


def recover(
    groups: Sequence[GroupFiles],
    request: FleetRequest,
    variables: dict[str, str],
    store_error: StoreError | None = None,
) -> StoreError | None:
    """Delete what Airflow left, and return the store's error if the ledgers could not be updated.

    `variables` is the environment that Airflow had, which holds any emulator's connections. With
    `store_error`, the store is not used until the machines are gone.
    """
    from accelbench_provider.results.storage.compaction import compact

    try:
        groups = groups if store_error else [files for files in groups if _is_abandoned(files)]
    except StoreError as error:
        store_error = error
    teardowns = []
    for files in groups:
        say(f"{files.target}: Airflow did not finish its teardown, so this command does.")
        os.environ.update(variables)
        try:
            teardowns.append(teardown := _teardown_of(files, request))
        except AccelbenchError as error:
            say(f"{files.target}: its machines may still be running: {error}")
            continue
        if store_error:
            teardown.do_without_store(store_error)
    waiting = teardowns
    while waiting := [teardown for teardown in waiting if _advance(teardown)]:
        time.sleep(min(teardown.provisioner.poll_interval for teardown in waiting))
    if store_error:
        return store_error
    for teardown in teardowns:
        compact(teardown.scope.files, say)
    return None


def _is_abandoned(files: GroupFiles) -> bool:
    history = Ledger(files).read()
    return bool(history.entries) and "closed" not in history.notes


def _teardown_of(files: GroupFiles, request: FleetRequest) -> TeardownReconciler:
    """Build a teardown from the fleet and not from the plan, which may be out of reach."""
    settings, selection = request.settings, request.selections[files.target]
    store = store_at(settings.require("results"), settings)
    files = GroupFiles(store, files.fleet, files.run, files.target)
    scope = Scope(settings.installation_id, files, CommandLineCredentials())
    provisioner = provisioner_for(selection.target.resolved(settings, selection.workloads), scope)
    return TeardownReconciler(
        ReconcilerContext(scope, provisioner, lambda line: say(f"{files.target}:   {line}"))
    )


def _advance(teardown: TeardownReconciler) -> bool:
    """Advance a teardown, and return whether to wait for a machine. Never waits for the store."""
    try:
        pause = teardown.advance()
    except AccelbenchError as error:
        pause = GiveUp(str(error))
    if teardown.is_all_gone:
        say(f"{teardown.scope.files.target}: no machine is left.")
    elif isinstance(pause, GiveUp):
        say(f"{teardown.scope.files.target}: {pause.reason}")
    return isinstance(pause, Wait) and not teardown.is_all_gone
