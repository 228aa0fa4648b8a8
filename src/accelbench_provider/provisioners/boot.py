"""The script and the settings that a rented VM boots with."""

from __future__ import annotations

import re
from pathlib import Path

from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.stores import split_bucket_url

_SHARED = Path(__file__).with_name("boot.sh")


def boot_script(cloud_script: Path) -> str:
    """Return a cloud's script with `boot.sh` inlined, because the machine has no file to source."""
    before, after = re.split(r"source [./]+boot\.sh\n", cloud_script.read_text())
    return before + _SHARED.read_text() + after


def boot_settings(
    scope: Scope, attempt: Attempt, image: str, retry_timeout: float
) -> dict[str, str]:
    """Return the script's settings. Anyone who can describe the machine can read them.

    They therefore hold no secret and none of a workload's `env`.
    """
    bucket, folder = split_bucket_url(scope.files.url(f"attempts/{attempt.number:04}"))
    return {
        "deadline": str(int(attempt.self_delete_at)),
        "hold": str(int(attempt.hold)),
        "retry_timeout": str(int(retry_timeout)),
        "image": image,
        "plan": scope.files.url(PLAN),
        "bucket": bucket,
        "folder": folder,
        "attempt": str(attempt.number),
    }
