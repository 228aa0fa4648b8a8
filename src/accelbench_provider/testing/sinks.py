"""Giving an emulated cloud the BigQuery datasets that a fleet's sinks name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from accelbench_provider.provisioners.google.access import EMULATOR_KEY, Access
from accelbench_provider.spec.settings import DEFAULT_CONNECTION, Settings
from accelbench_provider.spec.sinks import BigQuery, Sink
from accelbench_provider.testing.emulator import Cloud


def stage_sinks(
    cloud: Cloud, sinks: Iterable[Sink], settings: Settings
) -> dict[str, dict[str, Any]]:
    """Gives the connections that lead those sinks there, by their ids."""
    extra, connections = cloud.connection_extra(), {}
    for sink in sinks:
        if isinstance(sink, BigQuery):
            client = Access.to_emulator(extra[EMULATOR_KEY]).bigquery_client(sink.project)
            client.create_dataset(sink.dataset.rpartition(".")[2], exists_ok=True)
            id = sink.connection or settings.connection or DEFAULT_CONNECTION
            connections[id] = {"conn_type": "google_cloud_platform", "extra": extra}
    return connections
