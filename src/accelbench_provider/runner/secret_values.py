"""Reads the values of the secrets that a workspace refers to."""

from __future__ import annotations

import os
from typing import Any

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol import aws_secrets
from accelbench_provider.protocol import secret_references as references
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.protocol.secret_names import MIN_SECRET_LENGTH, inherited_secrets
from accelbench_provider.protocol.workspace import Workspace


class SecretResolver:
    """Reads a plan's secrets, and collects every value that must be masked."""

    def __init__(self, plan: Plan) -> None:
        self._emulated = plan.emulated
        carried = {
            key for key in os.environ if key.startswith(references.KUBERNETES_VARIABLE_PREFIX)
        }
        for workspace in (workload.workspace for workload in plan.workloads):
            token = workspace.source.token if workspace.source else None
            tokens = filter(None, [token, plan.contest.github_token if plan.contest else None])
            named = map(references.split, [*workspace.secrets.values(), *tokens])
            carried |= {name for provider, name in named if provider == references.ENVIRONMENT}
        # Removed from the environment, so that no workload inherits another's or a token of
        # Airflow's.
        self._carried = {key: os.environ.pop(key) for key in carried if key in os.environ}
        self.values = [*self._carried.values(), *inherited_secrets(os.environ)]

    def open(self, workspace: Workspace) -> dict[str, str]:
        """Return each variable's secret. Raises if one cannot be read, or is too short to mask."""
        values = {}
        for variable, reference in workspace.secrets.items():
            # `echo` and editors add a newline that is no part of the secret.
            value = values[variable] = self._read(reference, workspace).rstrip("\r\n")
            self.values.append(value)
            if len(value.strip()) < MIN_SECRET_LENGTH or "\0" in value:
                raise SpecError(
                    f"the secret {reference} is empty, binary, or too short to be masked. "
                    f"Give it at least {MIN_SECRET_LENGTH} characters, or move it to `env`."
                )
        return values

    def _read(self, reference: str, workspace: Workspace) -> str:
        provider, name = references.split(reference)
        if provider == references.SECRET_MANAGER:
            return self._from_secret_manager(name, workspace.secrets_endpoint)
        if provider == references.AWS_SECRETS_MANAGER:
            if self._emulated and not references.is_loopback(workspace.secrets_endpoint):
                raise SpecError("the emulator has no Secrets Manager, and Amazon's is not used.")
            return aws_secrets.access(name, workspace.secrets_endpoint)
        variable = (
            name
            if provider == references.ENVIRONMENT
            else references.kubernetes_variable(reference)
        )
        if variable not in self._carried:
            raise SpecError(f"there is no secret {reference} where the runner is. Create it.")
        return self._carried[variable]

    def _from_secret_manager(self, version: str, endpoint: str | None) -> str:
        import google.auth
        import requests
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import AuthorizedSession

        if self._emulated:
            if not references.is_loopback(endpoint):
                raise SpecError("the emulator has no Secret Manager, and Google's is not used.")
            return references.access(version, requests.Session(), str(endpoint))
        try:
            scopes = ["https://www.googleapis.com/auth/cloud-platform"]
            session: Any = AuthorizedSession
            return references.access(version, session(google.auth.default(scopes)[0]))
        except GoogleAuthError as error:
            raise SpecError(f"cannot read the secret {version}: {error}") from None
