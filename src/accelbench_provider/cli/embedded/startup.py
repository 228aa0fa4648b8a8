"""Starts the embedded Airflow, without the work that only a lasting installation needs.

Nothing is kept between runs, so there is no cache to share or to go stale.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import logging
from collections.abc import Iterator

from accelbench_provider.cli.embedded import home

# Objects allocated between two collections of the youngest generation. Python's default is 700.
GC_THRESHOLD = 50_000
# The tag of a route that only older versions of the execution API have.
_OLD_ROUTE = "_CADWYN_DELETED_ROUTE"


def start_airflow(request: home.RunRequest) -> None:
    """Import Airflow and make its database. Afterwards this process may fork."""
    with _gc_paused():
        from airflow import settings
        from airflow.utils import db

        db.initdb()
        settings.dispose_orm()
        _build_execution_api()
        _preload_modules(request)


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
