"""Reads a model's `config.json` from the Hugging Face Hub, from its cache, or from a folder.

It takes the variables that Hugging Face's own client does: `HF_ENDPOINT`, `HF_TOKEN`,
`HF_TOKEN_PATH`, `HF_HOME`, `HF_HUB_CACHE`, `HF_HUB_OFFLINE`, `HF_HUB_ETAG_TIMEOUT` and
`HF_HUB_DISABLE_IMPLICIT_TOKEN`.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from accelbench_provider.errors import AccelbenchError, SpecError
from accelbench_provider.protocol.text import decode_text
from accelbench_provider.spec.workloads.inputs import is_secure_url

if TYPE_CHECKING:
    import requests

CONFIG = "config.json"
ENDPOINT = "https://huggingface.co"
# A classifier's config names each of its classes, which can take a few megabytes.
MAX_BYTES = 8 * 2**20
TRIES = 3
TIMEOUT = 10
MAX_TIMEOUT = 120

_COMMIT = re.compile(r"[0-9a-f]{40}")
_TRANSIENT = {429, *range(500, 600)}
_GIVE_A_TOKEN = "set HF_TOKEN where `plan` runs, or give the workload an `hf_token`"


class HubUnreachable(AccelbenchError):
    """The hub did not answer. A retry may succeed."""


@dataclass(frozen=True)
class ConfigRequest:
    """Where a config is: in a repository at a revision, or in a folder."""

    repository: str = ""
    revision: str = "main"
    # A reference to a secret.
    token: str | None = None
    folder: str | None = None


@dataclass(frozen=True)
class ConfigFile:
    text: str
    commit: str | None = None


def read_config(request: ConfigRequest, token: str | None) -> ConfigFile:
    """Read a config, and the commit that its revision stands for.

    Raises `SpecError` if it is missing or denied, and `HubUnreachable` if a retry may help.
    """
    if request.folder:
        return ConfigFile(_read_file(Path(request.folder, CONFIG)))
    if _is_set("HF_HUB_OFFLINE") or _is_set("TRANSFORMERS_OFFLINE"):
        return _from_cache(request)
    return _from_hub(request, token)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")


def _path(variable: str, default: Path) -> Path:
    return Path(os.path.expandvars(os.path.expanduser(os.environ.get(variable) or default)))


def _home() -> Path:
    return _path("HF_HOME", _path("XDG_CACHE_HOME", Path("~/.cache")) / "huggingface")


def _implicit_token() -> str | None:
    """Return the token of the variable, or else of the saved login."""
    if _is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return None
    token = os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN")
    if not token and (saved := _path("HF_TOKEN_PATH", _home() / "token")).is_file():
        token = saved.read_text()
    return (token or "").strip() or None


def _text(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise SpecError(f"{CONFIG} is over the limit of {MAX_BYTES >> 20} MiB. Remove its labels.")
    return decode_text(data, CONFIG)


def _read_file(path: Path) -> str:
    if not path.is_file():
        raise SpecError(f"there is no file {path}. Name a folder that holds the model's {CONFIG}.")
    with path.open("rb") as file:
        return _text(file.read(MAX_BYTES + 1))


def _from_cache(request: ConfigRequest) -> ConfigFile:
    cache = _path("HF_HUB_CACHE", _home() / "hub")
    folder = cache / f"models--{request.repository.replace('/', '--')}"
    ref = folder / "refs" / request.revision
    commit = ref.read_text().strip() if ref.is_file() else request.revision
    if not (path := folder / "snapshots" / commit / CONFIG).is_file():
        raise SpecError(
            f"HF_HUB_OFFLINE is set, and its {CONFIG} is not in {cache}. Unset the variable, or "
            f"run `hf download {request.repository} {CONFIG}` without it."
        )
    return ConfigFile(_read_file(path), commit)


def _from_hub(request: ConfigRequest, token: str | None) -> ConfigFile:
    import requests

    endpoint = (os.environ.get("HF_ENDPOINT") or ENDPOINT).rstrip("/")
    if not endpoint.startswith(("https://", "http://")):
        raise SpecError(f"HF_ENDPOINT is not a URL. Write it as {ENDPOINT} is, or unset it.")
    if token and not is_secure_url(endpoint):
        raise SpecError("a token is sent only over https://, and HF_ENDPOINT is not. Change that.")
    token = token or (_implicit_token() if is_secure_url(endpoint) else None)
    if token and not re.fullmatch(r"[!-~]+", token):
        raise SpecError("the token has a space or a character that is not ASCII. Copy it again.")
    seconds = os.environ.get("HF_HUB_ETAG_TIMEOUT", "")
    timeout = min(int(seconds) if seconds.isdecimal() else 0, MAX_TIMEOUT) or TIMEOUT
    host = urlsplit(endpoint).netloc.rpartition("@")[2]

    def url(revision: str) -> str:
        return f"{endpoint}/{request.repository}/resolve/{quote(revision, safe='')}/{CONFIG}"

    try:
        with _session(token) as session:
            head = session.head(url(request.revision), timeout=timeout, allow_redirects=True)
            _check(head, request, host, bool(token))
            commits = (each.headers.get("X-Repo-Commit", "") for each in (*head.history, head))
            commit = next(filter(_COMMIT.fullmatch, commits), None)
            if commit is None:
                raise SpecError(f"{host} names no commit, as a hub would. Check HF_ENDPOINT.")
            # By its commit, since a branch may have moved in between.
            with session.get(url(commit), timeout=timeout, stream=True) as reply:
                _check(reply, request, host, bool(token))
                data = b""
                for chunk in reply.iter_content(2**20):
                    if len(data := data + chunk) > MAX_BYTES:
                        break
    except requests.RequestException as error:
        raise _unreachable(host, type(error).__name__) from None
    return ConfigFile(_text(data), commit)


def _session(token: str | None) -> requests.Session:
    import requests
    from requests.adapters import HTTPAdapter, Retry

    def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    retry = Retry(
        TRIES - 1,
        backoff_factor=0.5,
        status_forcelist=_TRANSIENT,
        raise_on_status=False,
        respect_retry_after_header=False,
    )
    session = requests.Session()
    # requests drops this header when a redirect leads to another host.
    session.auth = authorize if token else None
    for scheme in ("https://", "http://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def _unreachable(host: str, cause: str) -> HubUnreachable:
    return HubUnreachable(
        f"{host} cannot be reached ({cause}). Try again, set HF_ENDPOINT to a mirror, or save the "
        f"model's {CONFIG} and name its folder, as in hf:./folder."
    )


def _check(reply: requests.Response, request: ConfigRequest, host: str, has_token: bool) -> None:
    if reply.ok:
        return
    status, code = reply.status_code, reply.headers.get("X-Error-Code")
    if status in _TRANSIENT:
        raise _unreachable(host, f"HTTP {status}")
    access = "use a token that may read it" if has_token else _GIVE_A_TOKEN
    if code == "GatedRepo":
        raise SpecError(f"the model is gated. Accept its terms on {host}, and {access}.")
    if code == "RevisionNotFound":
        raise SpecError(f"it has no revision {request.revision}. Give a branch, tag or commit.")
    if code == "EntryNotFound":
        raise SpecError(f"it has no {CONFIG}. Choose a repository for transformers or timm.")
    message = reply.headers.get("X-Error-Message", "")[:200]
    if has_token and message.startswith("Invalid credentials"):
        raise SpecError(f"{host} does not accept the token, which may have expired. Replace it.")
    # Without a token, the hub answers 401 both for a private model and for one that is not there.
    if code == "RepoNotFound" or status in (401, 404):
        raise SpecError(f"{host} has no such model. Check the name or, if it is private, {access}.")
    cause = f"HTTP {status}: {message}" if message else f"HTTP {status}"
    raise SpecError(f"{host} refused it ({cause}). Check the name, and {access}.")
