"""The check that a run can use an image.

It is part of the agent because a host must check the images that only it can look up. `plan` calls
it for all the others.
"""

from __future__ import annotations

import re
import time
from datetime import datetime


def parse_created(text: str | None) -> datetime | None:
    """Read an image's creation time, or return None if it has no valid one."""
    try:
        # Registries write nanoseconds and `Z`, neither of which Python reads before 3.11.
        return datetime.fromisoformat(re.sub(r"\.\d+", "", text or "").replace("Z", "+00:00"))
    except ValueError:
        return None


def why_unusable(
    name: str,
    labels: dict[str, str],
    created: datetime | None,
    protocol: int,
    max_age: float | None,
) -> str | None:
    """Say why the image lacks a runner of this protocol, or is over `max_age` seconds old."""
    found, rebuild = labels.get("accelbench.protocol", ""), "`accelbench image build`"
    if not found.isdigit():
        return (
            f"{name} has no accelbench runner. Add it with `accelbench image build --base {name}`."
        )
    if int(found) != protocol:
        return (
            f"{name} has a runner of protocol {found}, and this accelbench needs {protocol}. "
            f"Rebuild the image with {rebuild}."
        )
    age = time.time() - created.timestamp() if created else None
    if max_age is None or (age is not None and age <= max_age):
        return None
    built = "has no date" if age is None else f"was built {age / 3600:.0f} hours ago"
    return (
        f"{name} is stale: it {built}, and max_image_age is {max_age / 3600:g}h. "
        f"Build it with {rebuild}."
    )
