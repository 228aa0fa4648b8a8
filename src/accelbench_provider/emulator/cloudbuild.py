"""Cloud Build, for builds of one `docker build` step. Nothing is really built.

A build that passes its checks pushes an image with the step's labels. The fault `unpullable_image`
fails a build, as a base image that cannot be pulled would. `stuck_queue` keeps one queued.
`zero_quota` refuses the machine type that its `resource` names; the default machine type is called
UNSPECIFIED.
"""

from __future__ import annotations

import io
import re
import tarfile
import uuid
from typing import Any

from google.cloud.devtools import cloudbuild_v1 as api
from google.longrunning import operations_pb2  # type: ignore[import-untyped]

from accelbench_provider.emulator.core.errors import ApiError, Code, not_emulated, require
from accelbench_provider.emulator.core.paging import page
from accelbench_provider.emulator.state import CloudState
from accelbench_provider.emulator.web.messages import decode, encode
from accelbench_provider.emulator.web.routes import Request, Response, Route, Service

_BUILDS = "/v1/(projects/[^/]+(?:/locations/[^/]+)?)/builds"
_DENIAL = "The caller does not have permission"
_RESTRICTED = (
    "failed precondition: due to quota restrictions, Cloud Build cannot run builds of this machine "
    "type in this region"
)
_LOGGING = ("CLOUD_LOGGING_ONLY", "NONE")


def service(cloud: CloudState) -> Service:
    builds = _Builds(cloud)
    routes: list[Route] = [
        ("POST", _BUILDS, builds.create),
        ("GET", _BUILDS, builds.list_),
        ("POST", f"{_BUILDS}/([^/]+):cancel", builds.cancel),
    ]
    return Service(routes, cloud.tokens)


class _Builds:
    def __init__(self, cloud: CloudState) -> None:
        self._cloud = cloud
        self._context = cloud.context
        # Keyed so that the newest sorts first.
        self._builds: dict[str, api.Build] = {}

    def create(self, request: Request, parent: str) -> Response:
        build = decode(request, api.CreateBuildRequest, parent, "build").build
        with self._context.call("cloudbuild", "create_build", parent, _DENIAL):
            _check(build)
            machine_type = build.options.machine_type.name
            if self._context.faults.zero_quota.fire("cloudbuild", machine_type):
                raise ApiError(Code.FAILED_PRECONDITION, _RESTRICTED)
            files = self._files(build.source.storage_source)
            build.id = str(uuid.uuid4())
            build.name = f"{_with_location(parent)}/builds/{build.id}"
            build.log_url = f"https://console.cloud.google.com/cloud-build/builds/{build.id}"
            build.status = "QUEUED"
            self._builds[f"{10**9 - self._context.serial()}"] = build
            if self._context.faults.stuck_queue.fire("cloudbuild", " ".join(build.images)):
                self._context.after(build.queue_ttl.total_seconds() or 3600, lambda: _expire(build))
            else:
                self._context.soon(lambda: self._start(build, files))
            operation = operations_pb2.Operation(name=f"operations/build/{build.id}")
            metadata = api.BuildOperationMetadata(build=build)
            operation.metadata.Pack(api.BuildOperationMetadata.pb(metadata))
            return encode(request, operation)

    def list_(self, request: Request, parent: str) -> Response:
        asked = decode(request, api.ListBuildsRequest, parent)
        tag = re.fullmatch(r'(?:tags="([^"]+)")?', asked.filter)
        if not tag:
            raise not_emulated(f"the filter {asked.filter}")
        with self._context.call("cloudbuild", "list_builds", parent, _DENIAL):
            keys = [
                key
                for key, build in self._builds.items()
                if build.name.startswith(f"{_with_location(parent)}/")
                and tag[1] in (None, *build.tags)
            ]
            keys, token = page(
                keys, asked.page_token, asked.page_size, self._context.limits.page_size
            )
            found = [self._builds[key] for key in keys]
            return encode(request, api.ListBuildsResponse(builds=found, next_page_token=token))

    def cancel(self, request: Request, parent: str, id: str) -> Response:
        name = f"{_with_location(parent)}/builds/{id}"
        with self._context.call("cloudbuild", "cancel_build", name, _DENIAL):
            build = next((b for b in self._builds.values() if b.name == name), None)
            if build is None:
                raise ApiError(Code.NOT_FOUND, "Requested entity was not found.")
            if build.status.name not in ("QUEUED", "WORKING"):
                raise ApiError(Code.FAILED_PRECONDITION, "The build has already finished.")
            build.status = type(build.status)["CANCELLED"]  # type: ignore[index]
            return encode(request, build)

    def _files(self, source: api.StorageSource) -> list[str]:
        """List the files in a build's source archive."""
        try:
            data = self._cloud.storage.get_object(source.bucket, source.object_).data
        except ApiError as error:
            message = f"could not resolve source: {error.message}"
            raise ApiError(Code.INVALID_ARGUMENT, message) from error
        try:
            with tarfile.open(fileobj=io.BytesIO(data), mode="r:gz") as archive:
                return archive.getnames()
        except tarfile.TarError:
            return []

    def _start(self, build: Any, files: list[str]) -> None:
        if build.status.name == "QUEUED":
            build.status = "WORKING"
            self._context.soon(lambda: self._end(build, files))

    def _end(self, build: Any, files: list[str]) -> None:
        if build.status.name != "WORKING":
            return
        arguments = [word.replace("$$", "$") for word in build.steps[0].args]
        fault = self._context.faults.unpullable_image
        if "Dockerfile" not in files or fault.fire("cloudbuild", " ".join(build.images)):
            build.status = "FAILURE"
            build.failure_info.detail = (
                f'Build step failure: build step 0 "{build.steps[0].name}" failed: '
                "step exited with non-zero status: 1"
            )
        elif missing := set(build.images) - set(_flag_values(arguments, "--tag")):
            build.status = "FAILURE"
            build.failure_info.detail = f"failed to find one or more images: {sorted(missing)}"
        else:
            labels = dict(label.partition("=")[::2] for label in _flag_values(arguments, "--label"))
            for image in build.images:
                self._cloud.add_image(image, labels=labels)
            build.status = "SUCCESS"


def _expire(build: Any) -> None:
    if build.status.name == "QUEUED":
        build.status = "EXPIRED"


def _with_location(parent: str) -> str:
    return parent if "/locations/" in parent else f"{parent}/locations/global"


def _flag_values(arguments: list[str], flag: str) -> list[str]:
    return [word.partition("=")[2] for word in arguments if word.startswith(f"{flag}=")]


def _check(build: Any) -> None:
    require(build.steps, "invalid build: must specify at least one step")
    if len(build.steps) > 1 or build.steps[0].args[:1] != ["build"]:
        raise not_emulated("a build of anything but one `docker build` step")
    for word in build.steps[0].args:
        if found := re.search(r"\$\{?([A-Z_]\w*)", word.replace("$$", "")):
            raise ApiError(
                Code.INVALID_ARGUMENT,
                f'key in the template "{found[1]}" is not a valid built-in substitution',
            )
    for tag in build.tags:
        require(re.fullmatch(r"\w[\w.-]{0,127}", tag), f'invalid build: invalid build tag "{tag}"')
    require(
        not build.service_account or build.logs_bucket or build.options.logging.name in _LOGGING,
        "if 'build.service_account' is specified, the build must either specify "
        "'build.logs_bucket' or use the CLOUD_LOGGING_ONLY or NONE logging options",
    )
