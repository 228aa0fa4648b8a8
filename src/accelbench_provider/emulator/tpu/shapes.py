"""Google's TPU types. Kept apart from accelbench's catalog, to catch its mistakes."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class TpuType:
    #: The name in AcceleratorConfig.Type.
    generation: str
    chips: int
    workers: int
    #: The runtime version that exposes the chips.
    runtime: str


_CORES = (8, 16, 32, 64, 128, 256, 384, 512, 640, 768, 896, 1024, 2048, 4096)
_CHIPS = (1, 4, 8, 16, 32, 64, 128, 256)

SHAPES = {
    f"{family}-{cores}": TpuType(family.upper(), cores // 2, cores // 8, runtime)
    for family, runtime in (("v4", "tpu-ubuntu2204-base"), ("v5p", "v2-alpha-tpuv5"))
    for cores in _CORES
} | {
    f"{family}-{chips}": TpuType(generation, chips, 1 if chips <= 8 else chips // 4, runtime)
    for family, generation, runtime in (
        ("v5litepod", "V5LITE_POD", "v2-alpha-tpuv5-lite"),
        ("v6e", "V6E", "v2-alpha-tpuv6e"),
    )
    for chips in _CHIPS
}

RUNTIMES = sorted({shape.runtime for shape in SHAPES.values()})
