"""The runner's connection to the store: markers, heartbeats, logs, records and artifacts.

Everything that leaves the runner passes through here, and has its secrets masked. A record is
retried until the workloads' `timeout` is up. A log or an artifact gets `QUICK_TRIES`.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from accelbench_provider.errors import AccelbenchError, FormatError, StoreDenied, StoreError
from accelbench_provider.protocol import codec
from accelbench_provider.protocol.artifacts import Checksum
from accelbench_provider.protocol.layout import (
    DISCOVERED_MODELS,
    GroupFiles,
    OutcomeName,
    attempt_path,
    heartbeats_path,
    marker_path,
)
from accelbench_provider.protocol.ledger import Ledger
from accelbench_provider.protocol.markers import Attempt, Heartbeat, Marker, MarkerKind
from accelbench_provider.protocol.masking import Mask
from accelbench_provider.protocol.options import Device
from accelbench_provider.protocol.plan import DiscoveredModels, Experiment
from accelbench_provider.protocol.records import Outcome
from accelbench_provider.protocol.secret_names import inherited_secrets
from accelbench_provider.runner.redaction import redacted, texts_in
from accelbench_provider.stores.folder import FolderStore

T = TypeVar("T")

# New lines of the log wait at most this long to be sent.
LOG_DELAY = 1.0
MAX_RETRY_PAUSE = 30.0
# A log or an artifact gets this many tries. A record gets at least as many, however late it is.
QUICK_TRIES = 3
# Logs and artifacts leave this much of a results disk free for records, or half of a smaller one.
RESERVED_BYTES = 128 * 2**20
NO_ROOM = "it did not fit in the space left for results"


class Stopped(AccelbenchError):
    """The runner was told to stop."""


class Channel:
    """One runner's access to its target's files. As a context manager, it sends heartbeats."""

    def __init__(
        self, files: GroupFiles, attempt: int, worker: int, boot: str | None = None
    ) -> None:
        self.files = files
        self.plan = files.plan()
        self.attempt = files.require(attempt_path(attempt), Attempt)
        self.worker = worker
        self.stopping = threading.Event()
        self.progress = (0, 0)
        self.troubled = False
        self.mask = Mask(inherited_secrets(os.environ))
        self._public = texts_in(self.plan)
        self.start_clock()
        self._serials = itertools.count(1)
        # Identifies this process. It sorts by time, so heartbeats after a reboot follow the old
        # ones.
        self.boot = boot or f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(2)}"
        self._lines: list[str] = []
        self._sent = 0
        self._has_written = False
        self._sending = threading.Lock()
        self._closed = threading.Event()

    def start_clock(self) -> None:
        """Count the workloads' `timeout` from now, as the limit on retrying the store."""
        allowed = time.time() + sum(workload.timeout for workload in self.plan.workloads)
        # A comparison's `timeout` does not count the time spent waiting for Airflow.
        self._retry_until = (
            self.attempt.stop_by if self.plan.contest else min(allowed, self.attempt.stop_by)
        )

    @property
    def device(self) -> Device:
        """The device to measure on: the plan's, unless the emulator substitutes the CPU."""
        stands_in = self.plan.emulated and os.environ.get("ACCELBENCH_EMULATED_DEVICE") == "cpu"
        return "cpu" if stands_in else self.plan.device

    @property
    def is_ending(self) -> bool:
        return self.stopping.is_set() or time.time() >= self.attempt.self_delete_at

    def device_of(self, experiment: Experiment) -> Device:
        return experiment.device or self.device

    def __enter__(self) -> Channel:
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        if self._lines:
            self._send_heartbeat()

    def log(self, text: str) -> None:
        text = self.mask.text(text)
        if self.attempt.workers > 1:
            text = f"worker {self.worker}: {text}"
        if self.plan.shards > 1:
            text = f"shard {self.attempt.shard + 1}: {text}"
        print(text, flush=True)
        self._lines.append(text)

    def mark(self, kind: MarkerKind, detail: str = "", troubled: bool = False) -> None:
        self.troubled |= troubled
        # Send the log first, since Airflow stops reading once it sees the marker.
        self._send_heartbeat()
        path = marker_path(self.attempt.number, self.worker, self.boot, kind)
        self.put(path, Marker(time.time(), detail, troubled))

    def resolve(self, discovered: DiscoveredModels) -> None:
        """Store the discovered models unless another machine has, and adopt the stored list."""
        # Not masked: a model's name would no longer be found if a weak secret were cut out of it.
        self.write(DISCOVERED_MODELS, codec.encode(discovered))
        self.plan = self.plan.resolved(self.read(DISCOVERED_MODELS, DiscoveredModels))

    def begin(self, key: str) -> None:
        """Note that an experiment is starting, so that a machine's crash can be traced to it."""
        self.put(self._name(key, "").begun_path, Marker(time.time()))

    def record(self, key: str, outcome: Outcome, log: str) -> None:
        """Store an outcome, and then its log if the store will take it."""
        name = self._name(key, outcome.records[0].status)
        self._put_outcome(name, outcome)
        if log:
            self._offer_log(name.log_path, log)

    def amend(self, key: str, outcome: Outcome) -> None:
        """Store an outcome that takes the place of the one that `record` stored."""
        self._put_outcome(self._name(key, outcome.records[0].status).amended, outcome)

    def keep_log(self, step: str, text: str) -> None:
        self._offer_log(f"logs/{self._unique(step)}.log", text)

    def artifacts_folder(self, key: str) -> str:
        """Return a new folder in the store for the artifacts of one try."""
        return f"artifacts/{self._unique(key)}"

    def read(self, path: str, kind: type[T]) -> T:
        data = self.retrying(lambda: self.files.read(path))
        return codec.decode(kind, data or b"", self.files.url(path))

    def read_shared(self, name: str) -> bytes | None:
        return self.retrying(lambda: self.files.read_shared(name))

    def put(self, path: str, value: object) -> None:
        """Store a dataclass that the run cannot do without, with its secrets masked."""
        self.write(path, codec.encode(redacted(value, self.mask, self._public)))

    def write(self, path: str, data: bytes) -> None:
        """Store bytes that hold no secret."""
        self.retrying(lambda: self.files.create(path, data))
        self._has_written = True

    def keep_artifact(self, path: str, data: bytes) -> Checksum:
        """Store a file with its secrets blanked. Raises `StoreError` as `offer` does."""
        data = self.mask.blanked(data)
        self.offer(path, data)
        return Checksum.of(data)

    def offer(self, path: str, data: bytes) -> None:
        """Store bytes that are masked already, and that must never hold up a record.

        Raises `StoreError` after a few quick tries, with a reason that does not repeat the path.
        """
        if not self.has_room(len(data)):
            raise StoreError(NO_ROOM)
        for tries in itertools.count(1):
            try:
                self.files.create(path, data)
                return
            except StoreError as error:
                is_final = isinstance(error, StoreDenied) or tries == QUICK_TRIES
                is_late = time.time() + tries / 2 >= self._retry_until
                if is_final or is_late or self.stopping.wait(tries / 2):
                    reason = str(error).replace(self.files.url(path), "it").rstrip(".")
                    raise StoreError(reason) from None

    def has_room(self, size: int) -> bool:
        """Whether a log or an artifact of this size would leave room for the records to come."""
        if isinstance(store := self.files.store, FolderStore):
            with contextlib.suppress(OSError):
                disk = shutil.disk_usage(store.root)
                # A mounted bucket may say that it has no size at all.
                return not disk.total or size <= disk.free - min(RESERVED_BYTES, disk.total // 2)
        return True

    def _put_outcome(self, name: OutcomeName, outcome: Outcome) -> None:
        # The name is not masked: it comes from the plan, and it identifies the series.
        public = self._public | {str(outcome.name)}
        self.write(name.path, codec.encode(redacted(outcome, self.mask, public)))

    def _offer_log(self, path: str, text: str) -> None:
        try:
            self.offer(path, self.mask.text(text).encode())
        except StoreError as error:
            self.log(f"{path} was left out: {error}.")

    def _unique(self, name: str) -> str:
        return f"{name}.a{self.attempt.number}.{self.boot}.{next(self._serials)}"

    def _name(self, key: str, status: str) -> OutcomeName:
        return OutcomeName(key, self.attempt.round, self.attempt.number, self.boot, status)

    def retrying(self, call: Callable[[], T]) -> T:
        """Repeat a call through an outage of the store, until the workloads' `timeout` is up."""
        pause, tries = 0.5, 1
        while True:
            try:
                return call()
            except StoreError as error:
                # Denied from the start: there is no measurement to save, and waiting costs money.
                is_final = isinstance(error, StoreDenied) and not self._has_written
                is_final |= isinstance(error, FormatError)
                left = self._retry_until - time.time()
                if is_final or self.is_ending or (left <= 0 and tries >= QUICK_TRIES):
                    raise
                pause = min(pause, max(left, 0.5))
                self.log(f"{error} Trying again in {pause:.2g} s.")
                self.stopping.wait(pause)
                pause, tries = min(2 * pause, MAX_RETRY_PAUSE), tries + 1

    def _send_heartbeats(self) -> None:
        last = time.monotonic()
        while not self._closed.wait(min(LOG_DELAY, self.plan.heartbeat)):
            if self._lines or time.monotonic() - last >= self.plan.heartbeat:
                last = time.monotonic()
                self._send_heartbeat()
                with contextlib.suppress(StoreError):
                    # This stops a runner that Airflow has given up but cannot reach.
                    if Ledger(self.files).has_ended(self.attempt):
                        self.stopping.set()

    def _send_heartbeat(self) -> None:
        with self._sending, contextlib.suppress(StoreError):
            lines = self._lines[:]
            self._sent += 1
            folder = heartbeats_path(self.attempt.number, self.worker)
            beat = Heartbeat(time.time(), *self.progress, "\n".join(lines))
            self.files.put(f"{folder}/{self.boot}.{self._sent:07}.json", beat)
            del self._lines[: len(lines)]
