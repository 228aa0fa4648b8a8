"""Whether the host has what a run needs, besides its runtime. Nothing here changes it."""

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
from .processes import ask

# For the ticket and the log, on a disk that holds nothing else of the run.
MIN_DISK = 10**6
# Says whose cloud the host is in, which would give it an account.
FIRMWARE = Path("/sys/class/dmi/id")

# By the variable that names each, where the clouds' clients look for it otherwise.
_CREDENTIAL_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "",
    "AWS_CA_BUNDLE": "",
    "GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud/application_default_credentials.json",
}
# For each store: the variables and files that lead to credentials, its cloud's firmware, and the
# remedy.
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
# AWS's other file often has no more than a region.
_LOGIN = re.compile(r"^\s*(aws_access_key_id|role_arn|credential_process|sso_|login_)", re.M | re.I)


@dataclass(frozen=True)
class HostGpu:
    index: str
    uuid: str
    name: str


def scratch_of(needs: HostRequirements) -> Path:
    return Path(os.path.expanduser(needs.scratch)) if needs.scratch else STATE


def check_folders(needs: HostRequirements) -> None:
    for folder in (STATE, scratch_of(needs)):
        if not (folder.is_dir() and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
            other = "" if folder == STATE else ", or name another `scratch`"
            raise HostError(
                f"{folder} is not a folder that its user may write to. Mend that{other}."
            )
        check_disk_space(folder, MIN_DISK, "Make room there.")


def check_disk_space(folder: Path, needed: int, remedy: str) -> None:
    for known in (folder, *folder.parents):
        # An engine's own folder may be closed to this user.
        with contextlib.suppress(OSError):
            free = shutil.disk_usage(known).free
            if free < needed:
                raise HostError(
                    f"the disk of {folder} has {_size(free)} free, and the run needs "
                    f"{_size(needed)}. {remedy}"
                )
            return


def choose_gpus(needs: HostRequirements) -> list[HostGpu]:
    if not needs.gpu:
        return []
    try:
        listing = ask(["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"])
    except OSError as error:
        raise HostError(
            f"its GPUs cannot be listed: {error}. Mend the NVIDIA driver, or leave `gpu` out to "
            "measure its CPU."
        ) from None
    rows = (line.split(",", 2) for line in listing.splitlines())
    gpus = [HostGpu(*map(str.strip, row)) for row in rows if len(row) == 3]
    fitting = [gpu for gpu in gpus if is_named(gpu.name, needs.gpu)]
    if len(fitting) < needs.count:
        has = " and ".join(f"{n} {name}" for name, n in Counter(g.name for g in gpus).items())
        raise HostError(
            f"it has {has or 'no GPU'}, not {needs.count} {needs.gpu}. Set `gpu` and `count` to "
            "what it has."
        )
    chosen = fitting[: needs.count]
    if len({gpu.name for gpu in fitting}) > 1:
        kinds = " and ".join(sorted({gpu.name for gpu in fitting}))
        raise HostError(f"{needs.gpu} could be either of its {kinds}. Give `gpu` in full.")
    return chosen


def is_named(name: str, asked: str) -> bool:
    """`A100-80GB` is an `NVIDIA A100-SXM4-80GB`, and `L4` is no `NVIDIA L40S`."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    known = {*words, *(word + words[index + 1] for index, word in enumerate(words[:-1]))}
    return set(re.findall(r"[a-z0-9]+", asked.lower())) <= known


def credential_files() -> dict[str, str]:
    paths = {k: os.path.expanduser(os.environ.get(k, v)) for k, v in _CREDENTIAL_FILES.items()}
    return {key: os.path.abspath(path) for key, path in paths.items() if os.path.isfile(path)}


def check_credentials(results: str) -> None:
    """Only that it has some. Whether they will do shows when they are first used."""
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


def check_secrets(needs: HostRequirements) -> None:
    for name in needs.secrets:
        if name not in os.environ:
            raise HostError(
                f"a login there has no variable {name}, for the secret env:{name}. Export it at "
                "the top of its user's ~/.bashrc."
            )


def check_shared(results: str, probe: str) -> None:
    """`probe` is a file that Airflow has just made, in a folder that the runner will write to."""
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


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:,.1f} MB"
