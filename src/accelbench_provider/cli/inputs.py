"""Fetching a run's inputs before Airflow starts, so that a wrong one is bad input."""

from __future__ import annotations

from accelbench_provider.cli.request import FleetRequest
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.secret_references import ENVIRONMENT, split
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.trust import source_of


def fetch_inputs(request: FleetRequest, run: Run, groups: list[GroupFiles], emulate: bool) -> None:
    """Fetch and screen whatever needs none of Airflow's connections. `plan` finds it done."""
    from accelbench_provider.inputs.pinning import Pinner
    from accelbench_provider.inputs.screening import screened

    for files in groups:
        selection = request.selections[files.target]
        pinner = Pinner(files, trust=selection.trust)
        try:
            if needs_no_connection(selection):
                selection = screened(selection, pinner, emulate)
            plan = make_plan(run, selection.workloads, selection.target, selection.smoke, emulate)
            pinner.fetch_ahead(plan, selection.target.is_remote)
        except SpecError as error:
            raise SpecError(f"{request.fleet.document.source}: {error}") from None


def needs_no_connection(selection: Selection) -> bool:
    """Whether the token of each repository that it may ask is in the environment."""
    sources = [*map(source_of, selection.workloads), *selection.trust.repositories]
    return all(split(s.token)[0] == ENVIRONMENT for s in sources if s and s.token)
