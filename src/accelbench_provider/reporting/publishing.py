"""Builds a report's files, stores them with the results, and copies them to a public location."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import quote

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.layout import GroupFiles, ReportFiles
from accelbench_provider.reporting.downloads import csv_files
from accelbench_provider.reporting.html.page import build_page
from accelbench_provider.reporting.overview.loader import Overview, load_overview
from accelbench_provider.reporting.overview.runs import EndedRun
from accelbench_provider.reporting.summary import as_markdown
from accelbench_provider.results.repository import list_runs, open_run
from accelbench_provider.results.storage.exclusions import excluded_runs
from accelbench_provider.results.storage.unplanned import Unplanned, note_unplanned
from accelbench_provider.spec.reports import ReportOptions
from accelbench_provider.stores import Store

INDEX = "index.html"
SUMMARY = "summary.md"


@dataclass(frozen=True)
class ReportSite:
    files: Mapping[str, bytes]
    # A version of the index page that refers to no other file.
    standalone: bytes


def build_site(overview: Overview) -> ReportSite:
    downloads = csv_files(overview) | {SUMMARY: as_markdown(overview).encode(errors="replace")}
    index, data_files, standalone = build_page(overview, downloads)
    return ReportSite({**downloads, **data_files, INDEX: index}, standalone)


def write_site(files: Mapping[str, bytes], store: Store, folder: str = "") -> None:
    """Write a report's files. The index goes last, so that it never refers to a missing file."""
    prefix = f"{folder}/" if folder else ""
    with ThreadPoolExecutor(8) as pool:
        rest = (name for name in files if name != INDEX)
        list(pool.map(lambda name: store.replace(prefix + name, files[name]), rest))
    store.replace(prefix + INDEX, files[INDEX])


def store_report(store: Store, run: EndedRun, options: ReportOptions, now: float) -> Overview:
    """Store a run's own page, and the fleet's report if no newer run has a page.

    An excluded run gets only its own page, and does not count as newer.
    """
    for target in set(run.targets) - {files.target for files in open_run(store, run.fleet, run.id)}:
        why = Unplanned(False, f"the task {target}.plan did not run, or was killed")
        note_unplanned(GroupFiles(store, run.fleet, run.id, target), why, is_a_guess=True)
    runs = list_runs(store, [run.fleet], until=run.id, with_unplanned=True)
    overview = load_overview(store, runs, options, now, run)
    site, reports = build_site(overview), ReportFiles(store, run.fleet)
    store.replace(reports.of_run(run.id), site.standalone)
    if run.id == max({run.id, *reports.runs()} - excluded_runs(store, run.fleet), default=None):
        write_site(site.files, store, reports.folder)
    return overview


def publish(reports: ReportFiles, destination: Store) -> None:
    """Copy the newest report to `destination`. Runs' own pages and records are not copied."""
    store, folder = reports.store, reports.folder
    names = (*store.names(folder), *store.names(f"{folder}/data"))
    found = {name.removeprefix(f"{folder}/"): store.read(name) for name in names}
    if found.get(INDEX) is None:
        raise SpecError(f"{store.url}/{reports.index} was not written, so it cannot be published.")
    write_site({name: data for name, data in found.items() if data is not None}, destination)


def address_of(store: Store, name: str) -> str:
    """Return the URL at which a signed-in user opens a stored file in a browser."""
    scheme, _, path = f"{store.url}/{name}".partition("://")
    if scheme == "gs":
        return f"https://storage.cloud.google.com/{quote(path)}"
    if scheme == "s3":
        bucket, _, key = path.partition("/")
        return f"https://console.aws.amazon.com/s3/object/{bucket}?prefix={quote(key)}"
    return f"{store.url}/{name}"
