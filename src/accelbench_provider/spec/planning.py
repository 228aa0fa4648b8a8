"""From specs to the plan that a machine reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from accelbench_provider.errors import SpecError
from accelbench_provider.spec import names
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.workloads import Models, Variant
from accelbench_provider.wire import plan as wire
from accelbench_provider.wire.codec import digest
from accelbench_provider.wire.plan import Backend, Device, Plan, WorkloadPlan, why_unsupported
from accelbench_provider.wire.records import timestamp

MOST_EXPERIMENTS = 100_000

DEFAULT_BACKENDS: dict[Device, tuple[Backend, ...]] = {
    "cpu": ("eager", "inductor"),
    "cuda": ("eager", "inductor"),
    "tpu": ("xla", "openxla"),
}


@dataclass(frozen=True)
class Run:
    """What all the targets of one DAG run share."""

    fleet: str
    installation: str
    time: datetime
    airflow_run_id: str

    @property
    def id(self) -> str:
        """Sorts by time, and is the same for every task and after every clear."""
        suffix = digest([self.installation, self.fleet, self.airflow_run_id], 6)
        return f"{self.time.astimezone(timezone.utc):%Y%m%d-%H%M%S}-{suffix}"


def make_plan(
    run: Run, workloads: Sequence[Models], target: Target, smoke: bool, emulated: bool = False
) -> Plan:
    return Plan(
        fleet=run.fleet,
        run=run.id,
        time=timestamp(run.time.timestamp()),
        installation=run.installation,
        target=target.label,
        device=target.device,
        workloads=tuple(_plan_workload(workload, target) for workload in workloads),
        target_spec=target.model_dump(mode="json", exclude_none=True),
        smoke=smoke,
        emulated=emulated,
    )


def backends_of(workload: Models, target: Target) -> tuple[Backend, ...]:
    return workload.backends or DEFAULT_BACKENDS[target.device]


def why_nothing_runs(workloads: Sequence[Models], target: Target) -> str | None:
    """The reason that every experiment would be skipped, if that is known beforehand."""
    reasons = [
        why_unsupported(target.device, backend, target.release or workload.release)
        for workload in workloads
        for backend in backends_of(workload, target)
    ]
    return reasons[0] if reasons and all(reasons) else None


def check_pairing(workloads: Sequence[Models], target: Target) -> None:
    target.check(workloads)
    if reason := why_nothing_runs(workloads, target):
        usable = " or ".join(DEFAULT_BACKENDS[target.device])
        raise SpecError(f"nothing can run on {target.label}: {reason}. Add {usable} to backends.")


def check_workloads(workloads: Sequence[Models]) -> None:
    """Refuse a last workload that is too large, or whose records would pass for another's."""
    *earlier, last = workloads
    size = sum(
        len(w.models) * len(w.modes) * len(_backends(w)) * len(w.variants or [None]) * w.repeats
        for w in workloads
    )
    if size > MOST_EXPERIMENTS:
        raise SpecError(f"{size:,} experiments are over the limit of {MOST_EXPERIMENTS:,}.")
    for other in earlier:
        if shared := _shared_experiment(other, last):
            raise SpecError(
                f"two workloads both measure {shared} at the same dtype and batch size, so their "
                "records could not be told apart. Remove one, or name them with `variants`."
            )


def _backends(workload: Models) -> set[Backend]:
    return set(workload.backends or [b for usual in DEFAULT_BACKENDS.values() for b in usual])


def _shared_experiment(first: Models, second: Models) -> str | None:
    def models(workload: Models) -> set[tuple[str, int | None]]:
        return {(m.name + m.suffix, m.batch_size) for m in workload.planned_models()}

    if first.dtype != second.dtype or not {*(first.variants or [""])} & {
        *(second.variants or [""])
    }:
        return None
    parts: list[set[str]] = [
        {name for name, _ in models(first) & models(second)},
        {*first.modes} & {*second.modes},
        {*(_backends(first) & _backends(second))},
    ]
    return "/".join(min(part) for part in parts) if all(parts) else None


def _plan_workload(workload: Models, target: Target) -> WorkloadPlan:
    variants = workload.variants.items() or [(None, Variant())]
    return WorkloadPlan(
        kind=workload.kind,
        models=workload.planned_models(),
        modes=workload.modes,
        backends=backends_of(workload, target),
        variants=tuple(
            wire.Variant(name, workload.env | v.env, workload.compile_options | v.compile_options)
            for name, v in variants
        ),
        method=wire.Method(
            dtype=workload.dtype,
            seed=workload.seed,
            matmul_precision=workload.matmul_precision,
            steps=workload.steps,
            min_time=workload.min_time.total_seconds(),
        ),
        repeats=workload.repeats,
        isolation=workload.isolation,
        timeout=workload.timeout.total_seconds(),
        experiment_timeout=workload.experiment_timeout.total_seconds(),
        release=target.release or workload.release,
        quarantine=tuple(
            wire.Quarantine(
                tuple("*" if name.lower() == "all" else name for name in entry.model),
                entry.mode,
                entry.backend,
                entry.reason,
            )
            for entry in workload.quarantine
            if not entry.target or any(names.matches(p, target.label) for p in entry.target)
        ),
        fail_on=workload.fail_on,
    )
