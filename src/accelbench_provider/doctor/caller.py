"""Someone who asks Google Cloud questions: credentials that work, and whose they are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import requests

from accelbench_provider.doctor.findings import TRY_AGAIN, Failed, Unchecked
from accelbench_provider.doctor.needs import grants
from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.provisioners.gcp.access import CALL_TIMEOUT, Access
from accelbench_provider.provisioners.gcp.errors import translated

Json = dict[str, Any]

LOG_IN = (
    "On the command line: gcloud auth application-default login\n"
    "In Airflow, mend the connection. An impersonated account must grant the caller "
    "roles/iam.serviceAccountTokenCreator."
)


@dataclass(frozen=True)
class Caller:
    access: Access
    email: str | None

    @classmethod
    def of(cls, access: Access) -> Caller:
        try:
            with translated("get a token"):
                access.token()
        except ProvisionError as error:
            raise (Failed if error.cause == "fatal" else Unchecked)(str(error), LOG_IN) from None
        # A metadata server's credentials learn their address from that first token.
        email = getattr(access.credentials, "service_account_email", None) or ""
        return cls(access, email if "@" in email else _owner_of_token(access))

    @property
    def member(self) -> str:
        """As IAM writes it."""
        if self.email is None:
            return "MEMBER"
        is_robot = self.email.endswith(".gserviceaccount.com")
        return f"{'serviceAccount' if is_robot else 'user'}:{self.email}"

    def ask(
        self,
        service: str,
        path: str,
        *,
        project: str,
        permission: str = "",
        query: Json | None = None,
        body: Json | None = None,
    ) -> Json | None:
        """The answer, or None for a 404. A refusal of the question says nothing about a run."""
        url = f"{self.access.endpoint(service)}/{path}"
        with translated(f"ask {service}"), self.access.session() as session:
            verb = "GET" if body is None else "POST"
            answer = session.request(verb, url, params=query, json=body, timeout=CALL_TIMEOUT)
        if answer.ok:
            return dict(answer.json())
        if answer.status_code == 404:
            return None
        message = f"{service} answered {answer.status_code}: {_message(answer)}"
        if "SERVICE_DISABLED" in answer.text:
            api = "cloudresourcemanager" if service == "resourcemanager" else service
            remedy = f"gcloud services enable {api}.googleapis.com --project={project}"
        elif "LOCATION_POLICY_VIOLATED" in answer.text or "access is unauthorized" in message:
            raise Failed(message, "Choose another zone, or ask Google to open it to the project.")
        elif "quota project" in message:
            remedy = f"gcloud auth application-default set-quota-project {project}"
        elif answer.status_code == 403:
            remedy = grants(project, self.member, [permission]) or f"Check the name {project}."
        else:
            remedy = TRY_AGAIN
        raise Unchecked(message, remedy)


def _owner_of_token(access: Access) -> str | None:
    try:
        with access.session() as session:
            answer = session.post(f"{access.endpoint('oauth2')}/tokeninfo", timeout=CALL_TIMEOUT)
        return str(answer.json()["email"])
    except (KeyError, OSError, ValueError):
        return None


def _message(answer: requests.Response) -> str:
    try:
        return str(answer.json()["error"]["message"])
    except (KeyError, TypeError, ValueError):
        return answer.text[:300].strip()
