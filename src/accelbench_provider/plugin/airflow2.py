"""Serves the page on Airflow 2's web server."""

# Types are checked against Airflow 3, which has none of these modules.
# mypy: disable-error-code="import-not-found, misc, untyped-decorator"

from __future__ import annotations

from pathlib import Path
from typing import Any

from airflow.auth.managers.models.resource_details import AccessView, DagDetails
from airflow.security.permissions import RESOURCE_DAG_RUN
from airflow.www.auth import has_access_view
from airflow.www.extensions.init_auth_manager import get_auth_manager
from airflow.www.views import AirflowBaseView
from flask import Response, request
from flask_appbuilder import expose

from accelbench_provider.plugin.navigation import PREFIX, TITLE


class AccelbenchView(AirflowBaseView):
    route_base = PREFIX
    default_view = "home"
    template_folder = str(Path(__file__).parent / "templates")

    @expose("/")
    @has_access_view(AccessView.WEBSITE)
    def home(self) -> Any:
        page = f"{request.script_root}{PREFIX}/overview"
        return self.render_template("accelbench_in_airflow2.html", title=TITLE, page=page)

    @expose("/<path:path>")
    @has_access_view(AccessView.WEBSITE)
    def serve(self, path: str) -> Response:
        from accelbench_provider.plugin.fleets import site
        from accelbench_provider.plugin.pages import PageRequest

        def may_read(dag_id: str) -> bool:
            details = DagDetails(id=dag_id)
            return bool(get_auth_manager().is_authorized_dag(method="GET", details=details))

        root = request.script_root
        response = site().serve(path, PageRequest(may_read, root, f"{root}{PREFIX}/", airflow=2))
        return Response(response.body, response.status, response.headers)


def navigation_entry() -> dict[str, Any]:
    # Airflow shows an entry to roles with menu access on its name, and grants a new name only to
    # Admin. So this entry reuses a name that Viewer, User and Op already have.
    return {"name": RESOURCE_DAG_RUN, "label": TITLE, "view": AccelbenchView()}
