"""Drives a stored group's lifecycle in the calling thread, for commands that run no Airflow."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable

from accelbench_provider.auth.base import Credentials
from accelbench_provider.errors import FormatError, SpecError
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.lifecycle.steps import GiveUp, Wait
from accelbench_provider.lifecycle.teardown import TeardownReconciler
from accelbench_provider.protocol.layout import GroupFiles, attempt_path
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.stores import scheme_of

_EMULATED = "it is emulated, and its emulator belongs to the command that started it."


def context_of(
    files: GroupFiles, credentials: Credentials, log: Callable[[str], None]
) -> ReconcilerContext:
    """Connect to the place where a group's plan rents. Raises `SpecError` if that is out of reach.

    An emulated run never reaches a real cloud, nor a real run the emulator.
    """
    plan = files.plan()
    scope, target = Scope(plan.installation, files, credentials), parse_target(plan.target_spec)
    # Names and labels come from the location's URL, and so does the reaper's idea of what it owns.
    is_moved = plan.emulated and scheme_of(files.store.url) == "file"
    # A damaged ledger must not stop a teardown, which also finds machines by their labels.
    with contextlib.suppress(FormatError):
        if first := files.get(attempt_path(1), Attempt):
            is_moved |= first.name != scope.attempt_name(1)
    if target.is_remote and is_moved:
        moved = f"it was not made in {files.store.url}. Give the location that the fleet names."
        raise SpecError(_EMULATED if plan.emulated else moved)
    provisioner = provisioner_for(target, scope)
    if target.is_remote and plan.emulated != provisioner.is_emulated:
        raise SpecError(_EMULATED if plan.emulated else "it is real, and its connection is not.")
    return ReconcilerContext(scope, provisioner, log)


def tear_down(
    teardown: TeardownReconciler,
    should_stop: Callable[[], bool],
    sleep: Callable[[float], None] = time.sleep,
) -> str | None:
    """Advance a teardown until it ends or `should_stop`. Return what is left undone, or None.

    Once the machines are gone, this does not wait for a store that is out of reach.
    """
    while isinstance(pause := teardown.advance(), Wait):
        if teardown.is_all_gone:
            return f"its machines are gone, but {pause.reason}"
        if should_stop():
            return f"a machine may still be running: this was still {pause.reason}."
        sleep(teardown.provisioner.poll_interval)
    return pause.reason if isinstance(pause, GiveUp) else None
