"""Names the entries of a plan's `durations`, which Airflow writes and the runner reads."""

from __future__ import annotations


def duration_key(label: str, is_on_host_cpu: bool) -> str:
    """Return an experiment's key. An accelerator's host measures the same label on its CPU too."""
    return f"{label} on the cpu" if is_on_host_cpu else label
