"""Starts the embedded Airflow, without the work that only a lasting installation needs.

Nothing is kept between runs, so there is no cache to share or to go stale.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import logging
import sqlite3
import sys
from collections.abc import Iterator
from typing import Any

from accelbench_provider.cli.embedded import home

# Objects allocated between two collections of the youngest generation. Python's default is 700.
GC_THRESHOLD = 50_000
# A trigger's first pause, as a share of its poll interval.
FIRST_PAUSE = 1 / 16
# The tag of a route that only older versions of the execution API have.
_OLD_ROUTE = "_CADWYN_DELETED_ROUTE"


def start_airflow(request: home.RunRequest) -> None:
    """Import Airflow and make its database. Afterwards this process may fork."""
    with _gc_paused():
        from airflow import settings
        from airflow.utils import db

        _skip_disk_syncs()
        # Airflow 3's `svcs` would import every web framework that is installed.
        with _hidden("svcs.aiohttp", "svcs.flask"):
            db.initdb()
        settings.dispose_orm()
        _build_execution_api()
        _preload_modules(request)
        _import_arrow_without_pandas()
    # The emulator's polls are short already.
    if not request.emulated:
        from accelbench_provider.triggers.watch import WatchTrigger

        WatchTrigger.first_pause = FIRST_PAUSE


def _import_arrow_without_pandas() -> None:
    """Have pyarrow look for pandas, which it does only once, and not find it.

    It would import pandas on making its first array, and nothing in a run uses that.
    """
    import pyarrow

    with _hidden("pandas"):
        pyarrow.array([])


@contextlib.contextmanager
def _hidden(*modules: str) -> Iterator[None]:
    """Make modules that are not yet imported seem not to be installed."""

    class Finder:
        def find_spec(self, name: str, path: object, target: object = None) -> None:
            if name in modules:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    sys.meta_path.insert(0, finder := Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def _skip_disk_syncs() -> None:
    """Keep SQLite from waiting for the disk at each commit. The database is thrown away."""
    from sqlalchemy import event
    from sqlalchemy.engine import Engine

    def on_connect(connection: Any, record: Any) -> None:
        if isinstance(connection, sqlite3.Connection):
            connection.execute("PRAGMA synchronous=OFF")

    event.listen(Engine, "connect", on_connect)


@contextlib.contextmanager
def _gc_paused() -> Iterator[None]:
    """Keep the collector from scanning what is imported, which lives as long as the process."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(GC_THRESHOLD)
        gc.enable()


def _build_execution_api() -> None:
    """Build the API that Airflow 3's tasks call, in only the version that they ask for.

    Airflow would copy every route and model for each older version, which takes twice as long as
    importing it. This relies on its internals, so if anything fails it is left to do that.
    """
    try:
        from airflow.api_fastapi.execution_api import versions
        from airflow.api_fastapi.execution_api.routes import execution_api_router as router
        from airflow.sdk.api.datamodels._generated import API_VERSION
        from airflow.sdk.execution_time.supervisor import in_process_api_server
    except ImportError:
        return
    bundle, routes = versions.bundle, router.routes
    try:
        head, newest = bundle.head_version, bundle.versions[0]
        if newest.value == API_VERSION and not head.changes:
            # A version's changes lead to the version before it, so the only one needs none.
            versions.bundle = type(bundle)(head, type(newest)(API_VERSION))
            router.routes = [r for r in routes if _OLD_ROUTE not in getattr(r, "tags", ())]
            in_process_api_server().app._cadwyn_initialize()
    except Exception:
        logging.getLogger(__name__).exception("Building every version of the execution API.")
        versions.bundle, router.routes = bundle, routes
        in_process_api_server.cache_clear()


def _preload_modules(request: home.RunRequest) -> None:
    """Import before forking, because imports are most of the work of a short run's worker."""
    modules: list[str] = []
    ours = ["builders", "triggers.watch", "results.judgement"]
    if len(request.targets) > 1 and request.settings.get("results", "").startswith("gs://"):
        ours += ["stores.gcs", *(f"provisioners.gcp.{name}.provisioner" for name in ("tpu", "gke"))]
        modules += [f"kubernetes.client.api.{name}_v1_api" for name in ("batch", "core")]
    for module in [*modules, *(f"accelbench_provider.{name}" for name in ours)]:
        # The task that needs a missing library says so.
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
