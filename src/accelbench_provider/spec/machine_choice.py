"""The trigger form's `machine_type`: another of a target's machines, for one run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.targets import Target

MACHINE_TYPE = "machine_type"
# Stands for an empty field, which a list on Airflow 2's form cannot have.
DEFAULT_MACHINE = "default"
# Between a target and a picked machine, in records. No target's name has one.
_AT = "@"


def offered_machines(targets: Iterable[Target]) -> list[str]:
    """A target that lists others offers its own too."""
    choosy = (target for target in targets if target.machine_types)
    names = (name for t in choosy for name in (t.machine, *t.machine_types) if name)
    return list(dict.fromkeys(name.lower() for name in names))


def spelt_as_offered(value: object) -> str:
    return str(value).strip().lower() or DEFAULT_MACHINE


def pick_machine(value: object, targets: Sequence[Target]) -> dict[str, Target]:
    """By label, the targets that the choice moves to another machine. The rest stay as they are."""
    if (name := spelt_as_offered(value)) == DEFAULT_MACHINE:
        return {}
    if name not in (offered := offered_machines(targets)):
        allowed = f"allow only {', '.join(offered)}" if offered else "allow no choice"
        raise SpecError(
            f"{MACHINE_TYPE}: these targets {allowed}, not {quoted(value)}. To allow it, add it to "
            "a target's `machine_types`."
        )
    moved = ((t, t.on_machine(name)) for t in targets if name in offered_machines([t]))
    return {own.label: other for own, other in moved if other.machine != own.machine}


def recorded_as(picked: Target) -> str:
    """The `target` of its records, which keeps them out of the series of any other machine."""
    return f"{picked.label}{_AT}{picked.machine}"


def label_of(recorded: str) -> str:
    return recorded.partition(_AT)[0]
