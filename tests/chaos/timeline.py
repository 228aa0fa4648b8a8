"""A virtual clock, and processes that take turns on it in an order that a seed repeats."""

import contextlib
import heapq
import itertools

from greenlet import getcurrent, greenlet

START = 1_800_000_000.0


class Killed(BaseException):
    """The process got SIGKILL. Its `finally` blocks run here, but can reach nothing."""


class Process:
    def __init__(self, role, body):
        self.role, self.body = role, body
        self.is_killed = self.has_ended = False
        # The seconds that each of its calls takes. At zero, nothing comes between its calls.
        self.latency = 0.0
        # Whether it acts on what it knew a while ago: it froze, or Airflow has disowned it.
        self.is_stale = role == "network"
        self.thread = self.ticket = None
        self.waiters = []


class Timeline:
    def __init__(self):
        self.now = START
        self.current = None
        self._processes = []
        self._due = []
        self._tickets = itertools.count()
        self._scheduler = getcurrent()

    def clock(self):
        return self.now

    def spawn(self, role, body, after=0.0):
        process = Process(role, body)
        self._processes.append(process)
        self.wake(process, after)
        return process

    def has(self, *roles):
        return any(each.role in roles and not each.has_ended for each in self._processes)

    def wake(self, process, after=0.0):
        process.ticket = next(self._tickets)
        heapq.heappush(self._due, (self.now + after, process.ticket, process))

    def kill(self, process):
        if not process.has_ended:
            process.is_killed = True
            self.wake(process)

    @contextlib.contextmanager
    def outside(self):
        """For the audit, whose reads meet no fault and take no time."""
        current, self.current = self.current, None
        try:
            yield
        finally:
            self.current = current

    def check_alive(self):
        if self.current and self.current.is_killed:
            raise Killed

    def sleep(self, seconds):
        self.check_alive()
        self.wake(self.current, max(seconds, 0))
        self._scheduler.switch()
        self.check_alive()

    def wait(self):
        """Sleep until something else calls `wake`."""
        self.check_alive()
        self._scheduler.switch()
        self.check_alive()

    def run(self, cloud, until, observe, is_over):
        """Jump from each event to the next: a process's turn, or a timer of the emulator."""
        while not is_over():
            while self._due and self._due[0][1] != self._due[0][2].ticket:
                heapq.heappop(self._due)
            turn, timer = self._due[0][0] if self._due else until, cloud.context.next_due
            self.now = max(self.now, min(turn, timer, until))
            if self.now >= until:
                break
            if timer <= turn:
                cloud.advance()
                observe()
            else:
                self._switch_to(heapq.heappop(self._due)[2])

    def close(self):
        for process in self._processes:
            if process.thread and not process.has_ended:
                process.is_killed = True
                self._switch_to(process)

    def _switch_to(self, process):
        def live():
            try:
                self.check_alive()
                process.body()
            except Killed:
                pass
            finally:
                process.has_ended, process.ticket = True, None
                for waiter in process.waiters:
                    self.wake(waiter)

        if process.has_ended:
            return
        if process.thread is None:
            process.thread = greenlet(live, self._scheduler)
        self.current = process
        try:
            process.thread.switch()
        finally:
            self.current = None
