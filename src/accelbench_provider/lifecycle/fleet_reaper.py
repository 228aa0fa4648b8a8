"""The reaper's patrol: from fleet files and settings to the installations that it visits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.lifecycle.reaper import Reaper, ReapResult
from accelbench_provider.provisioners.base import Credentials, store_opener
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import Target


def reap_fleets(
    paths: Sequence[Path],
    fallback: Settings,
    credentials: Credentials,
    *,
    override: Settings | None = None,
    dry_run: bool = False,
    held: bool = False,
) -> ReapResult:
    """A fleet that cannot be read is a problem, and stops no other from being reaped."""
    total, named = ReapResult(), set[str]()
    visits: dict[tuple[str, str], tuple[Settings, list[Target]]] = {}

    def visit(settings: Settings) -> list[Target]:
        key = (settings.require("results"), settings.installation_id)
        return visits.setdefault(key, (settings, []))[1]

    for path in fleet_files(paths):
        try:
            fleet = load_fleet(path)
            settings = (override or Settings()).over(fleet.settings.over(fallback))
            named.add(fleet.name)
            targets = visit(settings)
            targets += (target.resolved(settings, fleet.workloads) for target in fleet.targets)
        except SpecError as error:
            total.problems.append(str(error) if str(path) in str(error) else f"{path}: {error}")
    # DAGs that are written in Python have no fleet file, and are known by their past runs alone.
    settings = (override or Settings()).over(fallback)
    try:
        if settings.results or not (visits or total.problems):
            visit(settings)
    except SpecError as error:
        total.problems.append(str(error))

    for settings, targets in visits.values():
        try:
            reaping = _reaper(settings, targets, credentials).reap(
                dry_run=dry_run, held=named if held else ()
            )
        except AccelbenchError as error:
            reaping = ReapResult(problems=[str(error)])
        total.installations.append(f"{settings.installation_id} ({settings.results})")
        total.catches += reaping.catches
        total.problems += reaping.problems
        total.spared += reaping.spared
        total.places += reaping.places
    return total


def describe(reaping: ReapResult, dry_run: bool = False) -> Iterator[str]:
    for catch in reaping.catches:
        verb = "would delete" if dry_run else "deleted" if catch.is_gone else "still deleting"
        yield f"{verb} {catch}"
    counts = f"{len(reaping.catches)} to delete, {reaping.spared} in use"
    yield f"installations: {', '.join(reaping.installations) or 'none'}"
    yield f"places searched: {reaping.places}; resources: {counts}"


def fleet_files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from sorted(f for f in path.iterdir() if f.suffix.lower() in (".yaml", ".yml"))
        else:
            yield path


def _reaper(settings: Settings, targets: list[Target], credentials: Credentials) -> Reaper:
    store = store_opener(credentials, settings)(settings.require("results"))
    return Reaper(store, settings.installation_id, targets, credentials)
