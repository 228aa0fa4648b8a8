"""From specs to the plan that a machine reads."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol import plan as wire
from accelbench_provider.protocol.codec import digest
from accelbench_provider.protocol.plan import Backend, Device, Plan, WorkloadPlan, why_unsupported
from accelbench_provider.protocol.records import timestamp
from accelbench_provider.protocol.secret_references import (
    AWS_SECRETS_MANAGER,
    SECRET_MANAGER,
    split,
)
from accelbench_provider.spec import names
from accelbench_provider.spec.base import inside
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.workloads import ModelWorkload, Variant, Workload

MAX_EXPERIMENTS = 100_000
# What `data_parallel: true` means where there are no chips to count.
CPU_RANKS = 2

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
    workloads: Sequence[Workload],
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
        shards=target.shard_count(workloads),
        tuning=target.tuning_of(workloads),
    )


def backends_of(workload: Workload, target: Target) -> tuple[Backend, ...]:
    """The same on each of its devices, so that their times can be set side by side."""
    if not isinstance(workload, ModelWorkload):
        return ("eager",)
    return (
        workload.backends
        or DEFAULT_BACKENDS["cpu" if workload.devices == ("cpu",) else target.device]
    )


def devices_of(workload: Workload, target: Target) -> tuple[Device, ...]:
    """Another target's accelerator is left out where this one's own is asked for."""
    devices = workload.devices or (target.device,)
    if target.device != "cpu" and target.device in devices:
        return tuple(device for device in devices if device in (target.device, "cpu"))
    return devices


def is_packed(workload: Workload, target: Target) -> bool:
    return (workload.pack if target.pack is None else target.pack) and not workload.data_parallel


def why_nothing_runs(workloads: Sequence[Workload], target: Target) -> str | None:
    """The reason that every experiment would be skipped, if that is known beforehand."""
    reasons = [
        why_unsupported(device, backend, target.release or workload.release)
        for workload in workloads
        for device in devices_of(workload, target)
        for backend in backends_of(workload, target)
    ]
    return reasons[0] if reasons and all(reasons) else None


def check_pairing(workloads: Sequence[Workload], target: Target) -> None:
    target.check(workloads)
    for workload in workloads:
        if target.is_remote:
            workload.check_remote(target.label)
        if is_packed(workload, target):
            workload.check_packable()
        check_devices(workload, target)
        _check_secrets(workload, target)
        _check_data(workload, target)
        if isinstance(workload, ModelWorkload) and workload.data_parallel:
            _check_ranks(workload.data_parallel, target)
        if isinstance(workload, ModelWorkload) and workload.expect:
            _check_limits(workload, target)
    if reason := why_nothing_runs(workloads, target):
        usable = " or ".join(DEFAULT_BACKENDS[target.device])
        raise SpecError(f"nothing can run on {target.label}: {reason}. Add {usable} to backends.")
    for index, machine in enumerate(target.machine_types):
        with inside("machine_types", index):
            check_pairing(workloads, target.on_machine(machine))


def check_devices(workload: Workload, target: Target) -> None:
    devices = devices_of(workload, target)
    if target.device not in devices and devices != ("cpu",):
        raise SpecError(
            f"{target.label} has no {devices[devices[0] == 'cpu']}. "
            f"Add {target.device} to the workload's devices."
        )


def _check_ranks(ranks: int, target: Target) -> None:
    if target.device == "tpu" and (target.hosts > 1 or ranks is not True):
        raise SpecError(
            f"on a TPU, data_parallel takes all the chips of one host. Write `true` and use a "
            f"smaller slice, or give {target.label} a `command` that calls torch_xla.launch."
        )
    if (chips := target.chips_per_host) and ranks > chips:
        raise SpecError(f"data_parallel asks for {ranks} chips, and {target.label} has {chips}.")


def _check_limits(workload: ModelWorkload, target: Target) -> None:
    """Refuse a limit that matches no benchmark, if their names are known before the run."""
    known = [
        "/".join(filter(None, [model.identity, mode, backend, variant]))
        for model in workload.planned_models()
        for mode in workload.modes
        for backend in backends_of(workload, target)
        for variant, _ in _named_variants(workload)
    ]
    for limit in workload.expect:
        if known and limit.applies_to(target.label) and not any(map(limit.planned().covers, known)):
            raise SpecError(
                f"expect: no benchmark on {target.label} matches {names.quoted(limit.benchmark)}. "
                f"{names.suggest(limit.benchmark or '', known)} If the limit is meant for another "
                "target, set its `target`."
            )


def _check_secrets(workload: Workload, target: Target) -> None:
    usable = target.secret_keepers
    for variable, reference in workload.secrets.items():
        is_googles = reference.startswith(f"{SECRET_MANAGER}:projects/")
        if split(reference)[0] not in usable or (is_googles and AWS_SECRETS_MANAGER in usable):
            remedy = "Remove it, and let the workload fetch it with the machine's own identity."
            if AWS_SECRETS_MANAGER in usable:
                remedy = f"Keep it in AWS Secrets Manager, and write {AWS_SECRETS_MANAGER}:NAME."
            elif SECRET_MANAGER in usable:
                remedy = f"Keep it in Secret Manager, and write {SECRET_MANAGER}:NAME."
            raise SpecError(
                f"{target.label} cannot read {reference}, the secret {variable}. {remedy}"
            )


def _check_data(workload: Workload, target: Target) -> None:
    """S3 takes keys from a workload's secrets, but Cloud Storage only the machine's identity."""
    data = workload.data
    if data and data.count != 0 and data.location.startswith("gs://") and "gs" not in target.stores:
        raise SpecError(
            f"{target.label} has no Google credentials for {data.location}. Copy the data to S3, "
            "or give a folder."
        )


def check_workloads(workloads: Sequence[Workload]) -> None:
    """Refuse a last workload that is too large, or whose records would pass for another's."""
    *earlier, last = workloads
    size = sum(_cases(w, False)[0] * len(_backends(w)) * _runs_of_each(w) for w in workloads)
    if size > MAX_EXPERIMENTS:
        raise SpecError(f"{size:,} experiments are over the limit of {MAX_EXPERIMENTS:,}.")
    for other in earlier:
        if not _share_a_device(other, last):
            continue
        if not isinstance(last, ModelWorkload) and (both := other.series() & last.series()):
            raise SpecError(
                f"two workloads both run {min(both)[0]}, so their records could not be told "
                "apart. Give each its own `name`."
            )
        if shared := _shared_experiment(other, last):
            raise SpecError(
                f"two workloads both measure {shared} at one dtype, so their records could not be "
                "told apart. Give each its own batch_size, or name them with `variants`."
            )


def without_repeats(workload: ModelWorkload, earlier: Sequence[Workload]) -> ModelWorkload:
    """Without the backends on which an earlier workload already measures its models."""

    def is_new(backend: Backend) -> bool:
        alone = workload.model_copy(update={"backends": (backend,)})
        return not any(
            _share_a_device(other, alone) and _shared_experiment(other, alone) for other in earlier
        )

    return workload.model_copy(update={"backends": tuple(filter(is_new, workload.named_backends))})


def describe_size(workloads: Sequence[Workload], target: Target) -> str:
    """How many experiments there are, as far as that is known before a machine starts."""
    counts = [(workload, *_cases(workload, not target.is_remote)) for workload in workloads]
    certainties = {certainty for _, _, certainty in counts}
    if "unknown" in certainties:
        return "experiments that only the machine can count"
    size = sum(
        count * len(backends_of(w, target)) * len(devices_of(w, target)) * _runs_of_each(w)
        for w, count, _ in counts
    )
    return f"{'about ' * ('likely' in certainties)}{size} experiment{'s' * (size != 1)}"


def _cases(workload: Workload, is_local: bool) -> tuple[int, str]:
    """How many models or runs of a program it has, and how certain that is."""
    count = len(workload.planned_models())
    if not isinstance(workload, ModelWorkload):
        return (count, "exact") if count else (len(workload.series()), "unknown")
    offer = workload.offer(is_local)
    return count or len(offer.listed), offer.certainty


def _runs_of_each(workload: Workload) -> int:
    """For one model on one backend."""
    if not isinstance(workload, ModelWorkload):
        return workload.repeats
    return len(workload.modes) * len(workload.variants or [None]) * workload.repeats


def _backends(workload: Workload) -> set[Backend]:
    if not isinstance(workload, ModelWorkload):
        return {"eager"}
    return set(workload.backends or [b for usual in DEFAULT_BACKENDS.values() for b in usual])


def _share_a_device(first: Workload, second: Workload) -> bool:
    return not (first.devices and second.devices) or bool({*first.devices} & {*second.devices})


def _shared_experiment(first: Workload, second: Workload) -> str | None:
    if not (isinstance(first, ModelWorkload) and isinstance(second, ModelWorkload)):
        return None
    if (first.data_parallel or False) != (second.data_parallel or False):
        return None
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


def _plan_workload(workload: Workload, target: Target) -> WorkloadPlan:
    program = workload.program()
    data_parallel = workload.takes_every_chip(is_packed(workload, target))
    timeout, each = target.workload_timeout or workload.timeout, workload.experiment_timeout
    if workload.kind == "command" and "experiment_timeout" not in workload.model_fields_set:
        # One run of a training script may well be all that there is to do.
        each = timeout
    plan = WorkloadPlan(
        kind=workload.kind,
        models=workload.planned_models(),
        modes=("eval",),
        backends=backends_of(workload, target),
        variants=(wire.VariantPlan(env=workload.env),),
        repeats=workload.repeats,
        timeout=timeout.total_seconds(),
        experiment_timeout=each.total_seconds(),
        release=target.release or workload.release,
        quarantine=tuple(
            wire.QuarantineRule(
                tuple("*" if name.lower() == "all" else name for name in entry.model),
                entry.mode,
                entry.backend,
                entry.reason,
                entry.name,
            )
            for entry in workload.quarantine
            if not entry.target or any(names.matches(p, target.label) for p in entry.target)
        ),
        fail_on=workload.fail_on,
        pack=is_packed(workload, target),
        expect=tuple(x.planned() for x in workload.expect if x.applies_to(target.label)),
        retries=workload.retries,
        remeasure=workload.remeasure,
        program=program,
        workspace=workload.workspace(not target.is_remote, program is not None),
        devices=tuple(None if d == target.device else d for d in devices_of(workload, target)),
        data_parallel=data_parallel,
    )
    return _with_models(plan, workload, target) if isinstance(workload, ModelWorkload) else plan


def _named_variants(workload: ModelWorkload) -> list[tuple[str | None, Variant]]:
    variants: list[tuple[str | None, Variant]] = [*workload.variants.items()] or [(None, Variant())]
    if asked := workload.data_parallel:
        # Its steps are another thing than one chip's, and so another series.
        label = "data-parallel" if asked is True else f"data-parallel-{asked}"
        variants = [("/".join(filter(None, [name, label])), v) for name, v in variants]
    return variants


def _with_models(plan: WorkloadPlan, workload: ModelWorkload, target: Target) -> WorkloadPlan:
    ranks = None
    if asked := workload.data_parallel:
        ranks = asked if asked is not True else CPU_RANKS if target.device == "cpu" else None
    return replace(
        plan,
        modes=workload.modes,
        variants=tuple(
            wire.VariantPlan(
                name, workload.env | v.env, workload.compile_options | v.compile_options
            )
            for name, v in _named_variants(workload)
        ),
        method=wire.Method(
            dtype=workload.dtype,
            seed=workload.seed,
            matmul_precision=workload.matmul_precision,
            steps=workload.steps,
            min_time=workload.min_time.total_seconds(),
        ),
        isolation=workload.isolation,
        ranks=ranks,
        profile=workload.profile,
        model_filter=workload.model_filter(),
        skips=workload.skip_rules(),
    )
