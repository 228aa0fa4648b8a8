"""Devices, as torch drives them without XLA."""

from __future__ import annotations

import importlib.util
import warnings

import torch
from torch._dynamo.utils import counters

from accelbench_provider.runner.measuring import host
from accelbench_provider.runner.measuring.problems import Unsupported, WrongDevice
from accelbench_provider.wire.plan import Device, MatmulPrecision


class Cpu:
    """The processor, and the questions that every other device also answers."""

    def __init__(self) -> None:
        self.handle = torch.device("cpu")
        # Where eager runs, for its output to be compared with.
        self.reference = self.handle
        self._memory = host.MemoryGauge()

    def name(self) -> str:
        return host.processor_name()

    def driver(self) -> str | None:
        return None

    def set_precision(self, precision: MatmulPrecision) -> None:
        # Torch 2.9 warns that this way of setting it will go. It is the one that all releases have.
        warnings.filterwarnings("ignore", "Please use the new API settings to control TF32")
        torch.set_float32_matmul_precision(precision)

    def run_eagerly(self) -> None:
        """Run each operation as it is called."""

    def synchronise(self) -> None:
        """Return once all the work asked for has been done."""

    def compilations(self) -> int:
        """A count that rises in any step that compiles."""
        return int(counters["stats"]["unique_graphs"] + counters["frames"]["total"])

    def fallbacks(self) -> dict[str, int] | None:
        """How often each operation has run on the CPU instead. None where none can."""
        return None

    def reset_peak_memory(self) -> None:
        self._memory.reset()

    def peak_memory(self) -> int | None:
        return self._memory.peak()


class Cuda(Cpu):
    def __init__(self) -> None:
        super().__init__()
        if not torch.cuda.is_available():
            cause = "sees no GPU" if torch.version.cuda else "was built without CUDA"
            raise WrongDevice(
                f"cuda was asked for, and torch {torch.__version__} {cause}. "
                "Check the driver with nvidia-smi, or measure on the cpu by name."
            )
        self.handle = self.reference = torch.device("cuda")

    def name(self) -> str:
        return str(torch.cuda.get_device_name())

    def driver(self) -> str | None:
        return host.nvidia("driver_version")

    def set_precision(self, precision: MatmulPrecision) -> None:
        super().set_precision(precision)
        # Convolutions use TF32 by default, whatever the matmul precision says.
        torch.backends.cudnn.allow_tf32 = precision != "highest"

    def synchronise(self) -> None:
        torch.cuda.synchronize()

    def reset_peak_memory(self) -> None:
        torch.cuda.reset_peak_memory_stats()

    def peak_memory(self) -> int | None:
        return int(torch.cuda.max_memory_allocated())


def open_device(device: Device, xla: bool) -> Cpu:
    if not xla:
        return Cuda() if device == "cuda" else Cpu()
    if importlib.util.find_spec("torch_xla") is None:
        if device == "tpu":
            raise WrongDevice("tpu was asked for, and torch_xla is not installed.")
        raise Unsupported("torch_xla is not installed. It comes with accelbench's `xla` extra.")
    from accelbench_provider.runner.measuring.xla import Xla

    return Xla(device)
