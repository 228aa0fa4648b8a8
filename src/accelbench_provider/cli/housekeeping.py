"""The `exclude` and `prune` commands."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from typing import Annotated, get_args

import typer
from rich.filesize import decimal

from accelbench_provider.cli import options
from accelbench_provider.cli.console import exit_if_incomplete, say
from accelbench_provider.cli.request import open_location
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.names import quoted
from accelbench_provider.protocol.pruned import Kind
from accelbench_provider.reporting.markdown import counted
from accelbench_provider.reporting.terminal import printable
from accelbench_provider.results.pruning import (
    delete_expired,
    find_expired,
    has_ended,
    unused_indexes,
)
from accelbench_provider.results.selection import ALL, find_run, find_runs, select_names
from accelbench_provider.results.storage.exclusions import (
    Exclusion,
    exclude_run,
    include_run,
    why_excluded,
)
from accelbench_provider.stores import ObjectInfo

MAX_REASON_LENGTH = 500
_DAY = 86400


def exclude(
    location: options.Location,
    run: options.RunArgument,
    fleet: options.Fleets = None,
    reason: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help=f"Why, in up to {MAX_REASON_LENGTH} characters."),
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Put the run back.")] = False,
) -> None:
    """Take a run out of history, regressions, the report and `latest`, or put it back.

    Nothing is deleted. The run's costs and machines still count, `runs` shows it with the reason,
    and its id still finds it. A stored report changes when it is next written, and what has gone to
    a sink stays there.
    """
    reason = " ".join((reason or "").split())
    if undo and reason:
        raise SpecError("--undo takes no --reason. Give one or the other.")
    if not (undo or 0 < len(reason) <= MAX_REASON_LENGTH):
        raise SpecError(f"say why with --reason, in up to {MAX_REASON_LENGTH} characters.")
    store = open_location(location)
    key = name, id = find_run(store, run, fleet)
    if not undo:
        exclude_run(store, *key, Exclusion(reason, time.time()))
        print(printable(f"Run {id} of {name} is excluded: {reason}"))
    elif why_excluded(store, *key) is None:
        raise SpecError(f"run {id} of {name} is not excluded. Nothing was changed.")
    else:
        include_run(store, *key)
        print(printable(f"Run {id} of {name} is back in history."))


def prune(
    location: options.Location,
    older_than: Annotated[
        str, typer.Option(metavar="DAYS", help="Only runs that ended at least this long ago.")
    ] = "90d",
    fleet: options.Fleets = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KINDS", help="Any of `heartbeats`, `logs`, `artifacts`, `bundles`, `reports`."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete. Without this, only list.")] = False,
) -> None:
    """List, or with `--yes` delete, old runs' heartbeats, logs, artifacts, bundles and reports.

    Heartbeats hold the runner's log. Bundles hold a run's own copy of its source and data, without
    which it cannot be rerun. A run's age counts from the end of its last machine. Without
    `--only`, it also deletes index files that were not used in that time, such as an old release's.

    It never deletes records, plans, ledgers, verdicts or a fleet's newest report, nor anything of a
    run that is live or may still have a machine. Afterwards, commands say that a file was pruned.

    On S3 it needs `s3:DeleteObject`. A bucket that keeps versions, or has soft delete, goes on
    charging for what was deleted until its own rules expire that.
    """
    if not (days := re.fullmatch(r"([0-9]{1,5}) ?(d|days?)?", older_than.strip().lower())):
        raise SpecError(f"--older-than {quoted(older_than)} is not a number of days, such as 90d.")
    chosen = select_names(only, get_args(Kind), "kind")
    kinds: list[Kind] = [kind for kind in get_args(Kind) if kind in chosen]
    store, now = open_location(location), time.time()
    before, damage = now - int(days[1]) * _DAY, list[str]()
    total: list[ObjectInfo] = []
    verb = "deleted" if yes else "would delete"
    for name in sorted({name for name, _ in find_runs(store, ALL, fleet, with_unplanned=True)}):
        for expired in find_expired(store, name, kinds, before, now, damage.append):
            if yes:
                # A rerun may have begun while earlier runs were being deleted.
                if not has_ended(store, name, expired.run, before, time.time()):
                    continue
                delete_expired(store, expired, now)
            parts = (f"{kind} ({_amount(infos)})" for kind, infos in expired.objects.items())
            print(printable(f"{verb} from run {expired.run} of {name}: {', '.join(parts)}"))
            total += (info for infos in expired.objects.values() for info in infos)
        if only is None and (indexes := unused_indexes(store, name, before)):
            for info in indexes if yes else ():
                store.delete(info.name)
            print(printable(f"{verb} from {name}: unused indexes ({_amount(indexes)})"))
            total += indexes
    if not total:
        print(f"Nothing to prune in runs older than {counted(int(days[1]), 'day')}.")
    elif yes:
        print(f"Deleted {_amount(total)}.")
    else:
        print(f"Would delete {_amount(total)}. Add --yes to do so.")
    for text in damage:
        say(text)
    exit_if_incomplete(bool(damage))


def _amount(objects: Iterable[ObjectInfo]) -> str:
    sizes = [info.size for info in objects]
    return f"{counted(len(sizes), 'file')}, {decimal(sum(sizes))}"
