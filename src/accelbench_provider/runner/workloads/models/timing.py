"""Times a step, and keeps compilation apart. It needs no torch: the device is two functions."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from accelbench_provider.runner.workloads.models.errors import Unmeasurable

# XLA training compiles in its first two steps, and CUDA graphs are recorded in the second.
QUIET_STEPS = 2
MIN_WARM_UP_STEPS = 3
MAX_COMPILING_STEPS = 20
# Each halves the loss scale, which is then far below 1.
MAX_SKIPPED_STEPS = 32
MAX_SAMPLES = 10_000
# Shorter steps are timed in blocks, as torch.utils.benchmark does. One by one, their median would
# leave out the small stalls that any real run of them pays for.
MIN_SAMPLE_SECONDS = 0.01


@dataclass
class Timer:
    """Warms a step up and samples its time. `compilations` gives a count that compiling raises."""

    step: Callable[[], Any]
    compilations: Callable[[], int]
    clock: Callable[[], float] = time.perf_counter
    # Processes that step together must decide alike, so each takes the largest of all their values.
    largest: Callable[..., Sequence[float]] = lambda *values: values
    # Called with each step's result, outside the timing.
    after_step: Callable[[Any], None] | None = None
    # A count of the steps in which the loss scaler skipped the update. Those do less work, so they
    # are never timed, and their results go to `after_skip`.
    skipped_steps: Callable[[], int] = lambda: 0
    after_skip: Callable[[Any], None] = lambda result: None
    samples: list[float] = field(default_factory=list)
    # The whole time of each step that compiled.
    compiling: list[float] = field(default_factory=list)
    warm_up_steps: int = 0
    recompilations: int = 0
    last_warm_up_step: float = MIN_SAMPLE_SECONDS
    steps_per_sample: int = 1
    # When sampling began and ended, by `time.monotonic`, which other processes share.
    window: tuple[float, float] | None = None
    # What the last sampled step returned, unless `after_step` was given it.
    last_result: Any = None
    _is_sampling: bool = False

    def warm_up(self, seconds: float) -> None:
        """Step until compiling has stopped, and then for at least `seconds`."""
        quiet, quiet_time = 0, 0.0
        while quiet < QUIET_STEPS or self.warm_up_steps < MIN_WARM_UP_STEPS or quiet_time < seconds:
            elapsed, compiled = self._once()
            self.last_warm_up_step = elapsed
            self.warm_up_steps += 1
            quiet, quiet_time = (0, 0.0) if compiled else (quiet + 1, quiet_time + elapsed)
            if compiled:
                self.compiling.append(elapsed)
                self._refuse_endless_compiling(len(self.compiling))
        # Otherwise a garbage collection in the middle of a step would scan what compiling left.
        gc.collect()
        gc.freeze()

    def sample(self, steps: int, seconds: float) -> None:
        """Take at least `steps` samples over at least `seconds`, leaving out steps that compile."""
        total, began, self._is_sampling = 0.0, time.monotonic(), True
        length = min(MIN_SAMPLE_SECONDS, seconds / steps)
        self.steps_per_sample = max(1, round(length / self.last_warm_up_step))
        while len(self.samples) < steps or (total < seconds and len(self.samples) < MAX_SAMPLES):
            elapsed, compiled = self._once(self.steps_per_sample)
            if compiled:
                self.recompilations += 1
                self._refuse_endless_compiling(self.recompilations)
            else:
                self.samples.append(elapsed / self.steps_per_sample)
                total += elapsed
        self.window = (began, time.monotonic())

    def take_last_result(self) -> Any:
        """Return `last_result` and drop it, so that its memory can be freed."""
        result, self.last_result = self.last_result, None
        return result

    @property
    def step_time(self) -> float:
        return statistics.median(self.samples)

    @property
    def compile_time(self) -> float | None:
        """How much longer than ordinary steps the warm-up's compiling steps took."""
        extra = sum(self.compiling) - len(self.compiling) * self.step_time
        return extra if extra > 0 else None

    def _once(self, steps: int = 1) -> tuple[float, bool]:
        """Return the time of some steps, none of them skipped, and whether any compiled."""
        while True:
            sizes = [1] * steps if self.after_step else [steps]
            times, compiling, skips = zip(*map(self._block, sizes), strict=True)
            elapsed, compiled, skipped = self.largest(sum(times), any(compiling), any(skips))
            if not skipped:
                return elapsed, bool(compiled)
            refuse_endless_skipping(self.skipped_steps())
            if compiled and not self._is_sampling:
                self.compiling.append(elapsed)

    def _block(self, steps: int) -> tuple[float, bool, bool]:
        # Freed before the clock starts, so that no step runs beside the result of the one before.
        self.last_result = None
        before, skipped_before = self.compilations(), self.skipped_steps()
        began = self.clock()
        for _ in range(steps - 1):
            self.step()
        result = self.step()
        elapsed = self.clock() - began
        compiled = self.compilations() != before
        if skipped := self.skipped_steps() != skipped_before:
            self.after_skip(result)
        elif self.after_step:
            self.after_step(result)
        else:
            self.last_result = result
        return elapsed, compiled, skipped

    @staticmethod
    def _refuse_endless_compiling(count: int) -> None:
        if count > MAX_COMPILING_STEPS:
            raise Unmeasurable(
                f"it has compiled in {count} steps and has not settled, so it has no step time. "
                "Look for shapes or constants that change from step to step."
            )


def refuse_endless_skipping(count: int) -> None:
    if count > MAX_SKIPPED_STEPS:
        raise Unmeasurable(
            f"its gradients overflowed float16 in {count} steps, at ever smaller loss scales, so "
            "the weights were not updated and it has no step time. Use amp-bfloat16."
        )
