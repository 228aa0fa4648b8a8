"""Every address of the page, and who may see what there. It is the same on Airflow 2 and 3."""

from __future__ import annotations

import functools
import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, TypeVar

from accelbench_provider.errors import AccelbenchError, SpecError, StoreError
from accelbench_provider.plugin import pages
from accelbench_provider.plugin.confinement import MAX_BYTES, confined, too_large
from accelbench_provider.plugin.pages import FleetView, PageResponse, Visitor
from accelbench_provider.plugin.scanner import BackgroundTask, Scanner, Snapshot
from accelbench_provider.protocol.layout import RUNS, ReportFiles
from accelbench_provider.spec.settings import Settings
from accelbench_provider.stores import Store

__all__ = ["PluginRoutes", "Visitor"]

T = TypeVar("T")

# Seconds that the overview waits for the stores. A download may take several times as long.
PATIENCE = 10.0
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
        patience: float = PATIENCE,
    ) -> None:
        """`dags` gives the settings of each fleet's groups, by the id of its DAG."""
        self._dags, self._configured, self._open_store = dags, configured, open_store
        self._clock, self._patience = clock, patience
        self._lookouts: dict[tuple[_Location, str], Scanner] = {}
        self._listings: dict[_Location, BackgroundTask[list[str]]] = {}

    def answer(self, path: str, visitor: Visitor) -> PageResponse:
        """For someone whom Airflow has let in."""
        if path == "overview":
            return self._overview(visitor)
        if not (match := _VIEWER.fullmatch(path) or _FILE.fullmatch(path)):
            return pages.refusal(visitor, 404, "There is no such page.")
        fleet, dags = match[1], self._dags()
        if not (fleet in dags or visitor.may_read(_ANY_DAG)) or not visitor.may_read(fleet):
            return pages.refusal(visitor, 403, "You have no access to a DAG of that name.")
        try:
            locations = self._locations(dags.get(fleet, [{}]))
            if match.re is _FILE:
                return self._file(visitor, locations, fleet, match[2])
            return self._viewer(visitor, locations, fleet, match[2], fleet in dags)
        except AccelbenchError as error:
            return pages.refusal(visitor, 503, f"The reports of {fleet} cannot be read: {error}")

    def _overview(self, visitor: Visitor) -> PageResponse:
        deadline, dags = time.monotonic() + self._patience, self._dags()
        views, looks, problems = dict[str, FleetView](), [], []

        def look(name: str, location: _Location) -> None:
            view = views.setdefault(name, FleetView(name=name, is_dag=name in dags))
            view.locations.append(location.url)
            looks.append((view, location, self._lookout(location, name).look()))

        for name in filter(visitor.may_read, dags):
            try:
                for location in self._locations(dags[name]):
                    look(name, location)
            except SpecError as error:
                views[name] = FleetView(name=name, problems=[str(error)], is_unread=True)
        # A deleted DAG, or the command line, may have left a machine behind.
        try:
            if visitor.may_read(_ANY_DAG) and self._configured().results:
                (location,) = self._locations([{}])
                for name in _result(self._listing(location).start(), location, deadline):
                    if name not in dags and re.fullmatch(_NAME, name) and visitor.may_read(name):
                        look(name, location)
        except AccelbenchError as error:
            problems.append(str(error))
        for view, location, future in looks:
            try:
                view.add(_result(future, location, deadline))
            except AccelbenchError as error:
                view.add(Snapshot(problems=[str(error)]))
                view.is_unread = True
        shown = [v for _, v in sorted(views.items()) if v.is_dag or v.has_anything]
        return pages.overview(visitor, shown, problems, self._clock())

    def _viewer(
        self, visitor: Visitor, at: list[_Location], fleet: str, run: str | None, is_dag: bool
    ) -> PageResponse:
        def listed(store: Store) -> Snapshot:
            reports = ReportFiles(store, fleet)
            has_report = reports.index in store.names(reports.folder)
            return Snapshot(has_report=has_report, reported=reports.runs())

        view = FleetView(name=fleet, is_dag=is_dag)
        for location in at:
            view.add(self._read(location, listed, self._patience))
        if not (run in view.reported if run else view.has_report):
            return pages.refusal(visitor, 404, f"{fleet} has no such report.")
        return pages.viewer(visitor, view, run)

    def _file(self, visitor: Visitor, at: list[_Location], fleet: str, name: str) -> PageResponse:
        def read(store: Store) -> bytes | None:
            data = store.read(path := f"{ReportFiles(store, fleet).folder}/{name}")
            if data is not None and len(data) > MAX_BYTES:
                raise too_large(f"{store.url}/{path}")
            return data

        for location in at:
            if (data := self._read(location, read, _DOWNLOAD_FACTOR * self._patience)) is not None:
                return pages.stored(name, data)
        return pages.refusal(visitor, 404, f"{fleet} has no such report.")

    def _locations(self, groups: Sequence[Mapping[str, Any]]) -> list[_Location]:
        configured = self._configured()
        found = [_Location.of(Settings.parse(dict(given)).over(configured)) for given in groups]
        return list({location.url: location for location in found}.values())

    def _store(self, location: _Location) -> Store:
        return confined(self._open_store(location.settings))

    def _read(self, location: _Location, work: Callable[[Store], T], patience: float) -> T:
        future = BackgroundTask(lambda: work(self._store(location))).start()
        return _result(future, location, time.monotonic() + patience)

    def _lookout(self, location: _Location, fleet: str) -> Scanner:
        new = Scanner(functools.partial(self._store, location), fleet, self._clock)
        return self._lookouts.setdefault((location, fleet), new)

    def _listing(self, location: _Location) -> BackgroundTask[list[str]]:
        return self._listings.setdefault(
            location, BackgroundTask(lambda: self._store(location).folders(RUNS))
        )


def _result(future: Future[T], location: _Location, deadline: float) -> T:
    if not wait([future], max(deadline - time.monotonic(), 0)).done:
        raise StoreError(f"{location.url} has not answered in time.")
    try:
        return future.result()
    except AccelbenchError:
        raise
    except Exception as error:
        # Its text may quote a connection, which the visitor may not be allowed to read.
        log.exception("Cannot read %s", location.url)
        cause = f"{type(error).__name__}. The web server's log has the rest"
        raise StoreError(f"cannot read {location.url}: {cause}.") from None
