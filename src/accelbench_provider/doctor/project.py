"""A project's APIs, and what the caller may do in it."""

from __future__ import annotations

from collections.abc import Collection

from accelbench_provider.doctor.caller import Caller, Json
from accelbench_provider.doctor.findings import Failed
from accelbench_provider.doctor.needs import grants, needed

_ACT_AS = "iam.serviceAccounts.actAs"


def check_apis(caller: Caller, project: str, uses: Collection[str]) -> str:
    apis = needed("api", uses)
    answer = caller.ask(
        "serviceusage",
        f"v1/projects/{project}/services:batchGet",
        project=project,
        permission="serviceusage.services.get",
        query={"names": [f"projects/{project}/services/{api}" for api in apis]},
    )
    services = _of_project(answer, project).get("services", ())
    enabled = {s["name"].rpartition("/")[2] for s in services if s.get("state") == "ENABLED"}
    if off := [api for api in apis if api not in enabled]:
        remedy = f"gcloud services enable {' '.join(off)} --project={project}"
        raise Failed(f"not enabled: {', '.join(off)}", remedy)
    return f"enabled: {', '.join(api.partition('.')[0] for api in apis)}"


def check_permissions(caller: Caller, project: str, uses: Collection[str]) -> str:
    permissions = needed("airflow", uses)
    answer = caller.ask(
        "resourcemanager",
        f"v1/projects/{project}:testIamPermissions",
        project=project,
        body={"permissions": permissions},
    )
    held = _of_project(answer, project).get("permissions", ())
    if lacking := [permission for permission in permissions if permission not in held]:
        raise Failed(f"lacks {', '.join(lacking)}", grants(project, caller.member, lacking))
    return f"has all {len(permissions)} that these targets need"


def check_account(caller: Caller, project: str, account: str | None) -> str:
    """Whoever starts a machine must be allowed to act as the machine's service account."""
    if account is None:
        answer = caller.ask(
            "compute",
            f"compute/v1/projects/{project}",
            project=project,
            permission="compute.projects.get",
            query={"fields": "defaultServiceAccount"},
        )
        account = _of_project(answer, project)["defaultServiceAccount"]
    # The account may belong to another project, which `-` leaves to IAM to find.
    answer = caller.ask(
        "iam",
        f"v1/projects/-/serviceAccounts/{account}:testIamPermissions",
        project=project,
        body={"permissions": [_ACT_AS]},
    )
    if answer is None:
        remedy = f"Name one of: gcloud iam service-accounts list --project={project}"
        raise Failed(f"there is no service account {account}", remedy)
    if _ACT_AS not in answer.get("permissions", ()):
        raise Failed(
            f"may not start machines as {account}",
            f"gcloud iam service-accounts add-iam-policy-binding {account} "
            f"--member={caller.member} --role=roles/iam.serviceAccountUser",
        )
    return f"may start machines as {account}"


def _of_project(answer: Json | None, project: str) -> Json:
    if answer is None:
        raise Failed(
            f"there is no project {project}", "Set `project` to one of: gcloud projects list"
        )
    return answer
