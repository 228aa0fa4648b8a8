"""The results location. Wherever there is another way to tell, these write nothing."""

from __future__ import annotations

import os
from pathlib import Path

from google.api_core.exceptions import Forbidden, NotFound

from accelbench_provider.doctor.caller import Caller
from accelbench_provider.doctor.findings import Failed, Unchecked
from accelbench_provider.errors import StoreDenied
from accelbench_provider.provisioners.gcp.access import CALL_TIMEOUT
from accelbench_provider.provisioners.gcp.errors import translated
from accelbench_provider.stores import Store, split_bucket_url

_PERMISSIONS = [f"storage.objects.{verb}" for verb in ("create", "delete", "get", "list")]


def check_bucket(caller: Caller, url: str) -> str:
    name, prefix = split_bucket_url(url)
    bucket = caller.access.storage_client().bucket(name)
    with translated(f"look at gs://{name}"):
        try:
            held = bucket.test_iam_permissions(_PERMISSIONS, timeout=CALL_TIMEOUT, retry=None)
        except NotFound:
            remedy = f"gcloud storage buckets create gs://{name} --uniform-bucket-level-access"
            raise Failed(f"there is no bucket {name}", remedy) from None
        lacking = [permission for permission in _PERMISSIONS if permission not in held]
        if not lacking:
            return "may be listed, read and written"
        # A grant on a prefix alone does not show on the bucket. Reading is the harmless way to try.
        if "storage.objects.get" in lacking:
            try:
                probe = bucket.blob(f"{prefix}/.writable".lstrip("/"))
                probe.exists(timeout=CALL_TIMEOUT, retry=None)
            except Forbidden:
                pass
            else:
                message = "access is granted on the prefix, where only a write would prove it"
                raise Unchecked(message, "A smoke run will tell: accelbench run FLEET --smoke")
    raise Failed(
        f"lacks {', '.join(lacking)}",
        f"gcloud storage buckets add-iam-policy-binding gs://{name} --member={caller.member} "
        "--role=roles/storage.objectUser",
    )


def check_s3(store: Store) -> str:
    """S3 does not say what its caller may do, so this writes the empty marker of `plan`."""
    try:
        store.check_writable()
    except StoreDenied as error:
        raise Failed(str(error), "Mend that, or set `results` or `aws_connection`.") from None
    return "may be listed, read and written"


def check_folder(folder: str) -> str:
    nearest = next(path for path in (Path(folder), *Path(folder).parents) if path.exists())
    if not nearest.is_dir():
        raise Failed(f"{nearest} is not a folder", "Set `results` to another location.")
    if not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        raise Failed(f"{nearest} cannot be written", "Change its permissions, or `results`.")
    return "may be written"
