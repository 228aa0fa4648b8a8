"""A report's files, and putting them where people look."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import quote

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.layout import RUNS, GroupFiles, ReportFiles
from accelbench_provider.reporting.downloads import csv_files
from accelbench_provider.reporting.html.page import build_page
from accelbench_provider.reporting.overview.loader import Overview, list_runs, load_overview
from accelbench_provider.reporting.overview.runs import EndedRun
from accelbench_provider.reporting.summary import as_markdown
from accelbench_provider.results.unplanned import Unplanned, note_unplanned
from accelbench_provider.spec.reports import ReportOptions
from accelbench_provider.stores import Store

INDEX = "index.html"
SUMMARY = "summary.md"


@dataclass(frozen=True)
class ReportSite:
    files: Mapping[str, bytes]
    # The first page, for where it is kept without the rest.
    alone: bytes


def build_site(overview: Overview) -> ReportSite:
    downloads = csv_files(overview) | {SUMMARY: as_markdown(overview).encode(errors="replace")}
    page = build_page(overview, downloads)
    return ReportSite({**downloads, **page.beside, INDEX: page.index}, page.alone)


def write_site(files: Mapping[str, bytes], store: Store, folder: str = "") -> None:
    """The page goes last, so that all it refers to is there when it is."""
    prefix = f"{folder}/" * bool(folder)
    with ThreadPoolExecutor(8) as pool:
        rest = (name for name in files if name != INDEX)
        list(pool.map(lambda name: store.replace(prefix + name, files[name]), rest))
    store.replace(prefix + INDEX, files[INDEX])


def store_report(store: Store, run: EndedRun, options: ReportOptions, now: float) -> Overview:
    """An old run that was cleared gets its own page again, and leaves the newest on top."""
    for target in set(run.targets) - set(store.folders(f"{RUNS}/{run.fleet}/{run.id}")):
        why = Unplanned(False, f"the task {target}.plan did not run, or was killed")
        note_unplanned(GroupFiles(store, run.fleet, run.id, target), why, is_a_guess=True)
    overview = load_overview(store, list_runs(store, [run.fleet], until=run.id), options, now, run)
    site, reports = build_site(overview), ReportFiles(store, run.fleet)
    store.replace(reports.of_run(run.id), site.alone)
    if run.id >= max(reports.runs(), default=run.id):
        write_site(site.files, store, reports.folder)
    return overview


def publish(reports: ReportFiles, destination: Store) -> None:
    """Copies the newest report, and neither the runs' own pages nor any record."""
    store, folder = reports.store, reports.folder
    names = (*store.names(folder), *store.names(f"{folder}/data"))
    found = {name.removeprefix(f"{folder}/"): store.read(name) for name in names}
    if found.get(INDEX) is None:
        raise SpecError(f"{store.url}/{reports.index} was not written, so it cannot be published.")
    write_site({name: data for name, data in found.items() if data is not None}, destination)


def address_of(store: Store, name: str) -> str:
    """Where a person who has access opens it."""
    scheme, _, path = f"{store.url}/{name}".partition("://")
    if scheme == "gs":
        return f"https://storage.cloud.google.com/{quote(path)}"
    if scheme == "s3":
        bucket, _, key = path.partition("/")
        return f"https://console.aws.amazon.com/s3/object/{bucket}?prefix={quote(key)}"
    return f"{store.url}/{name}"
