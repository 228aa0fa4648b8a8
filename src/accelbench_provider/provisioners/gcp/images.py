"""Logging in to Google's image registries."""

from __future__ import annotations

import re

from accelbench_provider.auth.google import GoogleAccess
from accelbench_provider.provisioners.gcp.errors import translate_errors
from accelbench_provider.provisioners.images import RegistryLogin


def registry_login(access: GoogleAccess) -> RegistryLogin:
    """Return a login that uses Google's token at Google's registries, and nothing at others."""

    def authorization(host: str) -> str | None:
        if not access.emulated and not re.search(r"(^|\.)(pkg\.dev|gcr\.io)$", host):
            return None
        with translate_errors(f"log in to {host}"):
            return f"Bearer {access.token()}"

    remedy = "`accelbench doctor` lists the roles and APIs that are needed."
    emulator = access.endpoint("registry") if access.emulated else None
    return RegistryLogin(authorization, remedy, emulator)
