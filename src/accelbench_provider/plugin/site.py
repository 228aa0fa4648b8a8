"""Routes the page's requests and checks who may see what, the same way on Airflow 2 and 3."""

from __future__ import annotations

import functools
import logging
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, TypeVar

from accelbench_provider.errors import AccelbenchError, SpecError, StoreError
from accelbench_provider.plugin import pages
from accelbench_provider.plugin.confinement import MAX_BYTES, confined, too_large
from accelbench_provider.plugin.pages import FleetView, PageRequest, PageResponse
from accelbench_provider.plugin.scanner import BackgroundTask, FleetScan, Scanner, stored_reports
from accelbench_provider.protocol.layout import ReportFiles
from accelbench_provider.protocol.pruned import pruned_notice
from accelbench_provider.results.repository import list_fleets
from accelbench_provider.results.run_status import run_ids
from accelbench_provider.spec.settings import Settings
from accelbench_provider.stores import Store

T = TypeVar("T")
# Takes a fleet, its installations' ids and runs' ids. Returns the path of each run's DAG run.
DagRuns = Callable[[str, Collection[str], Collection[str]], dict[str, str]]

# Seconds that the overview waits for the stores. A download may take several times as long.
TIMEOUT = 10.0
_DOWNLOAD_FACTOR = 6

_NAME = r"(?!\.+(?:/|$))[\w.-]{1,250}"
_VIEWER = re.compile(rf"reports/({_NAME})(?:/({_NAME}))?/?")
_FILE = re.compile(
    rf"files/({_NAME})/(index\.html|summary\.md|runs/{_NAME}\.html|data/[0-9a-f]{{1,128}}\.js)"
)
# No DAG has this id, so only a grant on all DAGs covers it.
_ANY_DAG = "accelbench any DAG"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Location:
    """A results location, and the connections that reach it."""

    settings: Settings

    @classmethod
    def of(cls, settings: Settings) -> _Location:
        settings.require("results")
        keys = ("results", "connection", "aws_connection", "impersonation_chain")
        return cls(Settings.parse({key: getattr(settings, key) for key in keys}))

    @property
    def url(self) -> str:
        return self.settings.require("results")


class PluginRoutes:
    def __init__(
        self,
        dags: Callable[[], Mapping[str, Sequence[Mapping[str, Any]]]],
        configured: Callable[[], Settings],
        open_store: Callable[[Settings], Store],
        clock: Callable[[], float] = time.time,
        timeout: float = TIMEOUT,
        dag_runs: DagRuns | None = None,
    ) -> None:
        """`dags` returns the settings of each fleet's task groups, by DAG id."""
        self._dags, self._configured, self._open_store = dags, configured, open_store
        self._clock, self._timeout, self._dag_runs = clock, timeout, dag_runs
        self._scanners: dict[tuple[_Location, str], Scanner] = {}
        self._listings: dict[_Location, BackgroundTask[list[str]]] = {}

    def serve(self, path: str, request: PageRequest) -> PageResponse:
        """Return the response for a path. Airflow must already have authenticated the user."""
        if path == "overview":
            return self._overview(request)
        if not (match := _VIEWER.fullmatch(path) or _FILE.fullmatch(path)):
            return pages.error(request, 404, "There is no such page.")
        fleet, dags = match[1], self._dags()
        if not (fleet in dags or request.may_read(_ANY_DAG)) or not request.may_read(fleet):
            return pages.error(request, 403, "You have no access to a DAG of that name.")
        try:
            locations = self._locations(dags.get(fleet, [{}]))
            if match.re is _FILE:
                return self._file(request, locations, fleet, match[2])
            return self._viewer(request, locations, fleet, match[2], fleet in dags)
        except AccelbenchError as error:
            return pages.error(request, 503, f"The reports of {fleet} cannot be read: {error}")

    def _overview(self, request: PageRequest) -> PageResponse:
        deadline, dags = time.monotonic() + self._timeout, self._dags()
        views, scans, problems = dict[str, FleetView](), [], []

        def scan(name: str, location: _Location) -> None:
            view = views.setdefault(name, FleetView(name=name, is_dag=name in dags))
            view.locations.append(location.url)
            scans.append((view, location, self._scanner(location, name).scan()))

        for name in filter(request.may_read, dags):
            try:
                for location in self._locations(dags[name]):
                    scan(name, location)
            except SpecError as error:
                views[name] = FleetView(name=name, problems=[str(error)], is_unread=True)
        # A deleted DAG, or the command line, may have left a machine behind.
        try:
            if request.may_read(_ANY_DAG) and self._configured().results:
                (location,) = self._locations([{}])
                for name in _result(self._listing(location).start(), location, deadline):
                    if name not in dags and re.fullmatch(_NAME, name) and request.may_read(name):
                        scan(name, location)
        except AccelbenchError as error:
            problems.append(str(error))
        for view, location, future in scans:
            try:
                view.add(found := _result(future, location, deadline))
            except AccelbenchError as error:
                view.add(FleetScan(problems=[str(error)]))
                view.is_unread = True
                continue
            view.stored_at |= {(m.run, m.target): location.url for m in found.machines}
            try:
                view.add_outcomes(
                    _result(found.judging, location, deadline) if found.judging else {}
                )
            except AccelbenchError as error:
                view.why_no_outcomes = str(error)
        for view in views.values():
            if view.is_dag and self._dag_runs and view.linked_runs:
                owners = {settings.installation_id for settings in self._settings(dags[view.name])}
                view.dag_runs = self._dag_runs(view.name, owners, view.linked_runs)
        shown = [v for _, v in sorted(views.items()) if v.is_dag or v.has_anything]
        return pages.overview(request, shown, problems, self._clock())

    def _viewer(
        self, request: PageRequest, at: list[_Location], fleet: str, run: str | None, is_dag: bool
    ) -> PageResponse:
        view = FleetView(name=fleet, is_dag=is_dag)
        for location in at:
            view.add(
                self._read(location, lambda store: stored_reports(store, fleet), self._timeout)
            )
        if not (run in view.reported if run else view.has_report):
            return pages.error(request, 404, self._why_no_report(at, fleet, run))
        return pages.viewer(request, view, run)

    def _why_no_report(self, at: list[_Location], fleet: str, run: str | None) -> str:
        """Explain a missing report. A task links to its run's before that is written."""

        def explain(store: Store) -> str | None:
            if not run or run not in run_ids(store, fleet):
                return None
            return pruned_notice(store, fleet, run, "reports") or (
                f"Run {run} has no report yet. The task report.write makes it once every target "
                "has ended. Reload this page then."
            )

        reasons = (self._read(location, explain, self._timeout) for location in at)
        return next(filter(None, reasons), f"{fleet} has no such report.")

    def _file(
        self, request: PageRequest, at: list[_Location], fleet: str, name: str
    ) -> PageResponse:
        def read(store: Store) -> bytes | None:
            data = store.read(path := f"{ReportFiles(store, fleet).folder}/{name}")
            if data is not None and len(data) > MAX_BYTES:
                raise too_large(f"{store.url}/{path}")
            return data

        for location in at:
            if (data := self._read(location, read, _DOWNLOAD_FACTOR * self._timeout)) is not None:
                return pages.stored(name, data)
        return pages.error(request, 404, f"{fleet} has no such report.")

    def _settings(self, groups: Sequence[Mapping[str, Any]]) -> list[Settings]:
        configured = self._configured()
        return [Settings.parse(dict(given)).over(configured) for given in groups]

    def _locations(self, groups: Sequence[Mapping[str, Any]]) -> list[_Location]:
        found = map(_Location.of, self._settings(groups))
        return list({location.url: location for location in found}.values())

    def _store(self, location: _Location) -> Store:
        return confined(self._open_store(location.settings))

    def _read(self, location: _Location, work: Callable[[Store], T], timeout: float) -> T:
        future = BackgroundTask(lambda: work(self._store(location))).start()
        return _result(future, location, time.monotonic() + timeout)

    def _scanner(self, location: _Location, fleet: str) -> Scanner:
        new = Scanner(functools.partial(self._store, location), fleet, self._clock)
        return self._scanners.setdefault((location, fleet), new)

    def _listing(self, location: _Location) -> BackgroundTask[list[str]]:
        new = BackgroundTask(lambda: list_fleets(self._store(location)))
        return self._listings.setdefault(location, new)


def _result(future: Future[T], location: _Location, deadline: float) -> T:
    if not wait([future], max(deadline - time.monotonic(), 0)).done:
        raise StoreError(f"{location.url} has not answered in time.")
    try:
        return future.result()
    except AccelbenchError:
        raise
    except Exception as error:
        # Its text may quote a connection, which the user may not be allowed to read.
        log.exception("Cannot read %s", location.url)
        cause = f"{type(error).__name__}. The web server's log has the rest"
        raise StoreError(f"cannot read {location.url}: {cause}.") from None
