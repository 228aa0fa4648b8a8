"""The checks that `run` and `bisect` make before starting Airflow.

The `plan` task would find the same mistakes. Finding them here is quicker, and reports them as bad
input. Whatever needs a cloud or an Airflow connection is left to `plan`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from accelbench_provider.cli.console import say
from accelbench_provider.cli.credentials import CommandLineCredentials, check_connection
from accelbench_provider.cli.request import FleetRequest
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.secret_references import ENVIRONMENT, split
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.spec.comparison import ComparedRefs, compared_refs, for_comparison
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.trust import source_of
from accelbench_provider.stores import Store


def check_targets(request: FleetRequest, run: Run, store: Store, emulate: bool) -> list[GroupFiles]:
    """Check each target that will run, and return its files. An error names its line."""
    groups = []
    for index, (label, selection) in enumerate(request.selections.items()):
        if selection.skipped:
            say(f"{label}: skipped, because {selection.skipped}")
            continue
        files = GroupFiles(store, run.fleet, run.id, label)
        with request.fleet.locating_errors("targets", index):
            target = selection.target.resolved(request.settings, selection.workloads)
            if not target.is_remote and _is_rendered(selection):
                plan = make_plan(run, selection.workloads, target, selection.smoke)
                scope = Scope(run.installation, files, CommandLineCredentials())
                provisioner_for(target, scope).check(plan)
            elif not emulate:
                for connection in target.connections:
                    check_connection(connection)
        groups.append(files)
    return groups


def fetch_inputs(request: FleetRequest, run: Run, groups: list[GroupFiles], emulate: bool) -> None:
    """Fetch and screen the workloads' sources and data. `plan` later finds them in the store."""
    from accelbench_provider.inputs.pinning import Pinner
    from accelbench_provider.inputs.screening import sandbox_if_untrusted

    for files in groups:
        if not _is_rendered(selection := request.selections[files.target]):
            continue
        pinner = Pinner(files, trust=selection.trust)
        try:
            if _needs_no_connection(selection):
                selection = sandbox_if_untrusted(selection, pinner, emulate)
            plan = make_plan(run, selection.workloads, selection.target, selection.smoke, emulate)
            pinner.fetch_ahead(plan, selection.target.is_remote)
        except SpecError as error:
            raise SpecError(f"{request.fleet.document.source}: {error}") from None


def check_sides(request: FleetRequest, run: Run, groups: list[GroupFiles], emulate: bool) -> None:
    """Resolve and fetch the sides of a comparison or a bisection, as far as that is possible."""
    from accelbench_provider.comparison import planning
    from accelbench_provider.inputs.pinning import Pinner

    options = request.fleet.comparison
    assert options
    for files, (selection, refs) in zip(groups, comparisons(request), strict=True):
        comparison = planning.plan_comparison(options, refs, ())
        if not _is_rendered(selection):
            continue
        if refs.between in ("images", "releases"):
            planning.images_of(options, refs, selection, request.settings)
        elif (
            refs.first
            and refs.last
            and _needs_no_connection(base := for_comparison(selection, refs))
        ):
            pinner = Pinner(files, trust=base.trust)
            selection, sides = planning.screen_sides(options, refs, selection, pinner, emulate)
            plan = make_plan(run, selection.workloads, selection.target, selection.smoke, emulate)
            pinner.fetch_ahead(plan, selection.target.is_remote)
            comparison = replace(comparison, sides=sides or planning.python_sides(refs, plan))
            plan = replace(plan, contest=comparison, sandbox=selection.sandbox)
            planning.first_pair(plan, pinner)


def with_absolute_sides(request: FleetRequest) -> FleetRequest:
    """Make the paths on a comparison's form absolute, since Airflow runs in another folder.

    Raises `SpecError` if a bisection has more than one target.
    """
    form, chosen = dict(request.form), list(comparisons(request))
    options = request.fleet.comparison
    assert options
    if options.kind == "bisection" and len(chosen) > 1:
        labels = ", ".join(selection.target.label for selection, _ in chosen)
        raise SpecError(f"a bisection holds one machine. Choose one of {labels} with --targets.")
    keys = options.fields[:2] if chosen[0][1].between == "pythons" else ()
    for key in (*keys, "repository"):
        if form.get(key) and (path := Path(form[key]).expanduser()).exists():
            form[key] = str(path.absolute())
    return replace(request, form=form)


def comparisons(request: FleetRequest) -> Iterator[tuple[Selection, ComparedRefs]]:
    """Yield each target that will run a comparison or a bisection, with the refs it compares."""
    for selection in request.selections.values():
        if request.fleet.comparison and not selection.skipped:
            yield selection, compared_refs(request.fleet.comparison, request.form, selection)


def _is_rendered(selection: Selection) -> bool:
    """Whether its inputs are known. A template that needs Airflow's context is left to `plan`."""
    templates = Group(selection.workloads, selection.target).templates()
    return all(value.is_variable for value in templates)


def _needs_no_connection(selection: Selection) -> bool:
    """Whether every repository token that the selection may need is in the environment."""
    sources = [*map(source_of, selection.workloads), *selection.trust.repositories]
    return all(split(s.token)[0] == ENVIRONMENT for s in sources if s and s.token)
