"""The TorchBench builders of GoogleCloudPlatform/ml-auto-solutions, on accelbench.

    from accelbench_provider.compat import xlml as config

Arguments are enum members, whoever defines them, or their plain values. Each takes effect or is
refused by name.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from airflow.providers.common.compat.sdk import TaskGroup

from accelbench_provider.builders import benchmark
from accelbench_provider.compat.xlml_flags import Flags, parse_flags, workload_keys
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.plan import XLA_BACKENDS, Backend, Device
from accelbench_provider.spec import catalog
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.software import cuda_build, tpu_build
from accelbench_provider.spec.targets import GkePool, TpuVm
from accelbench_provider.spec.values import parse_release
from accelbench_provider.spec.workloads import TorchBench

__all__ = ["VERSION", "get_torchbench_gpu_gke_config", "get_torchbench_tpu_config"]

Value = enum.Enum | str

# The argument behind each key of a target or workload, for errors to name.
_ARGUMENTS = {
    "tpu": "tpu_version and tpu_cores",
    "zones": "tpu_zone",
    "gpu": "accelerator_type",
    "cluster": "gpu_zone and cluster_name",
    "timeout": "time_out_in_min",
    "models": "model_name and extraFlags",
    **dict.fromkeys(("exclude", "batch_size", "steps", "experiment_timeout"), "extraFlags"),
    **dict.fromkeys(("compile_options", "env", "variants"), "extraFlags"),
}


class VERSION(enum.Enum):
    """A torch release. Those before the catalog's first are here to be refused by name."""

    NIGHTLY = "nightly"
    R2_2 = "2.2"
    R2_3 = "2.3"
    R2_4 = "2.4"
    R2_5 = "2.5"
    R2_5_1 = "2.5.1"
    R2_6 = "2.6"
    R2_7 = "2.7"
    R2_8 = "2.8"
    R2_9 = "2.9"


class _WithoutXla(TorchBench):
    """Lists XLA's backends for an image that lacks them, so that each is recorded as skipped."""

    @property
    def named_backends(self) -> tuple[Backend, ...]:
        return ()


@dataclass(frozen=True)
class GpuGkeTask:
    workload: TorchBench
    target: GkePool

    def run(self) -> TaskGroup:
        """Add its task group to the current DAG."""
        return benchmark(self.workload, on=self.target)


def get_torchbench_tpu_config(
    tpu_version: Value | int,
    tpu_cores: int,
    project: Value,
    tpu_zone: Value,
    runtime_version: Value,
    time_out_in_min: int,
    use_xla2: bool = False,
    reserved: bool = True,
    preemptible: bool = False,
    network: Value = "default",
    subnetwork: Value = "default",
    test_version: Value | None = None,
    model_name: str = "",
    extraFlags: str = "",
    *,
    name: str | None = None,
) -> TaskGroup:
    """Add a task group that runs TorchBench on a TPU VM.

    Without `test_version` it measures the newest torch_xla, and the group's name says which.
    """
    with _blaming("get_torchbench_tpu_config"):
        _refuse_xla2(use_xla2)
        if reserved and preemptible:
            raise SpecError(
                "reserved and preemptible are both true, and a TPU is one or the other. "
                "reserved is true unless it is given: pass reserved=False."
            )
        release = _tpu_release(test_version)
        generation = str(_plain(tpu_version)).lower().removeprefix("v")
        target = TpuVm.parse(
            {
                "tpu": f"v{generation}-{tpu_cores}",
                "name": name,
                "project": _plain(project),
                "zones": _plain(tpu_zone),
                "runtime_version": _plain(runtime_version),
                "capacity": "reserved"
                if reserved
                else "preemptible"
                if preemptible
                else "on-demand",
                "network": _plain(network),
                "subnetwork": _plain(subnetwork),
            }
        )
        if test_version is None and name is None:
            target = target.changed(name=f"{target.label}-release-{release.replace('.', '-')}")
        _, keys = _keys(extraFlags, model_name, "tpu", release, time_out_in_min)
        group = benchmark(TorchBench.parse(keys), on=target)
    if test_version is None:
        group.tooltip = (
            f"No test_version is given, and torch_xla has no nightly, so this measures {release}."
        )
    return group


def get_torchbench_gpu_gke_config(
    machine_type: Value,
    image_family: Value | None,
    accelerator_type: Value,
    gpu_zone: Value,
    time_out_in_min: int,
    count: int = 1,
    use_xla2: bool = False,
    test_version: Value = VERSION.NIGHTLY,
    project_name: Value | None = None,
    cluster_name: str = "gpu-uc1",
    model_name: str = "",
    extraFlags: str = "",
    *,
    name: str | None = None,
) -> GpuGkeTask:
    """TorchBench on a node pool that is made for it. `.run()` adds the task group.

    `gpu_zone` is the cluster's location. `image_family` gives the lowest CUDA version to use.
    """
    with _blaming("get_torchbench_gpu_gke_config"):
        _refuse_xla2(use_xla2)
        release = _release(test_version)
        target = GkePool.parse(
            {
                "gpu": _plain(accelerator_type),
                "name": name,
                "count": count,
                "machine_type": _plain(machine_type),
                "project": _plain(project_name),
                "cluster": f"{_plain(gpu_zone)}/{cluster_name}",
            }
        )
        flags, keys = _keys(extraFlags, model_name, "cuda", release, time_out_in_min)
        xla = catalog.load().release(release).xla
        has_xla = bool(xla and xla.cuda)
        is_asked = "PJRT" in flags.get("--xla", ()) or "openxla" in flags.get("--dynamo", ())
        if is_asked and not has_xla:
            raise SpecError(
                f"extraFlags asks for XLA, and test_version {release} has no XLA on CUDA. "
                "Remove --xla=PJRT and --dynamo=openxla, or use VERSION.R2_7."
            )
        workload = (TorchBench if has_xla else _WithoutXla).parse(keys)
        needs_xla = any(backend in XLA_BACKENDS for backend in workload.named_backends)
        cuda = _cuda(_plain(image_family), release, target.accelerator, needs_xla)
        return GpuGkeTask(workload, target.changed(cuda=cuda))


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, enum.Enum) else value


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        argument = _ARGUMENTS.get(str(error.path[0])) if error.path else None
        raise SpecError(": ".join(filter(None, (what, argument, str(error))))) from None


def _refuse_xla2(use_xla2: bool) -> None:
    if use_xla2:
        raise SpecError("use_xla2: accelbench has no torch_xla2 backend. Remove the argument.")


def _keys(
    extra_flags: str, model_name: str, device: Device, release: str, minutes: int
) -> tuple[Flags, dict[str, Any]]:
    with _blaming("extraFlags"):
        flags = parse_flags(extra_flags)
        keys = workload_keys(flags, model_name, device)
    return flags, keys | {"release": release, "timeout": f"{minutes}m"}


def _release(version: Value) -> str:
    # By name: the original enum's values are only counters.
    spelling = version.name if isinstance(version, enum.Enum) else version
    if isinstance(spelling, str) and re.fullmatch(r"[Rr]\d+(_\d+)+", spelling):
        spelling = spelling[1:].replace("_", ".")
    known = catalog.load()
    with _blaming("test_version"):
        release = parse_release(spelling)
        if known.find_release(release) is None:
            first, *_, last = known.release_names()
            raise SpecError(f"there is no image for {release}. Choose from {first} to {last}.")
    return release


def _tpu_release(version: Value | None) -> str:
    known = catalog.load()
    newest = tpu_build(known, None).release
    release = newest if version is None else _release(version)
    if known.release(release).xla is None:
        raise SpecError(
            f"test_version: torch_xla has no {release} release. Leave test_version out to measure "
            f"its newest, {newest}, or name that one."
        )
    return release


def _cuda(family: str | None, release: str, gpu: str, xla: bool) -> str | None:
    """None for the release's usual build, if that is as new as the family's CUDA."""
    known = catalog.load()
    with _blaming("test_version"):
        usual = str(cuda_build(known, release, gpu, xla=xla).cuda)
    if family is None:
        return None
    found = re.search(r"\bcu\d{3}\b", str(family))
    if not found:
        raise SpecError(
            f"image_family: {quoted(family)} names no CUDA version, which is all that it decides. "
            "Give one like common-cu124-debian-11, or None."
        )
    if usual >= found[0]:
        return None
    capability = known.gpu(gpu)[1].capability
    builds = {} if xla else known.release(release).cuda
    if newer := [b for b, lowest in builds.items() if b >= found[0] and lowest <= capability]:
        return min(newer)
    raise SpecError(
        f"image_family: {family} asks for {found[0]} or newer, and release {release} on the {gpu} "
        f"has {usual}. Give an older family, or None."
    )
