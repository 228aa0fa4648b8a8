"""Images, by tag and by digest."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from accelbench_provider.emulator.core.context import EmulatorContext, Json, to_rfc3339
from accelbench_provider.emulator.core.errors import ApiError, Code
from accelbench_provider.emulator.core.executor import RegistryImage

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_INDEX = "application/vnd.oci.image.index.v1+json"
_CONFIG = "application/vnd.oci.image.config.v1+json"
_PLATFORM = {"architecture": "amd64", "os": "linux"}
_REFERENCE = re.compile(
    r"(?P<repository>(?:[a-zA-Z0-9.-]+(?::[0-9]+)?/)?[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class RegistryBlob:
    media_type: str
    data: bytes

    @property
    def digest(self) -> str:
        return f"sha256:{hashlib.sha256(self.data).hexdigest()}"

    def descriptor(self) -> Json:
        return {"mediaType": self.media_type, "digest": self.digest, "size": len(self.data)}


def split_reference(reference: str) -> tuple[str, str]:
    """Split an image reference into its repository, with the host, and its digest or tag."""
    match = _REFERENCE.fullmatch(reference)
    if not match:
        raise ApiError(Code.INVALID_ARGUMENT, "invalid reference format")
    return match["repository"], match["digest"] or match["tag"] or "latest"


def denial(repository: str) -> str:
    return (
        'Permission "artifactregistry.repositories.downloadArtifacts" denied on resource '
        f'"{repository}" (or it may not exist)'
    )


class Registry:
    def __init__(self, context: EmulatorContext) -> None:
        self._context = context
        self._manifests: dict[tuple[str, str], tuple[RegistryBlob, RegistryImage]] = {}
        self._blobs: dict[tuple[str, str], RegistryBlob] = {}

    def add(
        self,
        reference: str,
        labels: Mapping[str, str],
        created: datetime,
        entrypoint: Sequence[str],
        index: bool,
    ) -> str:
        repository, tag = split_reference(reference)
        config = _json_blob(
            _CONFIG,
            **_PLATFORM,
            created=to_rfc3339(created.timestamp()),
            config={"Entrypoint": list(entrypoint), "Labels": dict(labels) or None},
            rootfs={"type": "layers", "diff_ids": []},
            # Two pushes are two images, as two builds would be.
            history=[{"comment": f"push {self._context.serial()}", "empty_layer": True}],
        )
        self._blobs[repository, config.digest] = config
        manifests = [_manifest(_MANIFEST, config=config.descriptor(), layers=[])]
        if index:
            listed = [{**manifests[0].descriptor(), "platform": _PLATFORM}]
            manifests.append(_manifest(_INDEX, manifests=listed))
        for manifest in manifests:
            image = RegistryImage(
                repository, manifest.digest, tuple(entrypoint), json.loads(config.data)
            )
            entry = self._manifests[repository, manifest.digest] = manifest, image
        self._manifests[repository, tag] = entry
        return manifests[-1].digest

    def get_manifest(self, repository: str, version: str) -> RegistryBlob:
        name = f"{repository}:{version}"
        with self._context.gate("registry", "get_manifest", name, denial(repository)):
            return self._find(repository, version)[0]

    def get_blob(self, repository: str, digest: str) -> RegistryBlob:
        name = f"{repository}@{digest}"
        with self._context.gate("registry", "get_blob", name, denial(repository)):
            if (repository, digest) not in self._blobs:
                raise ApiError(Code.NOT_FOUND, f'Failed to fetch "{digest}"', reason="BLOB_UNKNOWN")
            return self._blobs[repository, digest]

    def pull(self, reference: str, zone: str) -> RegistryImage:
        """Pull an image to a machine in a zone. The fault `unpullable_image` applies."""
        repository, version = split_reference(reference)
        with self._context.gate("registry", "pull", reference, denial(repository), zone):
            if self._context.faults.unpullable_image.fire("registry", reference, zone, "pull"):
                raise ApiError(Code.PERMISSION_DENIED, denial(repository))
            return self._find(repository, version)[1]

    def _find(self, repository: str, version: str) -> tuple[RegistryBlob, RegistryImage]:
        if (repository, version) not in self._manifests:
            raise ApiError(
                Code.NOT_FOUND, f'Failed to fetch "{version}"', reason="MANIFEST_UNKNOWN"
            )
        return self._manifests[repository, version]


def _json_blob(media_type: str, **fields: object) -> RegistryBlob:
    return RegistryBlob(media_type, json.dumps(fields).encode())


def _manifest(media_type: str, **fields: object) -> RegistryBlob:
    return _json_blob(media_type, schemaVersion=2, mediaType=media_type, **fields)
