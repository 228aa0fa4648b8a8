"""Injects the faults of `run --emulate --fault` into each target of an emulated run."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from accelbench_provider.emulator import Cloud, EmulatorError
from accelbench_provider.protocol.layout import RUNS, GroupFiles
from accelbench_provider.protocol.ledger import Ledger

# The calls that make or remove a machine, as `Cloud.calls` names them.
_CHANGES = (
    *("create_queued_resource", "create_node_pool", "create_job", "create_instance"),
    *("delete_queued_resource", "delete_node_pool", "delete_job", "delete_instance"),
    *("run_instances", "terminate_instances"),
)


@dataclass(frozen=True)
class FaultTarget:
    """One target of a run that faults are injected into."""

    # Its files, in the folder behind the emulated bucket.
    files: GroupFiles
    # What the names of all its resources start with.
    prefix: str


@contextlib.contextmanager
def injecting_faults(
    cloud: Cloud, names: Collection[str], targets: Sequence[FaultTarget]
) -> Iterator[None]:
    """Inject the named faults into each target while the block runs."""
    faults = cloud.faults
    if "boot-failure" in names:
        faults.unpullable_image.set()
    if "no-labels" in names:
        faults.assumptions.tpu_labels_returned = False
    for target in targets:
        prefix, files = target.prefix, target.files
        if "stockout" in names:
            faults.stockout.set(times=2, resource=prefix)
        if "no-capacity" in names:
            faults.stockout.set(resource=prefix)
        if "slow-delete" in names:
            faults.slow_delete.set(times=2, resource=prefix)
        if "garbled-reply" in names:
            for method in _CHANGES:
                faults.garbled_reply.set(times=1, method=method, resource=prefix)
        if "flaky-api" in names:
            for method in _CHANGES:
                for fault in (faults.rate_limit, faults.lost_reply):
                    fault.set(times=1, method=method, resource=prefix)
            faults.unavailable.set(times=2, resource=prefix)
            folder = f"{RUNS}/{files.fleet}/{files.run}/{files.target}/"
            faults.unavailable.set(times=2, service="storage", resource=folder)
            for part in ("ledger", "outcomes"):
                faults.lost_reply.set(times=1, method="create_object", resource=folder + part)

    ending = threading.Event()
    watcher = threading.Thread(target=_preempt, args=(cloud, targets, ending), daemon=True)
    if "preempt" in names:
        watcher.start()
    try:
        yield
    finally:
        ending.set()
        if watcher.is_alive():
            watcher.join()


def _preempt(cloud: Cloud, targets: Sequence[FaultTarget], ending: threading.Event) -> None:
    """Preempt one machine of each target, if possible when its work is partly done."""

    def try_preempt(files: GroupFiles) -> bool:
        if not (begun := files.begun()):
            return False
        if not files.outcomes() and len(files.plan().experiments()) > files.plan().shards:
            return False
        for entry in Ledger(files).read().entries:
            if entry.ending is None and any(n.attempt == entry.attempt.number for n in begun):
                with contextlib.suppress(EmulatorError):
                    cloud.preempt(entry.attempt.name)
                    return True
        return False

    while targets and not ending.wait(0.05):
        targets = [target for target in targets if not try_preempt(target.files)]
