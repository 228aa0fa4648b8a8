"""What a rented VM is given to boot with: a script, and its settings as data."""

from __future__ import annotations

from pathlib import Path

from accelbench_provider.protocol.layout import PLAN
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.stores import split_bucket_url

_SHARED = Path(__file__).with_name("boot.sh")


def boot_script(own_part: Path) -> str:
    """A cloud's script as one text, since a machine has no file to source."""
    return own_part.read_text().replace("source ../boot.sh\n", _SHARED.read_text(), 1)


def boot_settings(scope: Scope, attempt: Attempt, image: str, patience: float) -> dict[str, str]:
    """Anyone who can describe the machine can read these, so they hold no secret and no `env`."""
    bucket, folder = split_bucket_url(scope.files.url(f"attempts/{attempt.number:04}"))
    return {
        "deadline": str(int(attempt.self_delete_at)),
        "hold": str(int(attempt.hold)),
        "patience": str(int(patience)),
        "image": image,
        "plan": scope.files.url(PLAN),
        "bucket": bucket,
        "folder": folder,
        "attempt": str(attempt.number),
    }
