"""Unpacks another container image into a folder, in order to use its Python.

A container cannot start another, and on GKE two cannot share a GPU. So a side that is an image
brings its interpreter and packages, and runs on the system libraries of the runner's own image.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import urlsplit

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.comparison import Layer

# Where the Dockerfile notes which interpreter it chose.
INTERPRETER = "opt/accelbench/interpreter"
TRIES = 4

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_ACCESS_REMEDY = (
    "Keep the image in Artifact Registry or ECR, and grant the machine "
    "roles/artifactregistry.reader or AmazonEC2ContainerRegistryReadOnly."
)


def unpack(layers: Sequence[Layer], root: Path, check_time: Callable[[], None]) -> str:
    """Download and unpack an image's layers into `root`. Returns the path of its interpreter."""
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    root = root.resolve()
    for layer in layers:
        with tempfile.TemporaryFile(dir=root.parent) as file:
            _download(layer, file, check_time)
            try:
                with tarfile.open(fileobj=file) as archive:
                    _apply(archive, root)
            except tarfile.TarError as error:
                raise SpecError(f"cannot unpack {layer.url}: {error} Push it with gzip.") from None
    if not (root / INTERPRETER).is_file():
        raise SpecError("the image has no accelbench runner. Add it with `accelbench image build`.")
    python = root / (root / INTERPRETER).read_text().strip().lstrip("/")
    with contextlib.suppress(FileNotFoundError):
        settings = python.parents[1] / "pyvenv.cfg"
        settings.write_text(
            re.sub(r"(?m)^home = ", lambda m: f"{m[0]}{root}", settings.read_text())
        )
    return str(python)


def _download(layer: Layer, file: IO[bytes], check_time: Callable[[], None]) -> None:
    """Download a layer into `file`, and check its digest.

    The retries are ours, since urllib3's cover neither a body that is cut short nor a wrong digest.
    """
    for tries in range(1, TRIES + 1):
        file.seek(0)
        file.truncate()
        whole = hashlib.sha256()
        try:
            with _session(layer.url) as session:
                answer = session.get(layer.url, stream=True, timeout=60)
                if answer.status_code in (401, 403, 404):
                    raise SpecError(f"{layer.url} answers {answer.status_code}. {_ACCESS_REMEDY}")
                answer.raise_for_status()
                for part in answer.iter_content(2**22):
                    check_time()
                    whole.update(part)
                    file.write(part)
            if f"sha256:{whole.hexdigest()}" != layer.digest:
                raise OSError(f"{layer.url} does not match its digest")
            file.seek(0)
            return
        except OSError:
            if tries == TRIES:
                raise
            check_time()
            time.sleep(2**tries / 2)


def _session(url: str) -> Any:
    """Return a session for the registry. A cloud's token goes only to that cloud's registry."""
    import requests

    host = urlsplit(url).hostname or ""
    if re.search(r"(^|\.)(pkg\.dev|gcr\.io)$", host):
        import google.auth
        from google.auth.transport.requests import AuthorizedSession

        authorized: Any = AuthorizedSession
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        return authorized(google.auth.default(scopes)[0])
    session = requests.Session()
    if ecr := re.fullmatch(r"\d{12}\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com", host):
        session.headers["Authorization"] = f"Basic {_ecr_token(ecr[1])}"
    return session


def _ecr_token(region: str) -> str:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    # Few tries, since `_download` repeats the whole login.
    config = Config(read_timeout=20, retries={"mode": "standard", "total_max_attempts": 3})
    try:
        client = boto3.Session().client("ecr", region_name=region, config=config)
        granted = client.get_authorization_token()
    except ClientError as error:
        raise SpecError(f"cannot log in to ECR: {error}. {_ACCESS_REMEDY}") from None
    except BotoCoreError as error:
        raise OSError(f"cannot log in to ECR: {error}") from error
    return str(granted["authorizationData"][0]["authorizationToken"])


def _apply(archive: tarfile.TarFile, root: Path) -> None:
    """Extract a layer. As the OCI specification says, its whiteouts hide only earlier layers."""
    members = archive.getmembers()
    for member in members:
        path = _within(root, member.name)
        if path.name == _OPAQUE:
            for child in list(path.parent.glob("*")):
                _remove(child)
        elif path.name.startswith(_WHITEOUT):
            _remove(_within(root, f"{member.name}/../{path.name.removeprefix(_WHITEOUT)}"))
    for member in members:
        path = _within(root, member.name)
        if path.name.startswith(_WHITEOUT) or path == root:
            continue
        if not (member.isdir() and path.is_dir()):
            _remove(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.isdir():
            path.mkdir(exist_ok=True)
        elif member.issym():
            is_absolute = member.linkname.startswith("/")
            path.symlink_to(f"{root}{member.linkname}" if is_absolute else member.linkname)
        elif member.islnk():
            os.link(_within(root, member.linkname), path, follow_symlinks=False)
        elif member.isfile() and (content := archive.extractfile(member)):
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(member.mode & 0o755 | 0o600)
            # Python discards bytecode if its source's modification time has changed.
            os.utime(path, (member.mtime, member.mtime))


def _within(root: Path, name: str) -> Path:
    """Return a member's path under `root`. Raises `SpecError` if a link leads out of it."""
    path = root / PurePosixPath(os.path.normpath(f"/{name.lstrip('/')}")).relative_to("/")
    if path != root and not Path(os.path.realpath(path.parent)).is_relative_to(root):
        raise SpecError(f"the image has a link that leads {name} out of it.")
    return path


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
