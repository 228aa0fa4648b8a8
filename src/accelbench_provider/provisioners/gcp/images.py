"""Looking images up with Google's credentials."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from accelbench_provider.protocol.plan import Plan
from accelbench_provider.provisioners import images
from accelbench_provider.provisioners.gcp.access import Access
from accelbench_provider.provisioners.gcp.errors import translated
from accelbench_provider.provisioners.images import FoundImage, MissingImage, Reader

if TYPE_CHECKING:
    from accelbench_provider.spec.targets.images import ImageTarget

__all__ = ["FoundImage", "MissingImage", "find_image", "pin_image", "reader", "usable_image"]


def reader(access: Access) -> Reader:
    def authorization(host: str) -> str | None:
        # A Google token is never shown to another registry.
        if not access.emulated and not re.search(r"(^|\.)(pkg\.dev|gcr\.io)$", host):
            return None
        with translated(f"log in to {host}"):
            return f"Bearer {access.token()}"

    remedy = "`accelbench doctor` lists the roles and APIs that are needed."
    return Reader(authorization, remedy, access.endpoint("registry") if access.emulated else None)


def pin_image(plan: Plan, target: ImageTarget, access: Access) -> Plan:
    return images.pin_image(plan, target, reader(access))


def usable_image(target: ImageTarget, access: Access) -> FoundImage:
    return images.usable_image(target, reader(access))


def find_image(image: str, access: Access) -> FoundImage:
    return images.find_image(image, reader(access))
