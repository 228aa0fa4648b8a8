"""Decides whether one tensor differs from eager's by more than rounding explains.

The effect of rounding is measured, for each element, from eager runs that differ only in their
rounding. No bound depends on the size of other elements, so a large one cannot hide a small one.
"""

from __future__ import annotations

import math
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


class Tolerance:
    """The values that one tensor may have. `widen` adds the evidence of one more eager run."""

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

    def widen(self, other: Tensor, is_finer: bool = False) -> None:
        if other.shape != self.expected.shape:
            change = abs(other.numel() - self.expected.numel())
            self._size_change = max(self._size_change, change, 1)
            return
        ours, theirs = self._flat(other), self._flat(self.expected)
        difference = (ours - theirs).abs_().nan_to_num_(0.0)
        if not bool(other.isnan().any()):
            distance = self._distance(ours, theirs, difference)
            self._seen = _Distance(*map(max, self._seen, distance))
            self._noise = torch.maximum(self._noise, difference.bfloat16())
        if is_finer and not self._is_discrete:
            self.is_residue = _norm(ours) <= _norm(theirs) / 10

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
        if bool(found.isnan().any()):
            return "holds NaN"
        ours, theirs = self._flat(found), self._flat(expected)
        if self.is_residue:
            limit = max(RESIDUE_ALLOWANCE * float(theirs.abs().max()), negligible)
            if float(ours.abs().max()) <= limit:
                return None
        difference = (ours - theirs).abs_()
        distance = self._distance(ours, theirs, difference)
        excess = self._excess(theirs, difference)
        if self._is_discrete:
            wrong = excess * (self._noise == 0)
            is_close = distance.noisy <= TENSOR_ALLOWANCE * seen.noisy
            outliers = seen.noisy
        else:
            wrong = (excess - ELEMENT_ALLOWANCE * self._noise.to(excess)).clamp_(min=0)
            # In a tensor with few elements, the errors do not cancel in its norm and slope.
            chance = seen.total / math.sqrt(len(theirs))
            size = _norm(theirs)
            slack = self._relative * size + TENSOR_ALLOWANCE * chance + self._floor
            is_close = (
                distance.largest <= ELEMENT_ALLOWANCE * seen.largest + self._typical_noise()
                and distance.total <= TENSOR_ALLOWANCE * seen.total + self._typical_noise()
                and distance.norm <= TENSOR_ALLOWANCE * seen.norm + slack
                and distance.slope <= TENSOR_ALLOWANCE * seen.slope + slack
            )
            outliers = seen.jumped + OUTLIER_SHARE * seen.noisy
        if not distance.noisy or (is_close and int(wrong.count_nonzero()) <= outliers):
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
        return self.fault(-self.expected) is not None or not bool(self.expected.any())

    def error(self, found: Tensor, only_differing: bool = False) -> float:
        """Return the relative error in the L2 norm, or the share of indices that differ."""
        if found.shape != self.expected.shape:
            return math.inf
        ours, theirs = self._flat(found), self._flat(self.expected)
        if self._is_discrete:
            return int((ours != theirs).sum()) / max(len(ours), 1)
        size = _norm(theirs[ours != theirs] if only_differing else theirs)
        return _norm(ours - theirs) / (size or 1.0)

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

    def _excess(self, theirs: Tensor, difference: Tensor) -> Tensor:
        floor = self._floor
        if not self._is_discrete:
            # Accelerators flush float32's subnormal numbers to zero. float16's are coarse.
            kind = torch.finfo(self.expected.dtype)
            floor += max(2 * kind.tiny * kind.eps, torch.finfo(torch.float32).tiny)
        return theirs.abs().mul_(-self._relative).add_(difference).sub_(floor).clamp_(min=0)

    def _distance(self, ours: Tensor, theirs: Tensor, difference: Tensor) -> _Distance:
        if not len(theirs):
            return _Distance()
        excess, size = self._excess(theirs, difference), _norm(theirs)
        noisy = excess > 0
        return _Distance(
            largest=float(excess.max()),
            total=_norm(excess),
            norm=abs(_norm(ours) - size),
            slope=abs(float((theirs / size).mul_(ours - theirs).sum())) if size else 0.0,
            noisy=int(noisy.count_nonzero()),
            jumped=int((noisy & (2 * difference >= theirs.abs())).count_nonzero()),
        )


def _norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, dtype=torch.float64))
