"""The entries of the catalog's peaks, which MFU is a fraction of."""

from typing import Annotated

from pydantic import Field

from accelbench_provider.spec.base import Spec

Teraflops = Annotated[float, Field(gt=0, lt=1e6)]


class Peak(Spec):
    """An entry of the catalog's `peaks`, under the whole `device_name` that records show.

    Each figure is one device's dense peak in TFLOP/s. Datasheets often show twice that, for sparse
    matrices. A dtype with no figure gets no `mfu`.

    Autocast takes the peak of its 16-bit dtype. On a TPU, float32 takes a sixth of bfloat16's peak
    at `matmul_precision: highest`, a third at `high`, and all of it at `medium`. Models in fp8 or
    int8 get no `mfu`.

    An `mfu` over 1 fails the experiment, unless causal attention or float32 convolutions on a GPU
    explain it, since their kernels do less than is counted. The timing is then kept, with no `mfu`.
    """

    float32: Teraflops | None = None
    """A GPU's peak at `matmul_precision: highest`, and at any precision before Ampere."""
    tfloat32: Teraflops | None = None
    """A GPU's peak for float32 at `matmul_precision: high` or `medium`."""
    bfloat16: Teraflops | None = None
    """The peak for `bfloat16` and `amp-bfloat16`."""
    float16: Teraflops | None = None
    """The peak for `float16` and `amp-float16`."""
    source: str | None = None
    """Where the figures come from."""
