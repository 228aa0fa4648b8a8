"""What `run` and `bisect` do for a fleet that compares or bisects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from accelbench_provider.cli.inputs import needs_no_connection
from accelbench_provider.cli.request import FleetRequest
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.comparison import VERDICT_JSON, VERDICT_MARKDOWN, ComparedRevision
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.spec.comparison import ComparedRefs, compared_refs, entered
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.targets import Target


def with_ends(request: FleetRequest) -> FleetRequest:
    """With the form's paths made absolute, since Airflow runs in a folder of its own."""
    form, chosen = dict(request.form), list(_chosen(request))
    options = request.fleet.contest
    assert options
    if options.kind == "bisection" and len(chosen) > 1:
        labels = ", ".join(selection.target.label for selection, _ in chosen)
        raise SpecError(f"a bisection holds one machine. Choose one of {labels} with --targets.")
    keys = options.fields[:2] if chosen[0][1].between == "pythons" else ()
    for key in (*keys, "repository"):
        if form.get(key) and (path := Path(form[key]).expanduser()).exists():
            form[key] = str(path.absolute())
    return replace(request, form=form)


def check_sides(request: FleetRequest, run: Run, groups: list[GroupFiles], emulate: bool) -> None:
    """So that a wrong ref is bad input. What needs Airflow's connections is left to `plan`."""
    from accelbench_provider.comparison import planning
    from accelbench_provider.inputs.pinning import Pinner
    from accelbench_provider.inputs.screening import screened

    options = request.fleet.contest
    assert options
    for files, (selection, ends) in zip(groups, _chosen(request), strict=True):
        contest = planning.plan_comparison(options, ends, ())
        if ends.between in ("images", "releases"):
            planning.images_of(options, ends, selection, request.settings)
        elif ends.first and ends.last and needs_no_connection(entered(selection, ends)):
            selection, pinner = entered(selection, ends), Pinner(files, trust=selection.trust)
            sides: tuple[ComparedRevision, ...] = ()
            if ends.between == "commits":
                sides = planning.commit_sides(options, ends, selection, pinner)
            selection = screened(selection, pinner, emulate, sides)
            plan = make_plan(run, selection.workloads, selection.target, selection.smoke, emulate)
            pinner.fetch_ahead(plan, selection.target.is_remote)
            contest = replace(contest, sides=sides or planning.python_sides(ends, plan))
            planning.first_pair(replace(plan, contest=contest, sandbox=selection.sandbox), pinner)


def with_other_images(request: FleetRequest) -> Iterator[Target]:
    """The targets, once for each side's image, which an emulated registry must hold."""
    from accelbench_provider.comparison.planning import images_of

    for selection, ends in _chosen(request):
        if request.fleet.contest and ends.between in ("images", "releases"):
            for _, image in images_of(request.fleet.contest, ends, selection, request.settings):
                target = selection.target.changed(image=image)
                yield target.resolved(request.settings, selection.workloads)


def print_verdicts(groups: Sequence[GroupFiles], as_json: bool) -> None:
    for files in groups:
        if verdict := files.read(VERDICT_JSON if as_json else VERDICT_MARKDOWN):
            print(verdict.decode())


def _chosen(request: FleetRequest) -> Iterator[tuple[Selection, ComparedRefs]]:
    for selection in request.selections.values():
        if request.fleet.contest and not selection.skipped:
            yield selection, compared_refs(request.fleet.contest, request.form, selection)
