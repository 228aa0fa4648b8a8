"""From specs to the plan that a machine reads."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timezone

from accelbench_provider.errors import SpecError
from accelbench_provider.spec import names
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.workloads import ModelWorkload, Variant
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
    run: Run,
    workloads: Sequence[ModelWorkload],
    target: Target,
    smoke: bool,
    emulated: bool = False,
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
        chips=target.chips_per_host,
        shards=target.shards or max(workload.shards for workload in workloads),
    )


def backends_of(workload: ModelWorkload, target: Target) -> tuple[Backend, ...]:
    return workload.backends or DEFAULT_BACKENDS[target.device]


def why_nothing_runs(workloads: Sequence[ModelWorkload], target: Target) -> str | None:
    """The reason that every experiment would be skipped, if that is known beforehand."""
    reasons = [
        why_unsupported(target.device, backend, target.release or workload.release)
        for workload in workloads
        for backend in backends_of(workload, target)
    ]
    return reasons[0] if reasons and all(reasons) else None


def check_pairing(workloads: Sequence[ModelWorkload], target: Target) -> None:
    target.check(workloads)
    for workload in workloads if target.is_remote else ():
        workload.check_remote(target.label)
    if reason := why_nothing_runs(workloads, target):
        usable = " or ".join(DEFAULT_BACKENDS[target.device])
        raise SpecError(f"nothing can run on {target.label}: {reason}. Add {usable} to backends.")


def check_workloads(workloads: Sequence[ModelWorkload]) -> None:
    """Refuse a last workload that is too large, or whose records would pass for another's."""
    *earlier, last = workloads
    size = sum(len(w.offer().listed) * len(_backends(w)) * _runs_of_each(w) for w in workloads)
    if size > MOST_EXPERIMENTS:
        raise SpecError(f"{size:,} experiments are over the limit of {MOST_EXPERIMENTS:,}.")
    for other in earlier:
        if shared := _shared_experiment(other, last):
            raise SpecError(
                f"two workloads both measure {shared} at one dtype, so their records could not be "
                "told apart. Give each its own batch_size, or name them with `variants`."
            )


def without_repeats(workload: ModelWorkload, earlier: Sequence[ModelWorkload]) -> ModelWorkload:
    """Without the backends on which an earlier workload already measures its models."""

    def is_new(backend: Backend) -> bool:
        alone = workload.model_copy(update={"backends": (backend,)})
        return not any(_shared_experiment(other, alone) for other in earlier)

    return workload.model_copy(update={"backends": tuple(filter(is_new, workload.named_backends))})


def describe_size(workloads: Sequence[ModelWorkload], target: Target) -> str:
    """How many experiments there are, as far as that is known before a machine starts."""
    offers = [(workload, workload.offer(not target.is_remote)) for workload in workloads]
    certainties = {offer.certainty for _, offer in offers}
    if "unknown" in certainties:
        return "experiments that only the machine can count"
    size = sum(len(o.listed) * len(backends_of(w, target)) * _runs_of_each(w) for w, o in offers)
    return f"{'about ' * ('likely' in certainties)}{size} experiments"


def _runs_of_each(workload: ModelWorkload) -> int:
    """For one model on one backend."""
    return len(workload.modes) * len(workload.variants or [None]) * workload.repeats


def _backends(workload: ModelWorkload) -> set[Backend]:
    return set(workload.backends or [b for usual in DEFAULT_BACKENDS.values() for b in usual])


def _shared_experiment(first: ModelWorkload, second: ModelWorkload) -> str | None:
    if first.dtype != second.dtype or not {*(first.variants or [""])} & {
        *(second.variants or [""])
    }:
        return None
    parts: list[Set[str]] = [
        _shared_models(first, second),
        {*first.modes} & {*second.modes},
        {*(_backends(first) & _backends(second))},
    ]
    return "/".join(min(part) for part in parts) if all(parts) else None


def _shared_models(first: ModelWorkload, second: ModelWorkload) -> set[str]:
    """A model whose batch size is left to its own code may turn out to have any."""
    sizes = dict(first.series())
    both = ((name, {size, sizes[name]}) for name, size in second.series() if name in sizes)
    return {name for name, pair in both if len(pair - {None}) <= 1}


def _plan_workload(workload: ModelWorkload, target: Target) -> WorkloadPlan:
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
        timeout=(target.workload_timeout or workload.timeout).total_seconds(),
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
        model_filter=workload.model_filter(),
        pack=workload.pack if target.pack is None else target.pack,
        retries=workload.retries,
    )
