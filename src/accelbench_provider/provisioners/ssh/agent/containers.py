"""The runner in a container, under Docker or Podman."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from .folders import Folder
from .messages import ROOM_TO_RUN, HostError, HostJob, HostRequirements
from .preflight import HostGpu, check_disk_space, credential_files
from .processes import GRACE, Deadline, ask

ENGINES = ("docker", "podman")
ENGINE_FAILED = 125
PULLS = 3

_LABEL = "accelbench-attempt"
# Passed on by name, so that no value is in an argument.
_VARIABLES = ("AWS_", "GOOGLE_CLOUD_", "GCE_METADATA_", "STORAGE_EMULATOR_", "NO_GCE_CHECK")
_VARIABLES_TOO = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


@dataclass(frozen=True)
class Engine:
    program: str
    # `docker` may be another name for Podman.
    is_podman: bool
    root: Path
    # Whether a container's root is the host's.
    is_rootful: bool


def find_engine(runtime: str) -> Engine:
    complaints = []
    for program in [runtime] if runtime in ENGINES else ENGINES:
        try:
            facts = json.loads(ask([program, "info", "--format", "{{json .}}"]))
            root = facts.get("DockerRootDir") or facts.get("store", {}).get("graphRoot")
            if root:
                is_podman = "store" in facts
                is_rootless = is_podman or "name=rootless" in (facts.get("SecurityOptions") or ())
                return Engine(program, is_podman, Path(root), not is_rootless)
            complaints.append(" ".join(facts.get("ServerErrors") or [f"{program} is not running"]))
        except (OSError, ValueError) as error:
            complaints.append(str(error))
    raise HostError(
        f"it cannot run a container: {'; '.join(complaints)}. Install Docker and add its user to "
        "the group docker, or install Podman, or set `runtime: venv`."
    )


def check(needs: HostRequirements) -> dict[str, Any]:
    engine = find_engine(needs.runtime)
    image = _inspect(engine, str(needs.image))
    needed = min(needs.free_disk, ROOM_TO_RUN) if image else needs.free_disk
    check_disk_space(engine.root, needed, "Make room there, or lower `free_disk`.")
    return {"runtime": engine.program, "has_image": image is not None}


def prepare(
    job: HostJob, folder: Folder, shift: Deadline, gpus: list[HostGpu]
) -> tuple[list[str], None]:
    """The command that runs the runner."""
    needs, engine = job.needs, find_engine(job.needs.runtime)
    name = str(needs.image)
    image = _inspect(engine, name)
    if not image and name.startswith("localhost/"):
        raise HostError(f"it has no image {name}. Build it there, or name one in a registry.")
    is_built_here = image and (name.startswith("localhost/") or not image.get("RepoDigests"))
    if not image or not ("@" in name or is_built_here):
        if not (image or needs.keep_image):
            folder.note("pulled", name)
        image = _pull(engine, name, shift)
    _check_image(needs, image)
    folder.note("container")
    flags = [
        *("--rm", "--init", f"--name={job.ticket.name}", f"--label={_LABEL}={job.ticket.name}"),
        # SELinux would else keep it from the GPUs and from what is mounted.
        *("--network=host", "--shm-size=16g", "--security-opt=label=disable"),
        f"--env=ACCELBENCH_IMAGE={_pinned(name, image)}",
        *_gpu_flags(engine, gpus, needs.locks_clocks),
        *_store_flags(engine, needs.results),
        *(f"--env={variable}" for variable in needs.secrets),
    ]
    return [engine.program, "run", *flags, name], None


def clear(program: str, folder: Folder) -> None:
    """Raises `OSError` if the container may still be there."""
    listing = [program, "ps", "--all", "--quiet", f"--filter=label={_LABEL}={folder.path.name}"]
    until = time.monotonic() + 3 * GRACE
    while folder.noted("container") is not None and (left := ask(listing).split()):
        if time.monotonic() >= until:
            raise OSError(f"the container {folder.path.name} will not go")
        for order in (["stop", "-t", f"{GRACE:.0f}"], ["rm", "--force", "--volumes"]):
            # It may be removing itself.
            with contextlib.suppress(OSError):
                ask([program, *order, *left], 3 * GRACE)
        time.sleep(0.1)
    if pulled := folder.noted("pulled"):
        # Not forced: if someone else has begun to use it, it is theirs.
        with contextlib.suppress(OSError):
            ask([program, "rmi", pulled], 300)


def _inspect(engine: Engine, name: str) -> dict[str, Any] | None:
    """None only if the engine says that it has none: what seems absent is pulled, and removed."""
    try:
        return dict(json.loads(ask([engine.program, "image", "inspect", name]))[0])
    except (OSError, ValueError, IndexError) as error:
        if re.search("no such image|image not known|failed to find image", str(error).lower()):
            return None
        raise HostError(
            f"{engine.program} cannot say whether it has {name}: {error}. See that it is well."
        ) from None


def _pull(engine: Engine, name: str, shift: Deadline) -> dict[str, Any]:
    for tries in range(PULLS):
        shift.sleep(tries**2)
        if shift.run([engine.program, "pull", name]) == 0 and (image := _inspect(engine, name)):
            return image
    raise shift.failure(
        f"the image {name} could not be pulled. Check its name, the host's disk, and that the "
        f"host's user has run `{engine.program} login`."
    )


def _check_image(needs: HostRequirements, image: dict[str, Any]) -> None:
    protocol = ((image.get("Config") or {}).get("Labels") or {}).get("accelbench.protocol", "")
    if not protocol.isdigit():
        raise HostError(
            f"{needs.image} has no accelbench runner. "
            f"Add it with `accelbench image build --base {needs.image}`."
        )
    least, most = needs.protocols
    if not least <= int(protocol) <= most:
        raise HostError(
            f"{needs.image} speaks protocol {protocol}, and this run needs {least} to {most}. "
            "Build the image again with this accelbench, or upgrade it."
        )
    if needs.max_image_age is not None:
        # Older Pythons read neither nanoseconds nor `Z`.
        created = re.sub(r"\.\d+", "", image["Created"]).replace("Z", "+00:00")
        age = time.time() - datetime.fromisoformat(created).timestamp()
        if age > needs.max_image_age:
            raise HostError(
                f"{needs.image} is stale: it was built {age / 3600:.0f} hours ago, which is over "
                "max_image_age. Build it with `accelbench image build`."
            )


def _pinned(name: str, image: dict[str, Any]) -> str:
    """For the records, which must say what ran even if only the host could look it up."""
    if "@" in name:
        return name
    folder, slash, last = name.rpartition("/")
    repository = folder + slash + last.partition(":")[0]
    digests = [found for found in image.get("RepoDigests") or () if f"{repository}@" in found]
    return min(digests, default=f"{repository}@sha256:{image['Id'].rpartition(':')[2]}")


def _gpu_flags(engine: Engine, gpus: list[HostGpu], locks_clocks: bool) -> list[str]:
    if not gpus:
        return []
    # Not --privileged, which would show it every GPU.
    flags = ["--cap-add=SYS_ADMIN"] * locks_clocks
    if engine.is_podman:
        return flags + [f"--device=nvidia.com/gpu={gpu.index}" for gpu in gpus]
    # Docker reads the value as CSV, so a list needs quotes of its own.
    return [*flags, f'--gpus="device={",".join(gpu.uuid for gpu in gpus)}"']


def _store_flags(engine: Engine, results: str) -> list[str]:
    files = credential_files()
    named = (k for k in os.environ if k.startswith(_VARIABLES) or k.upper() in _VARIABLES_TOO)
    flags = [f"--env={key}" for key in sorted(named) if key not in files]
    for key, path in files.items():
        flags += [f"--volume={path}:/run/accelbench/{key}:ro", f"--env={key}=/run/accelbench/{key}"]
    if "://" not in results:
        flags.append(f"--volume={results}:{results}")
        # What root wrote there, nobody else could remove.
        if os.geteuid() and engine.is_rootful:
            flags += [
                f"--user={os.geteuid()}:{os.getegid()}",
                "--env=HOME=/tmp",
                "--env=USER=bench",
            ]
    return flags
