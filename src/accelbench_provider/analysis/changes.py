"""The changes in one series: those that have lasted, and one that may just have begun."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from accelbench_provider.analysis.comparison import THRESHOLD, exceeds
from accelbench_provider.analysis.contrasts import Floats
from accelbench_provider.analysis.drift import MIN_DRIFT_POINTS, Stretch, stretches
from accelbench_provider.analysis.modes import without_modes
from accelbench_provider.analysis.segments import SHORTEST, correlation_of, noise_of, segment

# The fewest points in which noise can be told from change.
MIN_HISTORY = 8
# The most that are worth the time and memory.
MAX_HISTORY = 5000

# How many of the newest points may be under suspicion, and how many standard errors out they are.
_MAX_SUSPECTED_POINTS = 6
_SUSPICIOUS = 4.5
# How often the series' earlier stray points would make such a run.
_STRAY_CHANCE = 0.005

# A jump is confirmed on its second night if it is this many standard deviations from the level.
# The noise is taken to be at least 1%, since a series may repeat its values exactly.
_JUMP, _MIN_JUMP_NOISE = 10.0, 0.01
# A smaller jump than the first may be a mode of the noise, unless this many points have shown no
# such mode. Two points beyond the second need not agree with each other.
_LARGE_JUMP, _HUGE_JUMP, _QUIET_POINTS = math.log(1.4), math.log(4), 20
# Earlier spikes in up to this share of the points do not hide a huge jump.
_MAX_SPIKE_SHARE = 0.05


@dataclass(frozen=True)
class Shift:
    # The first point at the new level.
    index: int
    before: float
    after: float
    is_confirmed: bool
    # The points over which it built up, if it did. `index` is then where it passed the threshold.
    build_up: range | None = None
    # The first point from which the series has stayed back at the old level, or beyond it.
    undone_at: int | None = None

    @property
    def span(self) -> range:
        """The points over which the level moved."""
        return self.build_up or range(self.index, self.index + 1)

    @property
    def change(self) -> float:
        """As a fraction of the old level."""
        if not self.before:
            return math.copysign(math.inf, self.after) if self.after else 0.0
        return (self.after - self.before) / abs(self.before)


def find_shifts(values: Floats, threshold: float = THRESHOLD) -> list[Shift]:
    """The shifts beyond the threshold, oldest first. The values are finite and in time order."""
    if len(values) < MIN_HISTORY or values.min() == values.max():
        return []
    scale = _Scale(values)
    found = segment(scale.values)
    if flattened := without_modes(scale.values, found):
        scale.replace(flattened[0])
        found = flattened[1]
    parts = stretches(found)
    levels = _levels(parts, scale, threshold)
    shifts = [_with_undoing(shift, levels) for shift in _lasting(levels, threshold)]
    fitted = np.concatenate([part.fitted for part in parts])
    left, tamed = scale.values - fitted, found.tamed - fitted
    jumped = _jumped(left, tamed, parts)
    if count := jumped or _suspicious(left, tamed, parts):
        last, start = parts[-1], len(values) - count
        before = levels[-1].value if last.slide else scale.level(last.start, start)
        if start > levels[-1].start:
            shifts.append(Shift(start, before, scale.level(start, len(values)), bool(jumped)))
    return [shift for shift in shifts if exceeds(shift.change, threshold)]


@dataclass(frozen=True)
class _Level:
    start: int
    value: float
    reached_over: range | None = None


class _Scale:
    """Logarithms, unless a value is zero or less."""

    def __init__(self, values: Floats) -> None:
        self._raw = values
        self._unit = None
        if values.min() <= 0:
            sizes = np.abs(values[values != 0])
            self._unit = float(max(np.median(sizes), sizes.max() * 1e-100))
        self.values = np.arcsinh(values / self._unit) if self._unit else np.log(values)

    def replace(self, scaled: Floats) -> None:
        self.values = np.clip(scaled, self.values.min(), self.values.max())
        self._raw = np.sinh(self.values) * self._unit if self._unit else np.exp(self.values)

    def unscaled(self, value: float) -> float:
        value = min(max(value, self.values.min()), self.values.max())
        return math.sinh(value) * self._unit if self._unit else math.exp(value)

    def level(self, start: int, end: int) -> float:
        """The mean of the middle half."""
        ordered = np.sort(self._raw[start:end])
        trimmed = (len(ordered) + 1) // 4
        middle = ordered[trimmed : len(ordered) - trimmed]
        return float(middle[0] if middle[0] == middle[-1] else (middle / len(middle)).sum())


def _levels(parts: list[Stretch], scale: _Scale, threshold: float) -> list[_Level]:
    levels: list[_Level] = []
    for part in parts:
        if not part.slide:
            levels.append(_Level(part.start, scale.level(part.start, part.end)))
            continue
        first, last = scale.unscaled(part.fitted[0]), scale.unscaled(part.fitted[-1])
        if levels and (earlier := levels[-1].reached_over):
            is_next = part.slide.start - earlier.stop < MIN_DRIFT_POINTS
            is_alike = (last > first) == (levels[-1].value > levels[-2].value)
            is_smooth = not exceeds(Shift(0, levels[-1].value, first, True).change, threshold)
            if is_next and is_alike and is_smooth:
                # One drift that bends.
                levels[-1] = _Level(levels[-1].start, last, range(earlier.start, part.slide.stop))
                continue
        moved = np.abs(part.fitted - part.fitted[0])
        passed = part.start + int((moved < min(math.log1p(threshold), moved[-1])).sum())
        levels += _Level(part.start, first), _Level(max(passed, part.slide[1]), last, part.slide)
    return levels


def _lasting(levels: list[_Level], threshold: float) -> Iterator[Shift]:
    """Moves that are each under the threshold are a shift once they add up to more."""
    reported, since = levels[0].value, None
    for old, new in itertools.pairwise(levels):
        since = since or new.start
        step = Shift(new.start, old.value, new.value, True, new.reached_over)
        creep = replace(step, before=reported, build_up=range(since, new.start + 1))
        if shift := next((s for s in (step, creep) if exceeds(s.change, threshold)), None):
            reported, since = new.value, None
            yield shift


def _with_undoing(shift: Shift, levels: list[_Level]) -> Shift:
    """A shift is undone once three quarters of it are gone."""
    for level in reversed(levels):
        remaining = (level.value - shift.before) / (shift.after - shift.before)
        if level.start <= shift.index or remaining > 0.25:
            break
        shift = replace(shift, undone_at=level.start)
    return shift


def _jumped(left: Floats, tamed: Floats, parts: list[Stretch]) -> int:
    """Count the newest points that are far outside the noise, if there are at least two.

    Two outliers can fall on consecutive nights. So the points must agree with each other, and the
    series must not have a habit of going so far.
    """
    least = _JUMP * _MIN_JUMP_NOISE
    if min(abs(left[-1]), abs(left[-2])) < least / 2:
        return 0
    start = parts[-1].start
    for count in range(min(_MAX_SUSPECTED_POINTS, len(left) - start - SHORTEST), 1, -1):
        away = (left - np.median(left[start:-count])) * math.copysign(1, left[-1])
        nearest, spread = float(away[-count:].min()), float(np.ptp(away[-count:]))
        noise = noise_of(tamed[:-count] - tamed[:-count].mean(), len(parts))
        if nearest < max(_JUMP * noise, least):
            continue
        strays = int((away[:-count] > nearest / 2).sum())
        is_quiet = not strays and len(left) - count >= _QUIET_POINTS
        is_rare = nearest > _HUGE_JUMP and strays <= _MAX_SPIKE_SHARE * len(left)
        is_new = is_quiet or is_rare or (nearest > _LARGE_JUMP and strays <= 1)
        if is_new and (spread <= max(4 * noise, nearest / 10) or nearest > _HUGE_JUMP):
            return count
    return 0


def _suspicious(left: Floats, tamed: Floats, parts: list[Stretch]) -> int:
    """How many of the newest points have left the last level, if that is unlike the noise.

    `left` is what the levels leave of the series, and `tamed` the same without its wild points.
    """
    start, length = parts[-1].start, len(left)
    noise, correlation = noise_of(tamed, len(parts)), correlation_of(tamed, len(parts))
    best, best_score = 0, _SUSPICIOUS
    if abs(left[-1]) < noise:
        return 0
    for count in range(1, min(_MAX_SUSPECTED_POINTS, length - start - SHORTEST) + 1):
        newest = left[-count:] - np.median(left[start:-count])
        sign = math.copysign(1, newest[-1])
        nearest, mean = float((newest * sign).min()), float((newest * sign).mean())
        if nearest < mean / 2:
            continue
        # One earlier wild point does not make a habit.
        strays = max(int((left[:-count] * sign >= 0.75 * nearest).sum()) - 1, 0)
        if (strays / (length - count)) ** count * count**2 > _STRAY_CHANCE:
            continue
        worth = count / (1 + (count - 1) * correlation)
        score = mean / noise / math.sqrt(1 / worth + 1 / (length - start - count))
        # A short history gives only a rough idea of the noise.
        score /= 1 + 6 / length
        if score > best_score:
            best, best_score = count, score
    return best
