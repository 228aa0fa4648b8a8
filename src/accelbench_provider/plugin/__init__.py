"""The Benchmarks page inside Airflow: live machines, and each fleet's reports.

Every Airflow process imports this module, so it must stay cheap. Only a web server reads the
plugin's properties, which import the rest.
"""

from __future__ import annotations

import functools
from typing import Any

from airflow import __version__ as airflow_version
from airflow.plugins_manager import AirflowPlugin

_AIRFLOW_2 = airflow_version.startswith("2.")


class AccelbenchPlugin(AirflowPlugin):
    name = "accelbench"

    @functools.cached_property
    def fastapi_apps(self) -> list[Any]:  # type: ignore[override]
        from accelbench_provider.plugin.airflow3 import app_entry

        return [app_entry()]

    @functools.cached_property
    def external_views(self) -> list[Any]:  # type: ignore[override]
        from accelbench_provider.plugin.airflow3 import navigation_entry

        return [navigation_entry()]

    @functools.cached_property
    def appbuilder_views(self) -> list[Any]:  # type: ignore[override]
        if not _AIRFLOW_2:
            return []
        from accelbench_provider.plugin.airflow2 import navigation_entry

        return [navigation_entry()]
