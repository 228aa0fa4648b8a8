"""Reports who the caller is, and its permissions on a project or a service account.

Nothing here is enforced. To have a call refused, use the fault `permission_denied`.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from accelbench_provider.emulator.core.context import EmulatorContext, Json
from accelbench_provider.emulator.core.errors import ApiError, Code, require
from accelbench_provider.emulator.web.routes import Request, Service


@dataclass(slots=True)
class Iam:
    caller: str = "airflow@emulated-project.iam.gserviceaccount.com"
    #: The caller has every permission but these.
    withheld: set[str] = field(default_factory=set)
    #: Every service account exists but these.
    absent_accounts: set[str] = field(default_factory=set)


def service(context: EmulatorContext, state: Iam) -> Service:
    """Serve Resource Manager, IAM and OAuth's token information, whose paths do not overlap."""

    def test_permissions(request: Request, project: str, account: str) -> Json:
        name = f"{project}/serviceAccounts/{account}" if account else project
        api = "iam" if account else "resourcemanager"
        with context.call(api, "test_permissions", name, "The caller lacks permission"):
            if account in state.absent_accounts:
                raise ApiError(Code.NOT_FOUND, "Unknown service account")
            asked = request.json().get("permissions", [])
            require(all(p.count(".") == 2 and "*" not in p for p in asked), "Invalid permission.")
            held = [permission for permission in asked if permission not in state.withheld]
            return {"permissions": held} if held else {}

    resource = "(projects/[^/:]+)(?:/serviceAccounts/([^/:]+))?"
    return Service(
        [
            ("POST", f"/v1/{resource}:testIamPermissions", test_permissions),
            ("POST", "/tokeninfo", lambda request: {"email": state.caller}),
        ],
        context.tokens,
    )
