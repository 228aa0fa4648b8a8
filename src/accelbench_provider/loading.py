"""`load_results`, which gives records to a task, a script or a notebook."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from accelbench_provider.errors import FormatError, SpecError
from accelbench_provider.protocol.layout import COMPACTED, RUNS, GroupFiles
from accelbench_provider.protocol.names import quoted
from accelbench_provider.results import selection
from accelbench_provider.results.repository import deleted_imports
from accelbench_provider.results.storage.damage import Loss
from accelbench_provider.spec.settings import Settings
from accelbench_provider.stores import Store, absolute_location

if TYPE_CHECKING:
    import pyarrow

_GROUP_URL = re.compile(rf"(.*)/{RUNS}/([^/]+)/([^/]+)/([^/]+)/{re.escape(COMPACTED)}")


def load_results(
    url: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    fleet: str | Sequence[str] | None = None,
    run: str | None = None,
    targets: str | Sequence[str] | None = None,
    benchmarks: str | Sequence[str] | None = None,
    metrics: str | Sequence[str] | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    allow_incomplete: bool = False,
    connection: str | None = None,
    impersonation_chain: str | Sequence[str] | None = None,
    aws_connection: str | None = None,
) -> pyarrow.Table:
    """Return records as an Arrow table, with a row for each record and a column for each field.

    The columns and their types are the same whichever release stored the records. For pandas, call
    `.to_pandas(maps_as_pydicts="strict")`. Failed, disturbed, emulated and smoke records are
    included, and marked in their columns.

    In an Airflow task, a bucket is reached with the connection of its DAG, or else that of
    `[accelbench]`. Elsewhere it is reached with this machine's default credentials, and no
    Airflow home is needed. A connection that is exported as `AIRFLOW_CONN_*` is used there too.

    - `url`: a results location, a group's `output`, or a list of such outputs.
    - `fleet`, `targets`: only these, by name or glob.
    - `run`: a run's id, the start of one, or `latest`. By default, all that are not excluded.
    - `benchmarks`: only these benchmarks or models, by name or glob.
    - `metrics`: only these, by name or glob. Failures are kept, whatever their metric.
    - `since`, `until`: only records from this date or time on, and from before that one. Without a
      zone they are in UTC.
    - `allow_incomplete`: if records are lost, warn and return the others, instead of raising.
    - `connection`, `impersonation_chain`, `aws_connection`: these settings, in place of the DAG's.

    Raises `SpecError` if there are no runs at `url`, or a name matches nothing. Raises `StoreError`
    if the location cannot be read, or records are damaged or missing.
    """
    from accelbench_provider.operators.locations import open_for_reading
    from accelbench_provider.results.querying import filter_records, record_time, records_table

    start, end = record_time(since, "since"), record_time(until, "until")
    if start and end and start >= end:
        raise SpecError(f"since ({start}) is not before until ({end}). Swap them, or drop one.")
    given = Settings(
        connection=connection,
        impersonation_chain=impersonation_chain,
        aws_connection=aws_connection,
    )
    opener = functools.cache(lambda location: open_for_reading(location, given))
    urls = _urls(url)
    problems: list[str] = []
    if not isinstance(run, str | None):
        raise SpecError(f"run must be text, not {quoted(run)}. Give a run's id, or `latest`.")
    run = selection.ALL if run is None else run
    if len(urls) == 1 and not _GROUP_URL.fullmatch(urls[0]):
        store = opener(urls[0])
        groups, chosen = selection.select_groups(store, run, fleet, targets, warn=problems.append)
        problems += deleted_imports(store) if run == selection.ALL and fleet is None else ()
    else:
        groups = [_group_at(each, opener) for each in urls]
        groups, chosen = selection.select_targets(_among(groups, run, fleet), targets)
    table = records_table(groups, chosen, problems.append)
    if (lost := [text for text in problems if isinstance(text, Loss)]) and not allow_incomplete:
        more = f" There are {len(lost) - 1:,} more such losses." if len(lost) > 1 else ""
        raise FormatError(f"{lost[0]}{more} Pass allow_incomplete=True to load the other records.")
    for problem in problems:
        warnings.warn(str(problem), stacklevel=2)
    return filter_records(table, benchmarks, metrics, start, end)


def _urls(given: object) -> list[str]:
    """Return each URL once, in its canonical spelling."""
    urls = []
    for url in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if not isinstance(url, str | os.PathLike):
            raise SpecError(
                f"{quoted(url)} is not a URL. Give a results location, or pass `group.output` to a "
                "task and call load_results there."
            )
        text = str(os.fspath(url))
        # Only the location is resolved, since a run's folder may be a link to another disk.
        group = _GROUP_URL.fullmatch(text)
        location = group[1] if group else text
        urls.append(absolute_location(location, Path.cwd()) + text[len(location) :])
    if not urls:
        raise SpecError("the list of URLs is empty. Give a results location, or a group's output.")
    return list(dict.fromkeys(urls))


def _group_at(url: str, opener: Callable[[str], Store]) -> GroupFiles:
    if not (match := _GROUP_URL.fullmatch(url)):
        raise SpecError(
            f"{url} is not a group's output, which ends in {RUNS}/FLEET/RUN/TARGET/{COMPACTED}. "
            "Load each results location by itself."
        )
    files = GroupFiles(opener(match[1]), match[2], match[3], match[4])
    if not files.paths("") and not files.outcomes():
        raise SpecError(
            f"there is nothing at {files.url()}. Check the URL, and that `plan` passed."
        )
    return files


def _among(groups: list[GroupFiles], run: str, fleet: selection.Patterns) -> list[GroupFiles]:
    """Apply the filters on runs and fleets to groups that were given by their URLs."""
    fleets = selection.select_names(fleet, (files.fleet for files in groups), "fleet")
    runs = {(files.fleet, files.run) for files in groups if files.fleet in fleets}
    chosen = selection.choose_runs(runs, run, "the list of URLs")
    return [files for files in groups if (files.fleet, files.run) in chosen]
