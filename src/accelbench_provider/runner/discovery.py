"""Listing the models that a plan leaves to the machine, once for all its machines."""

from __future__ import annotations

import contextlib
import hashlib
import re
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.checkout import (
    NATIVE_SUFFIX,
    TORCHBENCH,
    ModelFilter,
    NoCheckout,
    list_models,
    models_folder,
)
from accelbench_provider.protocol.plan import (
    DiscoveredModels,
    Experiment,
    Model,
    WorkloadPlan,
    cases_of,
)
from accelbench_provider.protocol.programs import PYTEST, fill
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.chips import Lane
from accelbench_provider.runner.output import tail
from accelbench_provider.runner.workloads.programs import suites, userbenchmarks
from accelbench_provider.runner.workloads.programs.executor import ProgramExecutor
from accelbench_provider.runner.workspace import PreparedWorkspace, WorkspaceSetup

# What a parent should import ahead for a model, by a word in the model's source.
_LIBRARIES = {
    "torchvision": rb"torchvision|framework\.vision",
    "timm": rb"\btimm\b",
    "transformers": rb"\btransformers\b|framework\.huggingface",
}


def discover_models(channel: Channel, workshop: WorkspaceSetup, scratch: Path) -> DiscoveredModels:
    plan, listed = channel.plan, []
    for index, workload in enumerate(plan.workloads):
        if workload.is_resolved:
            listed.append(workload.models)
            continue
        site = workshop.site(index)
        if workload.kind == PYTEST:
            listed.append(_suite(channel, index, site, scratch))
        elif site.failure:
            channel.log(tail(site.failure.output))
            raise SpecError(str(site.failure.report.error))
        else:
            listed.append(_of_checkout(workload, site, plan.emulated))
    return DiscoveredModels(tuple(listed))


def _suite(
    channel: Channel, index: int, site: PreparedWorkspace, scratch: Path
) -> tuple[Model, ...]:
    """Each point of a sweep may choose other tests."""
    workload = channel.plan.workloads[index]
    assert workload.program
    cases: list[Model] = []
    for point in workload.program.points:
        program = replace(workload.program, points=(point,))
        (whole,) = cases_of(PYTEST, program, [suites.WHOLE])
        files = [suites.WHOLE]
        if not site.failure:
            first = Experiment(index, whole, "eval", "eager", workload.variants[0], workload.method)
            bench = ProgramExecutor(channel, scratch / "listing", first, Lane(), site)
            files = bench.list_suite(first, workload.experiment_timeout)
        cases += cases_of(PYTEST, program, files)
    return tuple(cases)


def _of_checkout(
    workload: WorkloadPlan, site: PreparedWorkspace, emulated: bool
) -> tuple[Model, ...]:
    if workload.program:
        names = userbenchmarks.scheduled(str(workload.program.platform), site.workdir)
        return cases_of(workload.kind, workload.program, names)
    assert workload.model_filter
    try:
        return _models(workload.model_filter, site)
    except NoCheckout as error:
        if not emulated:
            raise
        raise SpecError(
            f"{error} An emulated run has no image: give the absolute path of a checkout on this "
            "machine, or run with --smoke."
        ) from None


def _models(wanted: ModelFilter, site: PreparedWorkspace) -> tuple[Model, ...]:
    checkout = fill(wanted.checkout, site.folders)
    commit = _commit(Path(checkout, ".git"))
    is_native = wanted.step == "native"
    params = {"params": {"step": wanted.step}} if is_native else {}
    return tuple(
        Model(
            name,
            TORCHBENCH,
            _recipe(models_folder(checkout) / name) | params,
            wanted.batch_size,
            NATIVE_SUFFIX if is_native else "",
            checkout=wanted.checkout,
            commit=commit,
        )
        for name in wanted.choose(list_models(checkout))
    )


def _recipe(folder: Path) -> dict[str, object]:
    """The hash makes a change to the model's own code a change of definition."""
    source = hashlib.sha256()
    for path in sorted(folder.rglob("*.py")):
        with contextlib.suppress(OSError):
            source.update(path.read_bytes())
    entry = b""
    with contextlib.suppress(OSError):
        entry = (folder / "__init__.py").read_bytes()
    imports = [library for library, sign in _LIBRARIES.items() if re.search(sign, entry)]
    return {"source": source.hexdigest()[:12], "imports": imports}


def _commit(git: Path) -> str | None:
    """Read from the files: an image may lack git, and git refuses another user's repository."""
    with contextlib.suppress(OSError, ValueError):
        head = (git / "HEAD").read_text().strip()
        if not head.startswith("ref: "):
            return head
        ref = head.removeprefix("ref: ")
        if (git / ref).exists():
            return (git / ref).read_text().strip()
        lines = (git / "packed-refs").read_text().splitlines()
        return next((line.split()[0] for line in lines if line.endswith(f" {ref}")), None)
    return None
