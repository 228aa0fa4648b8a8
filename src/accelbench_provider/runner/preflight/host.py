"""Reads from Linux how the processor is tuned, and which processes have a TPU open."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

_CPUS = "sys/devices/system/cpu"
_TPU_FILE = re.compile(r"/dev/(accel|vfio/)\d+")


def inspect_processor(root: Path) -> tuple[dict[str, str], list[str]]:
    cpus = root / _CPUS
    governors = {_read(path) for path in cpus.glob("cpu[0-9]*/cpufreq/scaling_governor")} - {""}
    turbo = {"0": "on", "1": "off"}.get(_read(cpus / "intel_pstate/no_turbo"))
    switch = "intel_pstate/no_turbo" if turbo else "cpufreq/boost"
    turbo = turbo or {"1": "on", "0": "off"}.get(_read(cpus / switch))
    facts = {
        "cpu_governor": ", ".join(sorted(governors)) or "unknown",
        "cpu_turbo": turbo or "unknown",
        "hyper_threading": {"1": "on", "0": "off"}.get(_read(cpus / "smt/active"), "unknown"),
    }
    faults = []
    if others := sorted(governors - {"performance"}):
        remedy = "Run cpupower frequency-set -g performance."
        faults.append(f"The CPU's governor is {' and '.join(others)}. {remedy}")
    if turbo == "on":
        faults.append(f"Turbo is on. Write {int('no_turbo' in switch)} to /{_CPUS}/{switch}.")
    if facts["hyper_threading"] == "on":
        faults.append(f"Hyper-threading is on. Write off to /{_CPUS}/smt/control.")
    return facts, faults


def inspect_tpu(root: Path) -> tuple[dict[str, str], list[str]]:
    users = ", ".join(
        f"{_read(process / 'comm') or 'a process'} ({process.name})"
        for process in sorted((root / "proc").glob("[0-9]*"))
        if _holds_tpu(process)
    )
    faults = [f"The TPU is in use by {users}. Stop that."] if users else []
    return {"device_users": users or "none"}, faults


def _holds_tpu(process: Path) -> bool:
    # A process may end, close a file, or be another user's.
    with contextlib.suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with contextlib.suppress(OSError):
                if _TPU_FILE.fullmatch(os.readlink(descriptor)):
                    return True
    return False


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
