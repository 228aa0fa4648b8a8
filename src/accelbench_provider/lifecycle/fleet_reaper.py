"""Runs the reaper for every installation that some fleet files and settings name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from accelbench_provider.auth.base import Credentials
from accelbench_provider.auth.stores import store_opener
from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.lifecycle.reaper import Reaper, ReapResult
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
    """Reap each installation once. An unreadable fleet is reported, and stops no other.

    A fleet's own settings win over `fallback` and lose to `override`. With `held`, these fleets'
    machines are deleted even if they are on hold.
    """
    total, fleet_names, override = ReapResult(), set[str](), override or Settings()
    installations: dict[tuple[str, str], tuple[Settings, list[Target]]] = {}

    def add_installation(settings: Settings) -> list[Target]:
        key = (settings.require("results"), settings.installation_id)
        return installations.setdefault(key, (settings, []))[1]

    for path in fleet_files(paths):
        try:
            fleet = load_fleet(path)
            settings = override.over(fleet.settings.over(fallback))
            fleet_names.add(fleet.name)
            targets = add_installation(settings)
            targets += (target.resolved(settings, fleet.workloads) for target in fleet.targets)
        except SpecError as error:
            total.problems.append(str(error) if str(path) in str(error) else f"{path}: {error}")
    # DAGs that are written in Python have no fleet file, and are known only by their past runs.
    settings = override.over(fallback)
    try:
        if settings.results or not (installations or total.problems):
            add_installation(settings)
    except SpecError as error:
        total.problems.append(str(error))

    for (results, installation), (settings, targets) in installations.items():
        try:
            store = store_opener(credentials, settings)(results)
            reaper = Reaper(store, installation, targets, credentials)
            result = reaper.reap(dry_run=dry_run, held=fleet_names if held else ())
        except AccelbenchError as error:
            result = ReapResult(problems=[str(error)])
        total.installations.append(f"{installation} ({results})")
        total.candidates += result.candidates
        total.problems += result.problems
        total.spared += result.spared
        total.places += result.places
    return total


def describe(result: ReapResult, dry_run: bool = False) -> Iterator[str]:
    """Yield the lines that tell a person what the reaper did, apart from its problems."""
    for candidate in result.candidates:
        verb = "would delete" if dry_run else "deleted" if candidate.is_gone else "still deleting"
        yield f"{verb} {candidate}"
    counts = f"{len(result.candidates)} to delete, {result.spared} in use"
    yield f"installations: {', '.join(result.installations) or 'none'}"
    yield f"places searched: {result.places}; resources: {counts}"


def fleet_files(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the paths, with each folder replaced by the YAML files in it."""
    for path in paths:
        if path.is_dir():
            yield from sorted(f for f in path.iterdir() if f.suffix.lower() in (".yaml", ".yml"))
        else:
            yield path
