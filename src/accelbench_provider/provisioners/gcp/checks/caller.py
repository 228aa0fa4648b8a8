"""The identity that `doctor` checks, and its requests to Google's REST APIs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import requests

from accelbench_provider.auth.google import CALL_TIMEOUT, GoogleAccess
from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.provisioners.check_results import TRY_AGAIN, CheckFailed, CheckUnavailable
from accelbench_provider.provisioners.gcp.checks.needs import grants
from accelbench_provider.provisioners.gcp.errors import translate_errors

Json = dict[str, Any]

LOG_IN = (
    "On the command line: gcloud auth application-default login\n"
    "In Airflow, fix the connection. An impersonated account must grant the caller "
    "roles/iam.serviceAccountTokenCreator."
)


@dataclass(frozen=True)
class GoogleCaller:
    """Working credentials, with the address of their owner if Google tells it."""

    access: GoogleAccess
    email: str | None

    @classmethod
    def of(cls, access: GoogleAccess) -> GoogleCaller:
        """Get a token, and find out whose it is. Raises `CheckFailed` if there is no token."""
        try:
            with translate_errors("get a token"):
                access.token()
        except ProvisionError as error:
            raise (CheckFailed if error.cause == "fatal" else CheckUnavailable)(
                str(error), LOG_IN
            ) from None
        # A metadata server's credentials learn their address from that first token.
        email = getattr(access.credentials, "service_account_email", None) or ""
        return cls(access, email if "@" in email else _owner_of_token(access))

    @property
    def member(self) -> str:
        """The caller's name in an IAM policy, or a placeholder if it is not known."""
        if self.email is None:
            return "MEMBER"
        is_service_account = self.email.endswith(".gserviceaccount.com")
        return f"{'serviceAccount' if is_service_account else 'user'}:{self.email}"

    def request(
        self,
        service: str,
        path: str,
        project: str,
        permission: str = "",
        *,
        query: Json | None = None,
        body: Json | None = None,
    ) -> Json | None:
        """GET a path, or POST `body` to it, and return the reply. Returns None for a 404.

        A denial raises `CheckUnavailable`, because a run may work without the `permission` that
        this request needs.
        """
        url = f"{self.access.endpoint(service)}/{path}"
        with translate_errors(f"ask {service}"), self.access.session() as session:
            method = "GET" if body is None else "POST"
            reply = session.request(method, url, params=query, json=body, timeout=CALL_TIMEOUT)
        if reply.ok:
            return dict(reply.json())
        if reply.status_code == 404:
            return None
        message = f"{service} answered {reply.status_code}: {_error_message(reply)}"
        if "SERVICE_DISABLED" in reply.text:
            api = "cloudresourcemanager" if service == "resourcemanager" else service
            remedy = f"gcloud services enable {api}.googleapis.com --project={project}"
        elif "LOCATION_POLICY_VIOLATED" in reply.text or "access is unauthorized" in message:
            raise CheckFailed(
                message, "Choose another zone, or ask Google to open it to the project."
            )
        elif "quota project" in message:
            remedy = f"gcloud auth application-default set-quota-project {project}"
        elif reply.status_code == 403:
            remedy = grants(project, self.member, [permission]) or f"Check the name {project}."
        else:
            remedy = TRY_AGAIN
        raise CheckUnavailable(message, remedy)


def _owner_of_token(access: GoogleAccess) -> str | None:
    try:
        with access.session() as session:
            reply = session.post(f"{access.endpoint('oauth2')}/tokeninfo", timeout=CALL_TIMEOUT)
        return str(reply.json()["email"])
    except (KeyError, OSError, ValueError):
        return None


def _error_message(reply: requests.Response) -> str:
    try:
        return str(reply.json()["error"]["message"])
    except (KeyError, TypeError, ValueError):
        return reply.text[:300].strip()
