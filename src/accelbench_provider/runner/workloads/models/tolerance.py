"""Decides whether one tensor differs from eager's by more than rounding explains.

The effect of rounding is measured, for each element, from eager runs that differ only in their
rounding. No bound depends on the size of other elements, so a large one cannot hide a small one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

# One element may be off by this many times the furthest that rounding moved that element.
ELEMENT_ALLOWANCE = 8
# A measure of the whole tensor varies less from run to run, and is allowed this many times.
TENSOR_ALLOWANCE = 3
# A few runs underestimate the noise of some elements: this share of those that are noisy.
OUTLIER_SHARE = 0.02
# A value that is zero but for rounding depends on the order of a sum, and may be this much larger.
RESIDUE_ALLOWANCE = 100
# Masks are clamped to this, so that their squares stay finite.
MAX_MAGNITUDE = 1e15
# Large tensors are read in pieces of this many elements, whose temporaries stay in the CPU's cache.
_PIECE = 2**17


class _Distance(NamedTuple):
    """How far a tensor is from eager's. `largest` and `total` omit the relative tolerance."""

    largest: float = 0.0
    total: float = 0.0
    # These two stay small where rounding scrambles single elements, but not for a zero or a sign.
    norm: float = 0.0
    slope: float = 0.0
    # The numbers of elements beyond the relative tolerance, and off by half their value or more.
    noisy: float = 0.0
    jumped: float = 0.0


class Deviation(NamedTuple):
    """How one more eager run differs from the first in one tensor. It holds only plain values."""

    size_change: int = 0
    # The fields of a `_Distance`, and each element's difference. Neither is known if it holds NaN.
    distance: tuple[float, ...] = ()
    noise: Tensor | None = None
    # Only a run in a finer dtype can tell.
    is_residue: bool | None = None


class Tolerance:
    """The values that one tensor may have. `allow` adds the evidence of one more eager run."""

    def __init__(self, expected: Tensor, relative: float) -> None:
        self.expected = expected
        self._is_discrete = not (expected.is_floating_point() or expected.is_complex())
        self._relative = 0.0 if self._is_discrete else relative
        # bfloat16 has float32's range in half the memory, and a bound needs no more digits.
        self._noise = torch.zeros((), dtype=torch.bfloat16)
        self._seen = _Distance()
        self._size_change = 0
        self._floor = 0.0
        # Whether it is zero but for rounding, as is the gradient of a bias before a batch norm.
        self.is_residue = False

    def deviation(self, other: Tensor, is_finer: bool = False) -> Deviation:
        """Measure how far another eager run's tensor is from the expected one."""
        if other.shape != self.expected.shape:
            return Deviation(size_change=max(abs(other.numel() - self.expected.numel()), 1))
        is_residue = None
        if is_finer and not self._is_discrete:
            is_residue = self._norm_of(other) <= self._size / 10
        if has_nan(other):
            return Deviation(is_residue=is_residue)
        pieces = self._pieces(other)
        noise = torch.cat([(a - b).abs_().nan_to_num_(0.0).bfloat16() for a, b in pieces])
        return Deviation(0, tuple(self._distance(other)), noise, is_residue)

    def allow(self, deviation: Deviation) -> None:
        self._size_change = max(self._size_change, deviation.size_change)
        if deviation.noise is not None:
            self._seen = _Distance(*map(max, self._seen, deviation.distance))
            self._noise = torch.maximum(self._noise, deviation.noise)
        if deviation.is_residue is not None:
            self.is_residue = deviation.is_residue

    def allow_constant_error(self) -> None:
        """Give a table that no weight affects, such as of sines, a tolerance near its zeros."""
        if not (self._is_discrete or self._seen.norm or self._seen.slope):
            values = torch.unique(self._flat(self.expected).abs())
            self._floor = self._relative * float(values.median()) / 10 if len(values) else 0.0

    def fault(self, found: Tensor, negligible: float = 0.0) -> str | None:
        """Describe how `found` is wrong, or return None if rounding explains it.

        Up to `negligible`, any value will do for a tensor that is zero but for rounding.
        """
        expected, seen = self.expected, self._seen
        if found.shape != expected.shape or self._size_change:
            # What passes a threshold, such as a detector's boxes, may vary in number.
            is_near = abs(found.numel() - expected.numel()) <= TENSOR_ALLOWANCE * self._size_change
            if self._size_change and is_near:
                return None
            return f"has the shape {list(found.shape)}, and eager's has {list(expected.shape)}"
        if torch.equal(found, expected):
            return None
        if has_nan(found):
            return "holds NaN"
        distance = self._distance(found)
        if not distance.noisy:
            return None
        ours, theirs = self._flat(found), self._flat(expected)
        if self.is_residue:
            limit = max(RESIDUE_ALLOWANCE * float(theirs.abs().max()), negligible)
            if float(ours.abs().max()) <= limit:
                return None
        excess = self._excess(theirs, (ours - theirs).abs_())
        if self._is_discrete:
            wrong = excess * (self._noise == 0)
            is_close = distance.noisy <= TENSOR_ALLOWANCE * seen.noisy
            outliers = seen.noisy
        else:
            wrong = (excess - ELEMENT_ALLOWANCE * self._noise.to(excess)).clamp_(min=0)
            slack = self._slack(len(theirs))
            is_close = (
                distance.largest <= ELEMENT_ALLOWANCE * seen.largest + self._typical_noise()
                and distance.total <= TENSOR_ALLOWANCE * seen.total + self._typical_noise()
                and distance.norm <= TENSOR_ALLOWANCE * seen.norm + slack
                and distance.slope <= TENSOR_ALLOWANCE * seen.slope + slack
            )
            outliers = seen.jumped + OUTLIER_SHARE * seen.noisy
        if is_close and int(wrong.count_nonzero()) <= outliers:
            return None
        worst = int((wrong if bool(wrong.any()) else excess).argmax())
        return (
            f"is {float(ours[worst]):.4g} at element {worst}, and eager's is "
            f"{float(theirs[worst]):.4g} ({distance.noisy:,.0f} of {len(ours):,} elements differ)"
        )

    def can_fail(self) -> bool:
        """Whether the tolerance is narrow enough to show the opposite of the right answer."""
        if self._size_change:
            return False
        if self._is_discrete:
            return 2 * self._seen.noisy < self.expected.numel()
        # The opposite's slope is twice the size. With this much margin, `fault` would refuse it.
        if (count := self.expected.numel()) and not self.is_residue:
            is_steep = self._size > TENSOR_ALLOWANCE * self._seen.slope + self._slack(count)
            if is_steep and self._size > math.sqrt(2 * count) * self._absolute():
                return True
        return self.fault(-self.expected) is not None or not bool(self.expected.any())

    def error(self, found: Tensor, only_differing: bool = False) -> float:
        """Return the relative error in the L2 norm, or the share of indices that differ."""
        if found.shape != self.expected.shape:
            return math.inf
        if self._is_discrete:
            ours, theirs = self._flat(found), self._flat(self.expected)
            return int((ours != theirs).sum()) / max(len(ours), 1)
        size = self._size
        if only_differing:
            size = math.hypot(*(_norm(b[a != b]) for a, b in self._pieces(found)))
        return math.hypot(*(_norm(a - b) for a, b in self._pieces(found))) / (size or 1.0)

    @functools.cached_property
    def _size(self) -> float:
        return self._norm_of(self.expected)

    def _norm_of(self, tensor: Tensor) -> float:
        return math.hypot(*(_norm(self._flat(piece)) for piece in _split(tensor)))

    def _pieces(self, other: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each piece of a tensor of the expected shape, with that piece of the expected."""
        for ours, theirs in zip(_split(other), _split(self.expected), strict=True):
            yield self._flat(ours), self._flat(theirs)

    def _slack(self, elements: int) -> float:
        """Return what the norm and the slope may be off by, beyond what eager's runs showed."""
        # In a tensor with few elements, the errors do not cancel in its norm and slope.
        chance = self._seen.total / math.sqrt(elements)
        return self._relative * self._size + TENSOR_ALLOWANCE * chance + self._floor

    def _typical_noise(self) -> float:
        """Return the allowance of a typical element, which one that lies near zero also gets."""
        noise = self._noise.flatten()
        sample = noise[:: max(1, len(noise) // 1000)]
        return ELEMENT_ALLOWANCE * float(sample.float().median())

    def _flat(self, tensor: Tensor) -> Tensor:
        if self._is_discrete:
            return tensor.flatten().double()
        # The usual mask is the lowest number of its dtype, which another dtype must equal.
        limit = min(torch.finfo(self.expected.dtype).max, MAX_MAGNITUDE)
        real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        return real.flatten().float().clamp(-limit, limit)

    def _absolute(self) -> float:
        """Return the difference that any element may have, however small it is."""
        if self._is_discrete:
            return self._floor
        # Accelerators flush float32's subnormal numbers to zero. float16's are coarse.
        kind = torch.finfo(self.expected.dtype)
        return self._floor + max(2 * kind.tiny * kind.eps, torch.finfo(torch.float32).tiny)

    def _excess(self, theirs: Tensor, difference: Tensor) -> Tensor:
        beyond_relative = theirs.abs().mul_(-self._relative).add_(difference)
        return beyond_relative.sub_(self._absolute()).clamp_(min=0)

    def _distance(self, other: Tensor) -> _Distance:
        if not self.expected.numel():
            return _Distance()
        largest = total = norm = slope = 0.0
        noisy = jumped = 0
        for ours, theirs in self._pieces(other):
            signed = ours - theirs
            norm = math.hypot(norm, _norm(ours))
            if self._size:
                slope += float((theirs / self._size).mul_(signed).sum())
            excess = self._excess(theirs, difference := signed.abs_())
            if furthest := float(excess.max()):
                is_noisy = excess > 0
                largest, total = max(largest, furthest), math.hypot(total, _norm(excess))
                noisy += int(is_noisy.count_nonzero())
                jumped += int((is_noisy & (2 * difference >= theirs.abs())).count_nonzero())
        return _Distance(largest, total, abs(norm - self._size), abs(slope), noisy, jumped)


def has_nan(tensor: Tensor) -> bool:
    # A NaN reaches the sum, which needs no temporary. So does infinity less infinity.
    return bool(tensor.sum().isnan()) and bool(tensor.isnan().any())


def is_finite(tensor: Tensor) -> bool:
    # A finite sum has only finite terms, and needs no temporary.
    return bool(tensor.sum().isfinite()) or bool(tensor.isfinite().all())


def _split(tensor: Tensor) -> tuple[Tensor, ...]:
    return torch.split(tensor.flatten(), _PIECE)


def _norm(tensor: Tensor) -> float:
    wide = tensor.double()
    return math.sqrt(float(wide.dot(wide)))
