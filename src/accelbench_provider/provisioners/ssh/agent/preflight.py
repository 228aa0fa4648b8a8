"""Checks of the host's folders, GPUs, credentials and secrets. They change nothing."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from .folders import STATE
from .messages import HostError, HostRequirements
from .processes import output_of

# Bytes for the lease and the log, on a disk that holds nothing else of the run.
MIN_DISK = 10**6
# Shows whether the host is a cloud VM, which gets credentials from its metadata server.
FIRMWARE = Path("/sys/class/dmi/id")

# The variables that name a credentials file, each with the path that is used if it is not set.
_CREDENTIAL_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "",
    "AWS_CA_BUNDLE": "",
    "GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud/application_default_credentials.json",
}
# For each scheme: the prefixes of variables that give credentials, the vendor in its cloud's
# firmware, and the remedy.
_STORES = {
    "s3": (
        ("AWS_ACCESS_KEY_ID", "AWS_SHARED_CREDENTIALS_", "AWS_WEB_IDENTITY_", "AWS_CONTAINER_CRED"),
        "amazon",
        "Put a key that may write there in ~/.aws/credentials.",
    ),
    "gs": (
        ("GOOGLE_APPLICATION_", "GCE_METADATA_", "STORAGE_EMULATOR_"),
        "google",
        "Run `gcloud auth application-default login` there.",
    ),
}
# ~/.aws/config often holds only a region. These keys show that it has credentials too.
_LOGIN = re.compile(r"^\s*(aws_access_key_id|role_arn|credential_process|sso_|login_)", re.M | re.I)


@dataclass(frozen=True)
class HostGpu:
    index: str
    uuid: str
    name: str


def scratch_of(requirements: HostRequirements) -> Path:
    return Path(os.path.expanduser(requirements.scratch)) if requirements.scratch else STATE


def check_folders(requirements: HostRequirements) -> None:
    for folder in (STATE, scratch_of(requirements)):
        if not (folder.is_dir() and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
            other = "" if folder == STATE else ", or name another `scratch`"
            raise HostError(
                f"{folder} is not a folder that its user may write to. Fix that{other}."
            )
        check_disk_space(folder, MIN_DISK, "Make room there.")


def check_disk_space(folder: Path, needed: int, remedy: str) -> None:
    for known in (folder, *folder.parents):
        # An engine's own folder may be closed to this user.
        with contextlib.suppress(OSError):
            free = shutil.disk_usage(known).free
            if free < needed:
                raise HostError(
                    f"the disk of {folder} has {_format_size(free)} free, and the run needs "
                    f"{_format_size(needed)}. {remedy}"
                )
            return


def choose_gpus(requirements: HostRequirements) -> list[HostGpu]:
    """Return the GPUs to use. Raises `HostError` if there are too few, or the name is ambiguous."""
    if not requirements.gpu:
        return []
    try:
        listing = output_of(["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"])
    except OSError as error:
        raise HostError(
            f"its GPUs cannot be listed: {error}. Fix the NVIDIA driver, or leave `gpu` out to "
            "measure its CPU."
        ) from None
    rows = (line.split(",", 2) for line in listing.splitlines())
    gpus = [HostGpu(*map(str.strip, row)) for row in rows if len(row) == 3]
    matching = [gpu for gpu in gpus if is_named(gpu.name, requirements.gpu)]
    if len(matching) < requirements.count:
        has = " and ".join(f"{n} {name}" for name, n in Counter(g.name for g in gpus).items())
        raise HostError(
            f"it has {has or 'no GPU'}, not {requirements.count} {requirements.gpu}. "
            "Set `gpu` and `count` to what it has."
        )
    if len({gpu.name for gpu in matching}) > 1:
        kinds = " and ".join(sorted({gpu.name for gpu in matching}))
        raise HostError(f"{requirements.gpu} could be either of its {kinds}. Give `gpu` in full.")
    return matching[: requirements.count]


def is_named(name: str, asked: str) -> bool:
    """Whether a GPU's name matches: `A100-80GB` is an `A100-SXM4-80GB`, but `L4` is no `L40S`."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    known = {*words, *(word + words[index + 1] for index, word in enumerate(words[:-1]))}
    return set(re.findall(r"[a-z0-9]+", asked.lower())) <= known


def credential_files() -> dict[str, str]:
    """Return the credentials files that exist, by the variable that names each."""
    paths = {k: os.path.expanduser(os.environ.get(k, v)) for k, v in _CREDENTIAL_FILES.items()}
    return {key: os.path.abspath(path) for key, path in paths.items() if os.path.isfile(path)}


def check_credentials(results: str) -> None:
    """Check that the user has some credentials for the bucket. They are not tested here."""
    prefixes, vendor, remedy = _STORES[results.partition("://")[0]]
    files = credential_files()
    if any(key.startswith(prefixes) for key in (*os.environ, *files)):
        return
    with contextlib.suppress(OSError, KeyError, ValueError):
        if vendor == "amazon" and _LOGIN.search(Path(files["AWS_CONFIG_FILE"]).read_text()):
            return
    for fact in ("sys_vendor", "bios_version"):
        with contextlib.suppress(OSError):
            if vendor in (FIRMWARE / fact).read_text().lower():
                return
    raise HostError(f"its user has no credentials for {results}. {remedy}")


def check_secrets(requirements: HostRequirements) -> None:
    for name in requirements.secrets:
        if name not in os.environ:
            raise HostError(
                f"a login there has no variable {name}, for the secret env:{name}. Export it at "
                "the top of its user's ~/.bashrc."
            )


def check_shared(results: str, probe: str) -> None:
    """Check that the host shares the results folder, in which Airflow has just made `probe`."""
    if not os.path.exists(probe):
        raise HostError(
            f"it does not see the results folder {results}. Mount that there at the same path, or "
            "set `results` to a gs:// or s3:// URL."
        )
    if not os.access(os.path.dirname(probe), os.W_OK | os.X_OK):
        raise HostError(
            f"its user may not write to the folders that Airflow makes in {results}. Give both the "
            "same user id, or a default ACL."
        )


def _format_size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:,.1f} MB"
