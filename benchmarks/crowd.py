"""Hundreds of targets on one triggerer, against the emulator's TPU API and bucket.

The production triggers run on one event loop in a process of their own. This process plays the
cloud, the machines and the workers. Four in five targets are already queued or measuring, and the
rest all ask for a machine in the first second.
"""

from __future__ import annotations

import asyncio
import bisect
import json
import multiprocessing
import os
import queue
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks.figure import Figure

SECONDS = 120.0
WORKERS = 8


@dataclass(frozen=True)
class Load:
    lag: float
    cpu: float
    memory: float
    creates: int = 0
    reads: int = 0
    wakes: int = 0
    # The mean seconds between two polls of a target.
    period: float = 0


def measure() -> Iterator[Figure]:
    few, many = _crowd(50), _crowd(500)
    lag = max(few.lag, many.lag)
    yield Figure("longest block of the loop", f"{lag * 1000:.0f} ms", "under 200 ms", lag < 0.2)
    yield Figure("creates in any minute", str(many.creates), "at most 60", many.creates <= 60)
    yield Figure("reads in any minute", str(many.reads), "at most 600", many.reads <= 600)
    yield Figure("tasks woken with nothing to do", str(many.wakes), "none", not many.wakes)
    # Otherwise a triggerer that had fallen behind would seem to make few requests.
    yield Figure("between looks at a target", f"{many.period:.1f} s", "12 s", many.period <= 12)
    for what, unit, small, large in (
        ("CPU time", "s", few.cpu, many.cpu),
        ("memory", "MiB", few.memory, many.memory),
    ):
        measured = f"{small:.1f} {unit} for 50, and {large:.1f} for 500"
        yield Figure(f"the triggerer's {what}", measured, "at most 12 times", large <= 12 * small)


class _Idle:
    """Machines that do nothing. Their heartbeats are written for them."""

    def boot(self, worker: Any) -> _Idle:
        return self

    def power_off(self) -> None: ...

    def close(self) -> None: ...


def _crowd(count: int) -> Load:
    from accelbench_provider.testing import Cloud
    from tests.support.cloud import BUCKET

    executor: Any = _Idle()
    with tempfile.TemporaryDirectory() as folder, Cloud(folder, 0.05, executor=executor) as cloud:
        cloud.add_bucket(BUCKET, Path(folder, "bucket"))
        cloud.limits.queued_resources_per_zone = cloud.limits.storage_page_size = 1000
        extra: Any = cloud.connection_extra()
        extra["accelbench_emulator"]["poll_interval"] = 10.0
        connection = json.dumps({"conn_type": "google_cloud_platform", "extra": extra})
        os.environ.update(AIRFLOW_HOME=folder, AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT=connection)
        waiting, arriving, measuring = _stage(cloud, count, Path(folder, "bucket", "results"))
        return _run(cloud, waiting, arriving, measuring)


def _stage(cloud: Any, count: int, behind: Path) -> tuple[list[Any], list[Any], list[Any]]:
    from accelbench_provider import TpuVm
    from accelbench_provider.lifecycle.steps import WatchState
    from accelbench_provider.protocol.layout import PLAN, marker_path
    from accelbench_provider.protocol.ledger import Ledger
    from accelbench_provider.protocol.markers import Attempt, Marker
    from accelbench_provider.stores import open_store
    from accelbench_provider.triggers.payload import TriggerPayload
    from tests.support.cloud import Rental

    first = Rental(cloud, TpuVm(tpu="v5e-4", zones="us-west1-c"))
    plan, now = first.plan(), time.time()
    waiting, arriving, measuring = [], [], []
    for number in range(count):
        files = replace(first.files, target=f"target-{number}")
        direct = replace(files, store=open_store(str(behind)))
        direct.put(PLAN, replace(plan, target=files.target))
        payload = TriggerPayload(
            "finished", files.url(PLAN), WatchState(now, 1), plan.installation, {}
        )
        if number % 5 == 0:
            arriving.append(payload)
            continue
        scope = replace(first.scope, files=files)
        times = (now, now + 7200, now + 7200, now + 7800)
        attempt = Attempt(1, 1, scope.attempt_name(1), "us-west1-c", "on-demand", *times)
        Ledger(direct).add(attempt)
        Ledger(direct).note_requested(attempt, now)
        if number % 2:
            cloud.faults.stuck_queue.set(resource=attempt.name)
        else:
            direct.put(marker_path(1, 0, "boot", "started"), Marker(now))
            measuring.append(direct)
        type(first.provisioner)(first.target, scope).start(attempt)
        waiting.append(payload)
    return waiting, arriving, measuring


def _run(cloud: Any, waiting: list[Any], arriving: list[Any], measuring: list[Any]) -> Load:
    from accelbench_provider.lifecycle.steps import Wait
    from accelbench_provider.protocol import codec
    from accelbench_provider.protocol.layout import heartbeats_path
    from accelbench_provider.protocol.markers import Heartbeat
    from accelbench_provider.triggers.payload import TriggerPayload, WatchSession

    context = multiprocessing.get_context("spawn")
    deferred, fired, results = context.Queue(), context.Queue(), context.Queue()
    triggerer = context.Process(target=_triggerer, args=(deferred, fired, results))
    triggerer.start()
    results.get()

    def work(payload: TriggerPayload) -> None:
        session = WatchSession(payload, lambda line: None)
        if not isinstance(pause := session.advance(), Wait):
            raise RuntimeError(f"a target ended: {pause}")
        deferred.put((codec.encode(session.payload).decode(), pause.until))

    began, beat, idle, wakes = time.time(), 0, {payload.plan_url for payload in waiting}, 0
    for payload in waiting:
        deferred.put((codec.encode(payload).decode(), began + 7200))
    with ThreadPoolExecutor(WORKERS) as workers:
        tasks = [workers.submit(work, payload) for payload in arriving]
        while time.time() < began + SECONDS:
            if time.time() > began + 15 * beat:
                beat += 1
                for files in measuring:
                    files.put(f"{heartbeats_path(1)}/{beat:07}.json", Heartbeat(0, 0, 0, "a line"))
            try:
                payload = codec.decode(TriggerPayload, fired.get(timeout=0.5).encode(), "an event")
            except queue.Empty:
                continue
            wakes += payload.plan_url in idle
            tasks.append(workers.submit(work, payload))
    for task in tasks:
        task.result()
    deferred.put(None)
    load: Load = results.get()
    triggerer.kill()
    triggerer.join()
    calls = [call for call in cloud.calls if call.service == "tpu" and call.time >= began]
    creates = _busiest_minute([call.time for call in calls if call.method.startswith("create")])
    reads = _busiest_minute([c.time for c in calls if c.method.startswith(("get", "list"))])
    looks = sum(c.time >= began and c.resource.endswith("/ledger") for c in cloud.calls)
    period = SECONDS * (len(waiting) + len(arriving)) / looks
    return replace(load, creates=creates, reads=reads, wakes=wakes, period=period)


def _busiest_minute(times: list[float]) -> int:
    times.sort()
    return max(bisect.bisect_left(times, time + 60) - index for index, time in enumerate(times))


def _triggerer(deferred: Any, fired: Any, results: Any) -> None:
    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "WARNING"
    from accelbench_provider.triggers.watch import WatchTrigger

    async def watch(payload: str, deadline: float) -> None:
        async for event in WatchTrigger(payload, deadline, 10.0).run():
            fired.put(event.payload)

    async def serve() -> None:
        loop, ending, lag = asyncio.get_running_loop(), threading.Event(), 0.0

        def listen() -> None:
            while order := deferred.get():
                asyncio.run_coroutine_threadsafe(watch(*order), loop)
            ending.set()

        memory, cpu = psutil.Process().memory_info().rss, time.process_time()
        threading.Thread(target=listen, daemon=True).start()
        results.put("ready")
        while not ending.is_set():
            before = time.monotonic()
            await asyncio.sleep(0.02)
            lag = max(lag, time.monotonic() - before - 0.02)
        grown = (psutil.Process().memory_info().rss - memory) / 2**20
        results.put(Load(lag, time.process_time() - cpu, grown))
        await asyncio.sleep(60)

    asyncio.run(serve())
