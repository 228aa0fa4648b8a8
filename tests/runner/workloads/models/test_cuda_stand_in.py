"""The CUDA device, against a stand-in for torch's allocator and for a GPU's properties."""

import pytest
import torch

from accelbench_provider.runner.workloads.models.devices import Cuda
from accelbench_provider.runner.workloads.models.errors import Unsupported

WEIGHTS, ACTIVATIONS, SCRATCH = 100, 1_000, 50_000


class Allocator:
    def __init__(self):
        self.peak = WEIGHTS
        self.segments = [{"segment_pool_id": (0, 0)}]

    def use(self, size):
        self.peak = max(self.peak, WEIGHTS + size)

    def reset(self):
        self.peak = WEIGHTS


@pytest.fixture
def allocator(monkeypatch):
    allocator = Allocator()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", allocator.reset)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: allocator.peak)
    monkeypatch.setattr(torch.cuda, "memory_snapshot", lambda: allocator.segments)
    return allocator


def test_peak_memory_holds_the_activations_of_a_cuda_graph_though_replays_allocate_none(allocator):
    device = Cuda()
    allocator.use(SCRATCH)
    device.begin_warm_up()
    allocator.use(ACTIVATIONS)
    allocator.segments.append({"segment_pool_id": (0, 1)})
    device.reset_peak_memory()
    assert device.peak_memory() == WEIGHTS + ACTIVATIONS


def test_without_cuda_graphs_the_warm_ups_scratch_is_left_out(allocator):
    device = Cuda()
    device.begin_warm_up()
    allocator.use(SCRATCH)
    device.reset_peak_memory()
    allocator.use(ACTIVATIONS)
    assert device.peak_memory() == WEIGHTS + ACTIVATIONS


def test_a_gpu_that_only_emulates_bfloat16_skips_it_and_takes_float16_for_amp(
    allocator, monkeypatch
):
    assert [Cuda().checked_dtype(dtype) for dtype in ("float16", "amp")] == [
        "float16",
        "amp-float16",
    ]
    for dtype in ("bfloat16", "amp-bfloat16"):
        with pytest.raises(Unsupported, match=f"Tesla V100 has no {dtype}"):
            Cuda().checked_dtype(dtype)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 0))
    assert Cuda().checked_dtype("amp") == "amp-bfloat16"
