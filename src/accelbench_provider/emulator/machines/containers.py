"""Containers as local processes, a few at a time."""

from __future__ import annotations

import signal
import sys
import threading
from collections import Counter
from pathlib import Path

from accelbench_provider.emulator.core.executor import ContainerConfig
from accelbench_provider.emulator.machines.processes import ProcessTree, clean_environment


class ContainerSlots:
    """Limits how many containers run at once, first come first served. A group shares a slot."""

    def __init__(self, limit: int) -> None:
        self.lock = threading.RLock()
        self._limit = limit
        self._waiting: list[LocalContainer] = []
        self._groups: Counter[str] = Counter()

    def join(self, container: LocalContainer) -> None:
        with self.lock:
            self._waiting.append(container)
            self._admit()

    def withdraw(self, container: LocalContainer) -> bool:
        """Remove a container from the queue. Return False if it has already started."""
        with self.lock:
            waiting = container in self._waiting
            if waiting:
                self._waiting.remove(container)
            return waiting

    def leave(self, container: LocalContainer) -> None:
        with self.lock:
            self._groups -= Counter([container.group])
            self._admit()

    def _admit(self) -> None:
        for container in list(self._waiting):
            if container.group in self._groups or len(self._groups) < self._limit:
                self._waiting.remove(container)
                self._groups[container.group] += 1
                container.start()


class LocalContainer:
    def __init__(self, container: ContainerConfig, folder: Path, slots: ContainerSlots) -> None:
        self.group = container.group
        self._container = container
        self._slots = slots
        self._work = folder / "work"
        self._log = folder / "output.log"
        self._work.mkdir()
        self._log.touch()
        self._tree: ProcessTree | None = None
        self._code: int | None = None
        self._ended = threading.Event()
        slots.join(self)

    def exit_code(self) -> int | None:
        return self._code

    def log(self) -> bytes:
        return self._log.read_bytes()

    def terminate(self) -> None:
        if self._slots.withdraw(self):
            self._end(128 + signal.SIGTERM)
        elif self._tree:
            self._tree.terminate()

    def kill(self) -> None:
        if self._slots.withdraw(self):
            self._end(128 + signal.SIGKILL)
        elif self._tree:
            self._tree.kill()
        self._ended.wait()

    def start(self) -> None:
        """Start the process. `ContainerSlots` calls this when a slot is free."""
        environment = clean_environment() | dict(self._container.environment)
        environment.pop("ACCELBENCH_EMULATED_DEVICE", None)
        if self._container.has_device:
            environment["ACCELBENCH_EMULATED_DEVICE"] = "cpu"
        program, *arguments = self._container.command
        command = [sys.executable if program in ("python", "python3") else program, *arguments]
        try:
            self._tree = ProcessTree("container", command, environment, self._work, self._log)
        except (OSError, ValueError) as error:
            self._log.write_text(f"unable to start container process: {error}\n")
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        code = self._tree.wait() if self._tree else 128
        self._end(code)
        self._slots.leave(self)

    def _end(self, code: int) -> None:
        self._code = code
        self._ended.set()
