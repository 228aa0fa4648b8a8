"""Applies the trigger form's `machine_type`, which moves targets to another machine for a run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.targets import Target

MACHINE_TYPE = "machine_type"
# Means no choice. A drop-down list on Airflow 2's form cannot be left empty.
DEFAULT_MACHINE = "default"
# In a record's `target`, separates the name from what the form changed. No name can contain it.
_AT = "@"


def offered_machines(targets: Iterable[Target]) -> list[str]:
    """List the choices: the `machine_types` of each target that has some, and its own machine."""
    with_choice = (target for target in targets if target.machine_types)
    names = (name for t in with_choice for name in (t.machine, *t.machine_types) if name)
    return list(dict.fromkeys(name.lower() for name in names))


def normalize_machine(value: object) -> str:
    """Normalize a machine's name to its spelling in the form's list."""
    return str(value).strip().lower() or DEFAULT_MACHINE


def pick_machine(value: object, targets: Sequence[Target]) -> dict[str, Target]:
    """Return the targets that the choice moves to another machine, by their names."""
    if (name := normalize_machine(value)) == DEFAULT_MACHINE:
        return {}
    if name not in (offered := offered_machines(targets)):
        allowed = f"allow only {', '.join(offered)}" if offered else "allow no choice"
        raise SpecError(
            f"{MACHINE_TYPE}: these targets {allowed}, not {quoted(value)}. To allow it, add it to "
            "a target's `machine_types`."
        )
    moved = ((t, t.on_machine(name)) for t in targets if name in offered_machines([t]))
    return {own.label: other for own, other in moved if other.machine != own.machine}


def recorded_as(target: Target, is_moved: bool, overrides: Sequence[str]) -> str:
    """Name the `target` of a run's records, such as `l4@g2-standard-24` or `l4@dtype=bfloat16`.

    The suffix keeps a run that the form changed out of the fleet's own series.
    """
    changes = [str(target.machine), *overrides] if is_moved else overrides
    return f"{target.label}{_AT}{','.join(changes)}" if changes else target.label


def has_overrides(recorded: str) -> bool:
    """Tell whether the form gave this target's run another release, dtype or batch size."""
    return "=" in recorded.partition(_AT)[2]


def label_of(recorded: str) -> str:
    """Return a record's `target` without what the trigger form changed."""
    return recorded.partition(_AT)[0]
