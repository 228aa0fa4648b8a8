"""A model of Airflow: it runs one group's tasks, defers and retries them, and can die.

What a task and its trigger do follows `operators/machines.py` and `triggers/watch.py`.
"""

from accelbench_provider.errors import AccelbenchError, FormatError, SpecError
from accelbench_provider.lifecycle.steps import GiveUp, Wait
from tests.chaos.scenarios import STOPS

# As the builders give them to the waiting tasks.
RETRIES, RETRY_DELAY = 10, 15
# From the end of one task, or a trigger's event, to the start of the next.
SCHEDULING = 3
# A task that is frozen this long is taken for dead, and retried while it still exists.
ZOMBIE_AFTER = 120
# How long a zombie that has woken goes on before its own heartbeat ends it.
ZOMBIE_LIFE = 300
FOREVER = float("inf")


class _Try:
    def __init__(self, goal, deferred=None):
        self.goal = goal
        # While the task waits in the triggerer: what it handed over, and the trigger's deadline.
        self.deferred = deferred
        self.result = self.process = None
        self.is_zombie = False


class Tasks:
    """`reconciler(goal, watch)` gives a real reconciler, as a fresh process would have it."""

    def __init__(self, timeline, reconciler, deferrable, seen, starts_at=0):
        # Each task's last result, by its goal: `success`, or why it failed.
        self.results = {}
        self.tries, self.was_cleared = [], False
        # How often a task has been cleared, and when someone stopped the run.
        self.clears, self.stopped_at = 0, None
        self.on_torn_down = lambda: None
        self._timeline, self._reconciler, self._seen = timeline, reconciler, seen
        self._deferrable = deferrable
        self._goals = ["started", "finished", "gone"]
        self._failures = 0
        self._not_before = timeline.now + starts_at
        self._current = self._resumes = None
        self._scheduler = timeline.spawn("scheduler", self._schedule)

    @property
    def are_over(self):
        idle = not self._goals or self._not_before == FOREVER
        return idle and all(each.process.has_ended for each in self.tries)

    def take(self, event, seconds=0):
        current, now = self._current, self._timeline.now
        goal = self._goals[0] if self._goals else None
        if self._not_before == FOREVER or (goal is None and event != "task is cleared"):
            return
        if event in STOPS and goal == "gone":
            return
        self._seen[f"{event}"] += 1
        if event.startswith("airflow"):
            self._not_before = FOREVER if event == "airflow dies" else now + seconds
            for each in self.tries:
                self._timeline.kill(each.process)
            return
        if current:
            self._disown(current, life=SCHEDULING * 2)
        self._current = self._resumes = None
        self._failures = 0
        self.was_cleared |= event == "task is cleared"
        self.clears += event == "task is cleared"
        self.stopped_at = now if event in STOPS else None
        if event in STOPS:
            # The command kills its Airflow and tears down by itself, with nothing deferred.
            self._deferrable &= event != "command is interrupted"
            self.results[goal] = "marked failed"
            self._goals = ["gone"]
        elif goal in ("gone", None):
            # Clearing `run` clears its teardown too.
            self._goals = ["finished", "gone"]
        self._timeline.wake(self._scheduler)

    def notice_frozen(self, process, seconds):
        def mark_as_zombie():
            if (current := self._current) and current.process is process:
                self._seen["a zombie outlived its task"] += not current.deferred
                self._disown(current, life=seconds - ZOMBIE_AFTER + ZOMBIE_LIFE)
                self._timeline.wake(self._scheduler)

        if seconds > ZOMBIE_AFTER:
            self._timeline.spawn("scheduler", mark_as_zombie, ZOMBIE_AFTER)

    def _disown(self, zombie, life):
        zombie.is_zombie = zombie.process.is_stale = True
        zombie.process.latency = 0.7
        zombie.process.waiters.clear()
        self._timeline.spawn("scheduler", lambda: self._timeline.kill(zombie.process), life)

    def _schedule(self):
        timeline = self._timeline
        while True:
            current = self._current
            if current and (current.process.has_ended or current.is_zombie):
                self._current = None
                self._finish(current)
            elif current or not self._goals or self._not_before == FOREVER:
                timeline.wait()
            elif timeline.now < self._not_before:
                timeline.sleep(self._not_before - timeline.now)
            else:
                self._start(_Try(self._goals[0], self._resumes))

    def _start(self, new):
        new.process = self._timeline.spawn("task", lambda: self._work(new))
        new.process.waiters.append(self._scheduler)
        if any(each.is_zombie and not each.process.has_ended for each in self.tries):
            new.process.latency = 0.5
        self._current, self._resumes = new, None
        self.tries.append(new)

    def _finish(self, ended):
        pause = SCHEDULING
        if ended.result is None and ended.deferred:
            # It was the triggerer that died. Another takes up what the task had handed over.
            self._resumes = ended.deferred
        elif ended.result is None and self._failures < RETRIES:
            self._failures, pause = self._failures + 1, RETRY_DELAY
        else:
            self.results[ended.goal] = ended.result or "out of retries"
            self._failures = 0
            skips_run = ended.goal == "started" and ended.result != "success"
            self._goals = ["gone"] if skips_run else self._goals[1:]
        self._not_before = max(self._not_before, self._timeline.now + pause)

    def _work(self, this):
        try:
            watch = self._trigger(this) if this.deferred else None
            while not (this.is_zombie and watch):
                reconciler = self._reconciler(this.goal, watch)
                pause = reconciler.advance()
                while isinstance(pause, Wait) and not self._deferrable:
                    left = pause.until - self._timeline.now
                    self._timeline.sleep(min(reconciler.provisioner.poll_interval, left))
                    pause = reconciler.advance()
                if this.is_zombie:
                    return
                if not isinstance(pause, Wait):
                    this.result = pause.reason if isinstance(pause, GiveUp) else "success"
                    if (this.goal, this.result) == ("gone", "success"):
                        self.on_torn_down()
                    return
                this.deferred = reconciler.watch, pause.until, reconciler.provisioner.poll_interval
                watch = self._trigger(this)
        except (SpecError, FormatError) as error:
            this.result = str(error)
        except AccelbenchError:
            self._seen["a task failed and was retried"] += 1

    def _trigger(self, this):
        (watch, deadline, interval), reconciler = this.deferred, None
        while self._timeline.now < deadline and not this.is_zombie:
            self._timeline.sleep(min(interval, deadline - self._timeline.now))
            try:
                reconciler = reconciler or self._reconciler(this.goal, watch, is_trigger=True)
                if not isinstance(reconciler.look(), Wait):
                    break
            except (SpecError, FormatError):
                break
            except AccelbenchError:
                continue
        self._timeline.sleep(SCHEDULING)
        this.deferred = None
        return reconciler.watch if reconciler else watch
