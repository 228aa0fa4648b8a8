"""Running the runner in a container, under Docker or Podman."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .folders import LeaseFolder
from .image_check import parse_created, why_unusable
from .messages import DISK_TO_RUN, HostError, HostJob, HostRequirements
from .preflight import HostGpu, check_disk_space, credential_files
from .processes import STOP_TIMEOUT, Deadline, output_of

ENGINES = ("docker", "podman")
ENGINE_FAILED = 125
PULL_TRIES = 3

_LABEL = "accelbench-attempt"
# The container gets these variables. They are passed by name, so no value shows in `ps`.
_PASSED_PREFIXES = ("AWS_", "GOOGLE_CLOUD_", "GCE_METADATA_", "STORAGE_EMULATOR_", "NO_GCE_CHECK")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


@dataclass(frozen=True)
class Engine:
    program: str
    # `docker` may be another name for Podman.
    is_podman: bool
    root: Path
    # Whether a container's root is the host's.
    is_rootful: bool


def find_engine(runtime: str) -> Engine:
    """Return the engine that `runtime` names, or else the first of `ENGINES` that works."""
    errors = []
    for program in [runtime] if runtime in ENGINES else ENGINES:
        try:
            info = json.loads(output_of([program, "info", "--format", "{{json .}}"]))
            root = info.get("DockerRootDir") or info.get("store", {}).get("graphRoot")
            if root:
                is_podman = "store" in info
                is_rootless = is_podman or "name=rootless" in (info.get("SecurityOptions") or ())
                return Engine(program, is_podman, Path(root), not is_rootless)
            errors.append(" ".join(info.get("ServerErrors") or [f"{program} is not running"]))
        except (OSError, ValueError) as error:
            errors.append(str(error))
    raise HostError(
        f"it cannot run a container: {'; '.join(errors)}. Install Docker and add its user to "
        "the group docker, or install Podman, or set `runtime: venv`."
    )


def check(requirements: HostRequirements) -> dict[str, Any]:
    """Check the engine and its disk space, and report whether it already has the image."""
    engine = find_engine(requirements.runtime)
    image = _inspect(engine, str(requirements.image))
    needed = min(requirements.free_disk, DISK_TO_RUN) if image else requirements.free_disk
    check_disk_space(engine.root, needed, "Make room there, or lower `free_disk`.")
    return {"runtime": engine.program, "has_image": image is not None}


def prepare(
    job: HostJob, folder: LeaseFolder, deadline: Deadline, gpus: list[HostGpu]
) -> tuple[list[str], None]:
    """Pull and check the image, and return the command that starts the runner."""
    requirements, engine = job.requirements, find_engine(job.requirements.runtime)
    name = str(requirements.image)
    image = _inspect(engine, name)
    if not image and name.startswith("localhost/"):
        raise HostError(f"it has no image {name}. Build it there, or name one in a registry.")
    is_built_here = image and (name.startswith("localhost/") or not image.get("RepoDigests"))
    if not image or not ("@" in name or is_built_here):
        if not (image or requirements.keep_image):
            folder.write_note("pulled", name)
        image = _pull(engine, name, deadline)
    _check_image(requirements, image)
    folder.write_note("container")
    attempt = job.lease_request.name
    flags = [
        *("--rm", "--init", f"--name={attempt}", f"--label={_LABEL}={attempt}"),
        # SELinux would otherwise block the GPUs and the mounts.
        *("--network=host", "--shm-size=16g", "--security-opt=label=disable"),
        f"--env=ACCELBENCH_IMAGE={_name_with_digest(name, image)}",
        *_gpu_flags(engine, gpus, requirements.locks_clocks),
        *_store_flags(engine, requirements.results),
        *(f"--env={variable}" for variable in requirements.secrets),
    ]
    return [engine.program, "run", *flags, name], None


def clear(program: str, folder: LeaseFolder) -> None:
    """Remove the container, and an image that was pulled for it alone.

    Raises `OSError` if the container may still exist.
    """
    listing = [program, "ps", "--all", "--quiet", f"--filter=label={_LABEL}={folder.path.name}"]
    until = time.monotonic() + 3 * STOP_TIMEOUT
    while folder.read_note("container") is not None and (left := output_of(listing).split()):
        if time.monotonic() >= until:
            raise OSError(f"the container {folder.path.name} could not be removed")
        for arguments in (["stop", "-t", f"{STOP_TIMEOUT:.0f}"], ["rm", "--force", "--volumes"]):
            # It may be removing itself.
            with contextlib.suppress(OSError):
                output_of([program, *arguments, *left], 3 * STOP_TIMEOUT)
        time.sleep(0.1)
    if pulled := folder.read_note("pulled"):
        # Not forced, so that the image stays if someone else has begun to use it.
        with contextlib.suppress(OSError):
            output_of([program, "rmi", pulled], 300)


def _inspect(engine: Engine, name: str) -> dict[str, Any] | None:
    """Describe an image, or return None if the engine says that it has none.

    Any other failure raises, because an image that seems absent is pulled and later removed.
    """
    try:
        return dict(json.loads(output_of([engine.program, "image", "inspect", name]))[0])
    except (OSError, ValueError, IndexError) as error:
        if re.search("no such image|image not known|failed to find image", str(error).lower()):
            return None
        raise HostError(
            f"{engine.program} cannot say whether it has {name}: {error}. Check that it works."
        ) from None


def _pull(engine: Engine, name: str, deadline: Deadline) -> dict[str, Any]:
    for tries in range(PULL_TRIES):
        deadline.sleep(tries**2)
        if deadline.run([engine.program, "pull", name]) == 0 and (image := _inspect(engine, name)):
            return image
    raise deadline.failure(
        f"the image {name} could not be pulled. Check its name, the host's disk, and that the "
        f"host's user has run `{engine.program} login`."
    )


def _check_image(needs: HostRequirements, image: dict[str, Any]) -> None:
    labels = (image.get("Config") or {}).get("Labels") or {}
    created = parse_created(image.get("Created"))
    problem = why_unusable(str(needs.image), labels, created, needs.protocol, needs.max_image_age)
    if problem:
        raise HostError(problem)


def _name_with_digest(name: str, image: dict[str, Any]) -> str:
    """Return the image's name with its digest, so that the records say exactly what ran."""
    if "@" in name:
        return name
    folder, slash, last = name.rpartition("/")
    repository = folder + slash + last.partition(":")[0]
    digests = [found for found in image.get("RepoDigests") or () if f"{repository}@" in found]
    return min(digests, default=f"{repository}@sha256:{image['Id'].rpartition(':')[2]}")


def _gpu_flags(engine: Engine, gpus: list[HostGpu], locks_clocks: bool) -> list[str]:
    if not gpus:
        return []
    # Not --privileged, which would expose every GPU.
    flags = ["--cap-add=SYS_ADMIN"] if locks_clocks else []
    if engine.is_podman:
        return flags + [f"--device=nvidia.com/gpu={gpu.index}" for gpu in gpus]
    # Docker reads the value as CSV, so a list needs quotes of its own.
    return [*flags, f'--gpus="device={",".join(gpu.uuid for gpu in gpus)}"']


def _store_flags(engine: Engine, results: str) -> list[str]:
    files = credential_files()
    named = (
        k for k in os.environ if k.startswith(_PASSED_PREFIXES) or k.upper() in _PROXY_VARIABLES
    )
    flags = [f"--env={key}" for key in sorted(named) if key not in files]
    for key, path in files.items():
        flags += [f"--volume={path}:/run/accelbench/{key}:ro", f"--env={key}=/run/accelbench/{key}"]
    if "://" not in results:
        flags.append(f"--volume={results}:{results}")
        # Run as this user, who could not remove results that root wrote.
        if os.geteuid() and engine.is_rootful:
            flags += [
                f"--user={os.geteuid()}:{os.getegid()}",
                "--env=HOME=/tmp",
                "--env=USER=bench",
            ]
    return flags
