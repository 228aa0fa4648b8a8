"""Finds fleets and their results locations in Airflow's serialized DAGs, running no DAG file."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.session import create_session
from sqlalchemy import select

from accelbench_provider.auth.stores import store_opener
from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.operators.base import configured_settings
from accelbench_provider.plugin.dag_runs import dag_run_paths
from accelbench_provider.plugin.site import PluginRoutes
from accelbench_provider.spec.settings import Settings
from accelbench_provider.stores import Store

_DAGS_AT_ONCE = 100


@functools.cache
def site() -> PluginRoutes:
    return PluginRoutes(_StoredDags().settings, configured_settings, _open, dag_runs=dag_run_paths)


def settings_in(stored: Any) -> list[dict[str, Any]]:
    """Return each distinct set of settings that a serialized DAG's `plan` tasks were given."""
    found = []
    for task in stored["dag"]["tasks"]:
        # Other operators may hold anything here.
        with contextlib.suppress(KeyError, TypeError, ValueError):
            given = dict(json.loads(task["__var"]["doc_json"])["accelbench"])
            if given not in found:
                found.append(given)
    return found


class _StoredDags:
    """Caches each DAG version's settings, since an installation may have thousands of DAGs."""

    def __init__(self) -> None:
        self._by_hash: dict[str, list[dict[str, Any]]] = {}

    def settings(self) -> dict[str, list[dict[str, Any]]]:
        model = SerializedDagModel
        # Airflow 3 keeps every version, and Airflow 2 the last.
        age = getattr(model, "created_at", model.last_updated)
        with create_session() as session:
            rows = session.execute(select(model.dag_id, model.dag_hash).order_by(age))
            latest = {row.dag_id: row.dag_hash for row in rows}
            known = self._by_hash
            by_hash = {key: known[key] for key in latest.values() if key in known}
            by_hash.update(_read(session, [key for key in latest.values() if key not in known]))
        self._by_hash = by_hash
        return {dag_id: by_hash[key] for dag_id, key in latest.items() if by_hash.get(key)}


def _read(session: Any, hashes: list[str]) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    for start in range(0, len(hashes), _DAGS_AT_ONCE):
        is_wanted = SerializedDagModel.dag_hash.in_(hashes[start : start + _DAGS_AT_ONCE])
        for row in session.scalars(select(SerializedDagModel).where(is_wanted)):
            yield row.dag_hash, settings_in(row.data)


def _open(settings: Settings) -> Store:
    return store_opener(AirflowCredentials(), settings)(settings.require("results"))
