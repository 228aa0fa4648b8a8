"""The dtypes, batch sizes and sequence lengths at which a workload measures its models."""

from __future__ import annotations

from dataclasses import dataclass

from accelbench_provider.protocol.options import Dtype


@dataclass(frozen=True)
class Sweep:
    """The values to measure at. One dtype or batch size is held by the method or the models."""

    dtypes: tuple[Dtype, ...] = ()
    batch_sizes: tuple[int, ...] = ()
    sequence_lengths: tuple[int, ...] = ()


def describe_point(dtype: str | None, batch_size: int | None) -> str:
    """Return what follows a benchmark's name to tell its points apart: ` (bfloat16, batch 8)`."""
    facts = ", ".join(filter(None, [dtype, f"batch {batch_size}" if batch_size else None]))
    return f" ({facts})" if facts else ""
