"""Checks of a project's APIs, and of the caller's permissions in it."""

from __future__ import annotations

from collections.abc import Collection

from accelbench_provider.provisioners.check_results import CheckFailed
from accelbench_provider.provisioners.gcp.checks.caller import GoogleCaller, Json
from accelbench_provider.provisioners.gcp.checks.needs import grants, needed

_ACT_AS = "iam.serviceAccounts.actAs"


def check_apis(caller: GoogleCaller, project: str, uses: Collection[str]) -> str:
    apis = needed("api", uses)
    path = f"v1/projects/{project}/services:batchGet"
    query = {"names": [f"projects/{project}/services/{api}" for api in apis]}
    reply = caller.request("serviceusage", path, project, "serviceusage.services.get", query=query)
    services = _require_project(reply, project).get("services", ())
    enabled = {s["name"].rpartition("/")[2] for s in services if s.get("state") == "ENABLED"}
    if disabled := [api for api in apis if api not in enabled]:
        remedy = f"gcloud services enable {' '.join(disabled)} --project={project}"
        raise CheckFailed(f"not enabled: {', '.join(disabled)}", remedy)
    return f"enabled: {', '.join(api.partition('.')[0] for api in apis)}"


def check_permissions(caller: GoogleCaller, project: str, uses: Collection[str]) -> str:
    permissions = needed("airflow", uses)
    path = f"v1/projects/{project}:testIamPermissions"
    reply = caller.request("resourcemanager", path, project, body={"permissions": permissions})
    held = _require_project(reply, project).get("permissions", ())
    if lacking := [permission for permission in permissions if permission not in held]:
        raise CheckFailed(f"lacks {', '.join(lacking)}", grants(project, caller.member, lacking))
    return f"has all {len(permissions)} that these targets need"


def check_account(caller: GoogleCaller, project: str, account: str | None) -> str:
    """Check that the caller may act as the machines' service account. None means the default."""
    if account is None:
        path, query = f"compute/v1/projects/{project}", {"fields": "defaultServiceAccount"}
        reply = caller.request("compute", path, project, "compute.projects.get", query=query)
        account = _require_project(reply, project)["defaultServiceAccount"]
    # The account may belong to another project, which `-` leaves to IAM to find.
    path = f"v1/projects/-/serviceAccounts/{account}:testIamPermissions"
    reply = caller.request("iam", path, project, body={"permissions": [_ACT_AS]})
    if reply is None:
        remedy = f"Name one of: gcloud iam service-accounts list --project={project}"
        raise CheckFailed(f"there is no service account {account}", remedy)
    if _ACT_AS not in reply.get("permissions", ()):
        raise CheckFailed(
            f"may not start machines as {account}",
            f"gcloud iam service-accounts add-iam-policy-binding {account} "
            f"--member={caller.member} --role=roles/iam.serviceAccountUser",
        )
    return f"may start machines as {account}"


def _require_project(reply: Json | None, project: str) -> Json:
    if reply is None:
        raise CheckFailed(
            f"there is no project {project}", "Set `project` to one of: gcloud projects list"
        )
    return reply
