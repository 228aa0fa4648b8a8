"""Finds the fleets, runs and targets that a user names, the same way for every command."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.names import MAX_LISTED, quoted, select, suggest
from accelbench_provider.results.copies import is_copy, lasting_name
from accelbench_provider.results.repository import (
    RunKey,
    excluded_among,
    list_fleets,
    list_runs,
    open_run,
    require_runs,
    targets_of,
)
from accelbench_provider.results.storage.damage import Warn
from accelbench_provider.results.storage.exclusions import why_excluded
from accelbench_provider.results.storage.import_layout import is_imported
from accelbench_provider.spec.machine_choice import label_of
from accelbench_provider.spec.values import words
from accelbench_provider.stores import Store

LATEST = "latest"
ALL = "all"

# Names or globs: a list, or one text with commas between them. None means all.
Patterns = str | Sequence[str] | None


def select_names(patterns: Patterns, known: Iterable[str], noun: str) -> list[str]:
    """Return the known names that match. Raises `SpecError` for a pattern that matches none.

    An exact name is taken as it is, even if it has a space, a comma or a glob's brackets.
    """
    names = sorted(set(known))
    if patterns is None:
        return names
    chosen: list[str] = []
    is_list = isinstance(patterns, Iterable) and not isinstance(patterns, str)
    for pattern in patterns if is_list else [patterns]:
        chosen += [str(pattern)] if pattern in names else select(words(pattern), names, noun)
    if not chosen:
        raise SpecError(f"no {noun} is named. Name one, or leave the filter out to get them all.")
    return list(dict.fromkeys(chosen))


def find_runs(
    store: Store,
    run: str = ALL,
    fleets: Patterns = None,
    *,
    own_latest: bool = False,
    with_unplanned: bool = False,
) -> list[RunKey]:
    """List the runs that `run` names among some fleets' runs, oldest first.

    `run` is `all`, `latest`, an id, or the start of one id, such as its date. An excluded run is
    not the latest. With `own_latest`, an imported run is the latest only if there are no others.
    `with_unplanned` adds the runs in which no target got a plan. Raises `SpecError` if there is no
    such run, or if `run` is ambiguous.
    """
    known = list_fleets(store, with_unplanned=with_unplanned)
    chosen = select_names(fleets, known, "fleet") if known else []
    runs = list_runs(store, chosen, with_unplanned=with_unplanned) or require_runs(store)
    if run.lower() == LATEST:
        runs = _included(store, runs)
    where = store.url if fleets is None else f"{', '.join(chosen)} in {store.url}"
    return choose_runs(runs, run, where, own_latest=own_latest)


def choose_runs(
    among: Iterable[RunKey], run: str, where: str, *, own_latest: bool = False
) -> list[RunKey]:
    """Do what `find_runs` does, among runs that are already listed. An error names `where`."""
    runs = sorted(among, key=lambda key: key[::-1])
    if run.lower() == ALL:
        return runs
    if run.lower() == LATEST:
        own = [key for key in runs if own_latest and not is_imported(*key)]
        return (own or runs)[-1:]
    named = [key for key in runs if key[1] == run]
    named = named or [key for key in runs if run and key[1].startswith(run)]
    if not named:
        remedy = suggest(run, [LATEST, *(id for _, id in reversed(runs))])
        raise SpecError(f"{where} holds no run {quoted(run)}. {remedy}")
    if len(named) > 1:
        raise _ambiguous(run, named)
    return named


def find_run(
    store: Store, run: str, fleets: Patterns = None, *, with_unplanned: bool = True
) -> RunKey:
    """Return the one run that a command is to change. `run` is as in `find_runs`.

    Here `latest` is ambiguous if there are several fleets to choose from, imports aside. It may be
    an excluded run, so that repeating a command never moves on to an earlier one.
    """
    if run.lower() == ALL:
        raise SpecError(f"this takes one run, not `{ALL}`. Give its id, or `{LATEST}`.")
    if run.lower() != LATEST:
        return find_runs(store, run, fleets, with_unplanned=with_unplanned)[0]
    runs = find_runs(store, ALL, fleets, with_unplanned=with_unplanned)
    latest = list(dict([key for key in runs if not is_imported(*key)] or runs).items())
    if len(latest) > 1:
        raise _ambiguous(run, latest)
    return latest[0]


def open_groups(store: Store, runs: Iterable[RunKey]) -> list[GroupFiles]:
    """Return a group for each target of each run."""
    return [files for key in runs for files in open_run(store, *key)]


def find_groups(store: Store, run: str = ALL) -> list[GroupFiles]:
    """Open the runs that `find_runs` lists."""
    return open_groups(store, find_runs(store, run))


def select_groups(
    store: Store,
    run: str = ALL,
    fleets: Patterns = None,
    targets: Patterns = None,
    *,
    own_latest: bool = False,
    warn: Warn = lambda text: None,
) -> tuple[list[GroupFiles], set[str] | None]:
    """Open the runs of `find_runs`, and return what `select_targets` does for their groups.

    An excluded run is opened only by its id. `warn` is told when one is, or when `all` omits any.
    With `targets`, the latest run is the latest that has them.
    """
    if run.lower() == LATEST and targets is not None:
        runs = _included(store, find_runs(store, ALL, fleets))
        runs.sort(key=lambda key: not (own_latest and is_imported(*key)))
        return _first_with_targets(store, runs[::-1], targets)
    runs = find_runs(store, run, fleets, own_latest=own_latest)
    if run.lower() == ALL:
        if omitted := len(runs) - len(included := _included(store, runs)):
            count = "1 excluded run is" if omitted == 1 else f"{omitted:,} excluded runs are"
            warn(f"{count} left out. To read one, give its id.")
        runs = included
    elif reason := why_excluded(store, *runs[0]):
        warn(f"Run {runs[0][1]} is excluded from history and reports: {reason}")
    return select_targets(open_groups(store, runs), targets)


def select_targets(
    groups: Sequence[GroupFiles], targets: Patterns
) -> tuple[list[GroupFiles], set[str] | None]:
    """Return the groups that hold any of the targets, and those targets' names. None means all.

    An imported group may hold other targets too, so filter its records with `is_among`.
    """
    if targets is None:
        return list(groups), None
    found = [(files, targets_of(files)) for files in groups]
    chosen = set(select_names(targets, set().union(*(held for _, held in found)), "target"))
    groups = [files for files, held in found if held & chosen]
    return groups, chosen | {lasting_name(files) for files in groups if is_copy(files)}


def is_among(recorded: str, targets: set[str] | None) -> bool:
    """Tell whether a record's `target` is one of those that `select_targets` chose."""
    return targets is None or recorded in targets or label_of(recorded) in targets


def _included(store: Store, runs: Sequence[RunKey]) -> list[RunKey]:
    excluded = excluded_among(store, runs)
    if not (included := [key for key in runs if key not in excluded]):
        raise SpecError(f"every run in {store.url} is excluded. Give an id, such as {runs[-1][1]}.")
    return included


def _first_with_targets(
    store: Store, runs: Iterable[RunKey], targets: Patterns
) -> tuple[list[GroupFiles], set[str] | None]:
    seen: list[GroupFiles] = []
    for key in runs:
        seen += (groups := open_run(store, *key))
        with contextlib.suppress(SpecError):
            return select_targets(groups, targets)
    # Either a name is misspelt, which this reports, or the targets belong to different runs.
    select_targets(seen, targets)
    raise SpecError(f"no one run in {store.url} has all these targets. Name fewer, or all runs.")


def _ambiguous(run: str, runs: Sequence[RunKey]) -> SpecError:
    listed = ", ".join(f"{id} of {fleet}" for fleet, id in runs[::-1][:MAX_LISTED])
    more = ", ..." if len(runs) > MAX_LISTED else ""
    remedies = ["Give the whole id"] if len({id for _, id in runs}) > 1 else []
    remedies += ["name the fleet with --fleet"] if len({fleet for fleet, _ in runs}) > 1 else []
    remedy = ", or ".join(remedies).capitalize()
    return SpecError(f"run {quoted(run)} is ambiguous: it could be {listed}{more}. {remedy}.")
