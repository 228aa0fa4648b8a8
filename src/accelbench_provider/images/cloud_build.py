"""Building with Cloud Build. A build is found again by its tags, so callers keep no state."""

from __future__ import annotations

import contextlib
import tarfile
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from google.api_core.exceptions import GoogleAPICallError
from google.cloud.devtools import cloudbuild_v1 as api

from accelbench_provider.errors import SpecError
from accelbench_provider.images.context import build_context
from accelbench_provider.images.engines import BuildFailed
from accelbench_provider.images.options import CloudOptions
from accelbench_provider.images.recipe import Recipe
from accelbench_provider.provisioners.google.access import CALL_TIMEOUT, Access
from accelbench_provider.provisioners.google.failures import translated
from accelbench_provider.provisioners.google.images import find_image
from accelbench_provider.spec.settings import Settings
from accelbench_provider.wire.plan import RELEASE_LABEL
from accelbench_provider.wire.stores import split_bucket_url

SOURCES = "image-sources"

_UNDER_WAY = ("STATUS_UNKNOWN", "PENDING", "QUEUED", "WORKING")
_REMEDIES = {
    "TIMEOUT": "Raise the build's timeout. ",
    "EXPIRED": "It never left the queue: check the project's quota of concurrent builds. ",
}


@dataclass(frozen=True)
class Ticket:
    """One `errand` may be tried several times. A failure counts against its own try alone."""

    errand: str
    attempt: int = 1

    @property
    def tags(self) -> tuple[str, str]:
        return f"accelbench-{self.errand}", f"accelbench-try-{self.attempt}"


@dataclass(frozen=True)
class Progress:
    done: bool
    detail: str


def staging_of(options: CloudOptions, settings: Settings) -> str:
    staging = options.staging or settings.results or ""
    if not staging.startswith("gs://"):
        raise SpecError(
            "Cloud Build reads its source from a bucket. Set `results` to a gs:// URL, or give one "
            "as `staging`."
        )
    return f"{staging.rstrip('/')}/{SOURCES}"


def is_current(recipe: Recipe, access: Access) -> bool:
    """Whether the registry has this image from this accelbench. A nightly is never current."""
    if recipe.labels[RELEASE_LABEL] == "nightly":
        return False
    try:
        return recipe.labels.items() <= find_image(recipe.image, access).labels.items()
    except SpecError:
        return False


class CloudBuild:
    """Raises `ProvisionError` when a call fails, and `BuildFailed` when a build does."""

    def __init__(self, access: Access, project: str, staging: str, options: CloudOptions) -> None:
        self._access = access
        self._project = project
        self._staging = staging
        self._options = options
        self._where = {"project_id": project}
        # The client takes the global path whenever it has a project's id.
        if options.region != "global":
            self._where = {"parent": f"projects/{project}/locations/{options.region}"}
        self._client = api.CloudBuildClient(**access.client_arguments("cloudbuild"))

    def advance(self, recipe: Recipe, ticket: Ticket, *, force: bool) -> Progress:
        """Start the ticket's build if need be, and say how far it is. Returns quickly."""
        build = self._find(ticket)
        if build is None:
            if not force and is_current(recipe, self._access):
                return Progress(True, f"{recipe.image} is up to date.")
            build = self._submit(recipe, ticket)
        status = build.status.name
        if status in _UNDER_WAY:
            return Progress(False, f"{recipe.image} is {status.lower()}: {build.log_url}")
        self._discard(build.source.storage_source)
        if status == "SUCCESS":
            return Progress(True, f"{recipe.image} is built and pushed.")
        said = (build.failure_info.detail or build.status_detail).rstrip(".")
        raise BuildFailed(
            f"{recipe.image}: the build ended as {status}{f' ({said})' * bool(said)}. "
            f"{_REMEDIES.get(status, '')}Its log is at {build.log_url}"
        )

    def _find(self, ticket: Ticket) -> api.Build | None:
        errand, attempt = ticket.tags
        request = {**self._where, "filter": f'tags="{errand}"'}
        with translated(f"list the builds of {self._project}"):
            builds = list(self._client.list_builds(request, timeout=CALL_TIMEOUT))
        # A build that an earlier try left running is waited for, not made a second time.
        usable = (
            b for b in builds if attempt in b.tags or b.status.name in (*_UNDER_WAY, "SUCCESS")
        )
        return next(usable, None)

    def _submit(self, recipe: Recipe, ticket: Ticket) -> api.Build:
        source = self._upload(recipe)
        request = {**self._where, "build": self._definition(recipe, source, ticket.tags)}
        with translated(f"start the build of {recipe.image}"):
            try:
                operation = self._client.create_build(request, timeout=CALL_TIMEOUT)
            except GoogleAPICallError as error:
                # After any other error, the build may have started all the same.
                if error.code and error.code < 500:
                    self._discard(source)
                raise
        build: api.Build = operation.metadata.build
        return build

    def _upload(self, recipe: Recipe) -> api.StorageSource:
        bucket, name = split_bucket_url(f"{self._staging}/{uuid.uuid4().hex}.tar.gz")
        with build_context(recipe) as folder, tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive:
                for entry in sorted(folder.iterdir()):
                    archive.add(entry, entry.name)
            with translated(f"write the build's source to {self._staging}"):
                blob = self._access.storage_client().bucket(bucket).blob(name)
                blob.upload_from_file(file, size=file.tell(), rewind=True)
        return api.StorageSource(bucket=bucket, object_=name)

    def _discard(self, source: api.StorageSource) -> None:
        with contextlib.suppress(GoogleAPICallError, OSError):
            self._access.storage_client().bucket(source.bucket).blob(source.object_).delete()

    def _definition(
        self, recipe: Recipe, source: api.StorageSource, tags: Sequence[str]
    ) -> api.Build:
        options = self._options
        step = api.BuildStep(
            name="gcr.io/cloud-builders/docker",
            # Cloud Build expands $NAME in arguments, and reads $$ as $.
            args=["build", *(flag.replace("$", "$$") for flag in recipe.flags()), "."],
            env=["DOCKER_BUILDKIT=1"],
        )
        account = options.service_account
        return api.Build(
            source=api.Source(storage_source=source),
            steps=[step],
            images=recipe.names,
            tags=["accelbench", *tags],
            timeout=options.timeout,
            queue_ttl=options.queue_timeout,
            service_account=account and f"projects/{self._project}/serviceAccounts/{account}",
            # A build with an account of its own is refused unless it says where its log goes.
            options=api.BuildOptions(
                machine_type="E2_HIGHCPU_8", disk_size_gb=200, logging="CLOUD_LOGGING_ONLY"
            ),
        )
