"""Reads the GPUs' clocks, throttling and other users."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from accelbench_provider.runner.preflight.smi import Row, SmiError, query, visible_gpus

CLOCK = "clocks.current.graphics"
MAX_CLOCK = "clocks.max.graphics"
RATED_CLOCK = "clocks.default_applications.graphics"
# Newer drivers call it clocks_event_reasons, and older ones know only this name.
_REASONS = "clocks_throttle_reasons.active"
_NEWER_REASONS = "clocks_event_reasons.active"
_FACTS = {
    "gpu_clock_mhz": CLOCK,
    "gpu_max_clock_mhz": MAX_CLOCK,
    "gpu_memory_clock_mhz": "clocks.current.memory",
    "gpu_temperature_c": "temperature.gpu",
    "gpu_power_limit_w": "power.limit",
    "gpu_memory_used_mib": "memory.used",
    "gpu_utilization_percent": "utilization.gpu",
}
# NVML's bits. The others say that the GPU is idle, or that its clocks were set on purpose.
_THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
# Heavy work reaches the power cap on a healthy GPU every time, so that disturbs no timing.
_POWER_CAP = 0x04
# In a container, others' processes are not listed, and only the GPU's load gives them away.
BUSY_PERCENT = 10


def inspect(variables: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Return the facts about the visible GPUs, and their faults."""
    try:
        gpus = visible_gpus(variables, *_FACTS.values(), RATED_CLOCK, _REASONS, _NEWER_REASONS)
        processes = query(variables, "compute-apps", ("gpu_uuid", "pid", "process_name"))
    except SmiError as error:
        return {"gpu_state": str(error)}, [f"The GPUs cannot be checked: {error} Check the driver."]
    faults, throttling, users = [], [], []
    for gpu in gpus:
        label = f"GPU {gpu['index']}"
        throttling.append(_throttling(gpu))
        if throttling[-1] not in (None, "none"):
            faults.append(f"{label} is throttled ({throttling[-1]}). Check its cooling and power.")
        if _is_floating(gpu):
            faults.append(
                f"{label}'s clock is not fixed: it has dropped to {gpu[CLOCK]} MHz. "
                "Fix it with nvidia-smi --lock-gpu-clocks, or set `tuning: lock`."
            )
        if found := _users(gpu, processes):
            users.append(f"{label}: {found}")
            faults.append(f"{label} is in use by {found}. Stop that, or choose another GPU.")
    facts = {key: _listed(gpu[field] for gpu in gpus) for key, field in _FACTS.items()}
    facts |= {"gpu_throttling": _listed(throttling), "device_users": "; ".join(users) or "none"}
    return facts, faults


def activity(variables: Mapping[str, str]) -> list[tuple[Row, str | None, set[int]]]:
    """List each GPU with why it is slowed, if it is, and the ids of the processes that hold it."""
    gpus = visible_gpus(variables, _REASONS, _NEWER_REASONS)
    processes = query(variables, "compute-apps", ("gpu_uuid", "pid"))
    listed = [(p["gpu_uuid"], int(pid)) for p in processes if (pid := p["pid"] or "").isdecimal()]
    found = []
    for gpu in gpus:
        slowdown = _throttling(gpu, ignored=_POWER_CAP)
        pids = {pid for uuid, pid in listed if uuid == gpu["uuid"]}
        found.append((gpu, None if slowdown == "none" else slowdown, pids))
    return found


def megahertz(gpu: Row, field: str) -> int | None:
    text = gpu[field]
    return int(text) if text and text.isdigit() else None


def _listed(values: Iterable[str | None]) -> str:
    """Return one value if all the GPUs agree, and otherwise each one's in order."""
    known = [value or "unknown" for value in values]
    return known[0] if len(set(known)) == 1 else ", ".join(known)


def _throttling(gpu: Row, ignored: int = 0) -> str | None:
    try:
        mask = int(gpu[_NEWER_REASONS] or gpu[_REASONS] or "", 16) & ~ignored
    except ValueError:
        return None
    return " and ".join(reason for bit, reason in _THROTTLES.items() if mask & bit) or "none"


def _is_floating(gpu: Row) -> bool:
    """Whether the clock is unlocked. No query says so, but an idle GPU then clocks far down."""
    clock, highest = megahertz(gpu, CLOCK), megahertz(gpu, MAX_CLOCK) or 0
    return clock is not None and clock < min(megahertz(gpu, RATED_CLOCK) or highest, highest / 3)


def _users(gpu: Row, processes: list[Row]) -> str:
    own = [process for process in processes if process["gpu_uuid"] == gpu["uuid"]]
    named = [f"{p['process_name'] or 'a process'} ({p['pid']})" for p in own[:8]]
    load = gpu["utilization.gpu"] or ""
    if not named and load.isdigit() and int(load) >= BUSY_PERCENT:
        return f"an unseen process ({load}% busy)"
    return ", ".join(named)
