"""Building with Cloud Build. A build is found again by its tags, so callers keep no state."""

from __future__ import annotations

import contextlib
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from google.api_core.exceptions import NotFound, from_http_response
from google.cloud.devtools import cloudbuild_v1 as api

from accelbench_provider.errors import SpecError
from accelbench_provider.images.context import build_context
from accelbench_provider.images.engines import BuildFailed
from accelbench_provider.images.options import CloudOptions
from accelbench_provider.images.recipe import Recipe
from accelbench_provider.protocol.plan import RELEASE_LABEL
from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.provisioners.gcp.access import CALL_TIMEOUT, Access
from accelbench_provider.provisioners.gcp.errors import translated
from accelbench_provider.provisioners.gcp.images import find_image
from accelbench_provider.spec.settings import Settings
from accelbench_provider.stores import split_bucket_url

SOURCES = "image-sources"

# In the order of trying. New projects may be allowed only the default, which is slower.
_MACHINE_TYPES = ("E2_HIGHCPU_8", "UNSPECIFIED")
_UNDER_WAY = ("STATUS_UNKNOWN", "PENDING", "QUEUED", "WORKING")
_REMEDIES = {
    "TIMEOUT": "Raise the build's timeout. ",
    "EXPIRED": "It never left the queue: check the project's quota of concurrent builds. ",
}


@dataclass(frozen=True)
class BuildRequest:
    """One `errand` may be tried several times. A failure counts against its own try alone."""

    errand: str
    attempt: int = 1

    @property
    def tags(self) -> tuple[str, str]:
        return f"accelbench-{self.errand}", f"accelbench-try-{self.attempt}"


@dataclass(frozen=True)
class BuildProgress:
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

    def advance(self, recipe: Recipe, ticket: BuildRequest, *, force: bool) -> BuildProgress:
        """Start the ticket's build if need be, and say how far it is. Returns quickly."""
        build = self._find(ticket)
        if build is None:
            if not force and is_current(recipe, self._access):
                return BuildProgress(True, f"{recipe.image} is up to date.")
            if self._may_still_start(ticket):
                return BuildProgress(False, f"{recipe.image}: an earlier request may yet start it.")
            build = self._submit(recipe, ticket)
        status = build.status.name
        if status in _UNDER_WAY:
            return BuildProgress(False, f"{recipe.image} is {status.lower()}: {build.log_url}")
        self._discard_source(ticket)
        if status == "SUCCESS":
            return BuildProgress(True, f"{recipe.image} is built and pushed.")
        said = (build.failure_info.detail or build.status_detail).rstrip(".")
        raise BuildFailed(
            f"{recipe.image}: the build ended as {status}{f' ({said})' * bool(said)}. "
            f"{_REMEDIES.get(status, '')}Its log is at {build.log_url}"
        )

    def cancel(self, ticket: BuildRequest) -> None:
        """Cancel the ticket's builds that have not ended, and delete their source."""
        # First, so that a request which is still on its way has nothing to build.
        self._discard_source(ticket)
        for build in self._list(ticket):
            if build.status.name in _UNDER_WAY:
                self._cancel(build)

    def _list(self, ticket: BuildRequest) -> list[api.Build]:
        """The builds of all the ticket's tries, newest first."""
        request = {**self._where, "filter": f'tags="{ticket.tags[0]}"'}
        with translated(f"list the builds of {self._project}"):
            # The client's own retries go on for ten minutes.
            return list(self._client.list_builds(request, retry=None, timeout=CALL_TIMEOUT))

    def _find(self, ticket: BuildRequest) -> api.Build | None:
        """The build that counts. Cloud Build cannot refuse a second, so that is cancelled."""
        builds = self._list(ticket)
        # A build that an earlier try left running is waited for, not made a second time.
        usable = [b for b in builds if b.status.name == "SUCCESS"]
        usable += [b for b in reversed(builds) if b.status.name in _UNDER_WAY]
        for extra in usable[1:]:
            if extra.status.name in _UNDER_WAY:
                with contextlib.suppress(ProvisionError):
                    self._cancel(extra)
        failed = [b for b in reversed(builds) if ticket.tags[1] in b.tags]
        return next(iter(usable or failed), None)

    def _cancel(self, build: api.Build) -> None:
        """Not through the client, which leaves out the region once it has the two required ids."""
        name = f"projects/{self._project}/locations/{self._options.region}/builds/{build.id}"
        url = f"{self._access.endpoint('cloudbuild')}/v1/{name}:cancel"
        body = {"projectId": self._project, "id": build.id}
        with translated(f"cancel the build at {build.log_url}"), self._access.session() as session:
            reply = session.post(url, json=body, timeout=CALL_TIMEOUT)
            if not reply.ok:
                raise from_http_response(reply)  # type: ignore[no-untyped-call]

    def _may_still_start(self, ticket: BuildRequest) -> bool:
        """Whether a recent request got no clear answer. Only that leaves a source with no build."""
        source = self._source(ticket)
        with translated(f"look for the build's source in {self._staging}"):
            try:
                source.reload()
            except NotFound:
                return False
        return bool(self._access.clock() < source.updated.timestamp() + self._access.patience)

    def _submit(self, recipe: Recipe, ticket: BuildRequest) -> api.Build:
        source = self._upload(recipe, ticket)
        for machine_type in _MACHINE_TYPES:
            definition = self._definition(recipe, source, ticket.tags, machine_type)
            try:
                with translated(f"start the build of {recipe.image}"):
                    request = {**self._where, "build": definition}
                    operation = self._client.create_build(request, timeout=CALL_TIMEOUT)
                    build: api.Build = operation.metadata.build
                    return build
            except ProvisionError as error:
                if "cannot run builds" not in str(error):
                    return self._started_despite(error, ticket)
                restriction = error
        self._discard_source(ticket)
        raise ProvisionError(
            "fatal", f"{restriction} Give another `region`, or ask Google to lift the restriction."
        )

    def _started_despite(self, error: ProvisionError, ticket: BuildRequest) -> api.Build:
        """Return the build of a request that seemed to fail, or raise its error."""
        status = getattr(error.__cause__, "code", None)
        if error.cause == "fatal" or status == 429:
            # Nobody looks again after a fatal error, and an unknown one may have started a build.
            if status not in (401, 403, 429) and (build := self._find(ticket)):
                return build
            self._discard_source(ticket)
        raise error

    def _source(self, ticket: BuildRequest) -> Any:
        bucket, name = split_bucket_url(f"{self._staging}/{ticket.errand}.tar.gz")
        return self._access.storage_client().bucket(bucket).blob(name)

    def _upload(self, recipe: Recipe, ticket: BuildRequest) -> api.StorageSource:
        blob = self._source(ticket)
        with build_context(recipe) as folder, tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive:
                for entry in sorted(folder.iterdir()):
                    archive.add(entry, entry.name)
            with translated(f"write the build's source to {self._staging}"):
                blob.upload_from_file(file, size=file.tell(), rewind=True)
        return api.StorageSource(bucket=blob.bucket.name, object_=blob.name)

    def _discard_source(self, ticket: BuildRequest) -> None:
        with contextlib.suppress(ProvisionError), translated("delete the build's source"):
            self._source(ticket).delete()

    def _definition(
        self, recipe: Recipe, source: api.StorageSource, tags: Sequence[str], machine_type: str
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
                machine_type=machine_type, disk_size_gb=200, logging="CLOUD_LOGGING_ONLY"
            ),
        )
