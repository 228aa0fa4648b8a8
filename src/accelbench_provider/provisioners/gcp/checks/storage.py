"""Checks of what is stored at Google: the results bucket, and a target's image."""

from __future__ import annotations

from google.api_core.exceptions import Forbidden, NotFound

from accelbench_provider.auth.google import CALL_TIMEOUT
from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.provisioners.check_results import CheckFailed, CheckUnavailable
from accelbench_provider.provisioners.gcp.checks.caller import GoogleCaller
from accelbench_provider.provisioners.gcp.errors import translate_errors
from accelbench_provider.provisioners.gcp.images import registry_login
from accelbench_provider.provisioners.images import usable_image
from accelbench_provider.spec.targets.google import GoogleTarget
from accelbench_provider.stores import split_bucket_url

_PERMISSIONS = [f"storage.objects.{verb}" for verb in ("create", "delete", "get", "list")]


def check_bucket(caller: GoogleCaller, url: str) -> str:
    """Check that the caller may use the bucket, without writing to it."""
    name, prefix = split_bucket_url(url)
    bucket = caller.access.storage_client().bucket(name)
    with translate_errors(f"look at gs://{name}"):
        try:
            held = bucket.test_iam_permissions(_PERMISSIONS, timeout=CALL_TIMEOUT, retry=None)
        except NotFound:
            remedy = f"gcloud storage buckets create gs://{name} --uniform-bucket-level-access"
            raise CheckFailed(f"there is no bucket {name}", remedy) from None
        lacking = [permission for permission in _PERMISSIONS if permission not in held]
        if not lacking:
            return "may be listed, read and written"
        # A grant on a prefix alone does not show on the bucket. A read is a harmless test for one.
        if "storage.objects.get" in lacking:
            try:
                probe = bucket.blob(f"{prefix}/.writable".lstrip("/"))
                probe.exists(timeout=CALL_TIMEOUT, retry=None)
            except Forbidden:
                pass
            else:
                raise CheckUnavailable(
                    "access is granted on the prefix, where only a write would prove it",
                    "A smoke run will tell: accelbench run FLEET --smoke",
                )
    raise CheckFailed(
        f"lacks {', '.join(lacking)}",
        f"gcloud storage buckets add-iam-policy-binding gs://{name} --member={caller.member} "
        "--role=roles/storage.objectUser",
    )


def check_image(caller: GoogleCaller, target: GoogleTarget) -> str:
    """Check that the target's image can be read, has this release's runner and is not stale."""
    try:
        image = usable_image(target, registry_login(caller.access))
    except ProvisionError as error:
        host, *path = str(target.image).split("/")
        if not (error.cause == "fatal" and host.endswith("-docker.pkg.dev") and len(path) > 2):
            raise
        raise CheckFailed(
            str(error),
            f"gcloud artifacts repositories add-iam-policy-binding {path[1]} --project={path[0]} "
            f"--location={host.removesuffix('-docker.pkg.dev')} --member={caller.member} "
            "--role=roles/artifactregistry.reader",
        ) from None
    built = f", and was built on {image.created:%Y-%m-%d}" if image.created else ""
    return f"{target.image} has the runner{built}"
