"""The dtypes, batch sizes and sequence lengths at which a workload measures its models."""

from __future__ import annotations

from dataclasses import dataclass, field

from accelbench_provider.protocol.options import Dtype, Mode


@dataclass(frozen=True)
class Sweep:
    """The values to measure at. One dtype or batch size is held by the method or the models."""

    dtypes: tuple[Dtype, ...] = ()
    batch_sizes: tuple[int, ...] = ()
    sequence_lengths: tuple[int, ...] = ()
    # Where the modes differ in dtype, the one of each. `dtypes` is then empty.
    mode_dtypes: dict[Mode, Dtype] = field(default_factory=dict)

    def describe(self, dtype: str | None, batch_size: int | None) -> str:
        """Return what tells a benchmark's points apart, such as ` (bfloat16, batch 8)`."""
        facts = [dtype] if self.dtypes and dtype else []
        facts += [f"batch {batch_size}"] if self.batch_sizes and batch_size else []
        return f" ({', '.join(facts)})" if facts else ""
