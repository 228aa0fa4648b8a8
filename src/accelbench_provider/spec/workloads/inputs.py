"""What a workload brings to its machine: `source`, `data`, `secrets`, `setup` and `build`.

A value here may name parameters, as in `ref: "{branch}"`. It is checked once they are filled in.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BeforeValidator, model_validator

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol import workspace as wire
from accelbench_provider.protocol.programs import fill, placeholders
from accelbench_provider.protocol.secret_references import is_loopback
from accelbench_provider.spec.base import Spec, inside, validator
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.values import before, many, parse_size, text
from accelbench_provider.stores import split_bucket_url

T = TypeVar("T", bound="_Input")

_NAME = r"[\w-]{1,255}"
# Where a secret can be kept, how it is named there, and an example.
_KEEPERS = {
    "secret-manager": (
        rf"{_NAME}|projects/[\w.:-]+/secrets/{_NAME}(/versions/(\d+|latest))?",
        "secret-manager:wandb-key",
    ),
    "aws-secrets-manager": (
        r"(arn:aws[a-z-]*:secretsmanager:[a-z0-9-]+:\d{12}:secret:)?[\w/+=.@-]{1,519}(#[ -~]+)?",
        "aws-secrets-manager:prod/wandb#key",
    ),
    "kubernetes": (r"[a-z0-9][a-z0-9.-]{0,252}/[\w.-]{1,253}", "kubernetes:wandb/api-key"),
    "env": (r"[A-Za-z_]\w*", "env:WANDB_API_KEY"),
    "connection": (r"[\w.-]+", "connection:github"),
}
_SCP_LIKE = re.compile(r"[\w.-]+@[\w.-]+:")


def _reference(*keepers: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        if isinstance(value, Mapping) and len(value) == 1:
            # What YAML makes of a space after the colon.
            value = ":".join(map(str, *value.items()))
        keeper, _, name = (part.strip() for part in str(value).partition(":"))
        keeper = keeper.lower().replace("_", "-")
        if keeper in keepers and re.fullmatch(_KEEPERS[keeper][0], name, re.ASCII):
            return f"{keeper}:{name}"
        # Never quoted, since it may be the secret itself.
        examples = ", ".join(_KEEPERS[keeper][1] for keeper in keepers)
        raise SpecError(f"give a reference to the secret, and never its value: {examples}.")

    return check


def _secrets(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise SpecError("give a mapping, such as `WANDB_API_KEY: secret-manager:wandb-key`.")
    check = _reference("secret-manager", "aws-secrets-manager", "kubernetes", "env")
    references = {}
    for variable, reference in value.items():
        with inside(variable):
            if not re.fullmatch(r"[A-Za-z_]\w*", str(variable), re.ASCII):
                raise SpecError("each key is the name of a variable, such as WANDB_API_KEY.")
            references[str(variable)] = check(reference)
    return references


def _shell_lines(value: Any) -> list[str]:
    lines = []
    for index, line in enumerate(many(value)):
        with inside(index):
            if isinstance(line, Mapping):
                raise SpecError("a command with ': ' in it needs quotes around it.")
            lines.append(line := text(line))
            if not line.strip() or line.startswith("-"):
                raise SpecError(
                    f"{quoted(line)} is not a command. Each entry is a whole line for the shell, "
                    "such as `pip install -e .`."
                )
    return lines


def _once_filled(check: Callable[[Any], Any]) -> BeforeValidator:
    def convert(value: Any) -> Any:
        if isinstance(value, Mapping) and list(value.values()) == [None]:
            raise SpecError(f'put a parameter in quotes: "{{{next(iter(value))}}}".')
        return value if isinstance(value, str) and placeholders(value) else check(value)

    return before(convert)


def _place(value: Any) -> str:
    place = text(value).strip()
    if not place or not place.isprintable() or place.startswith("-"):
        raise SpecError(f"{quoted(value)} is not a folder or a URL.")
    return place


def _without_password(value: Any) -> str:
    url = _place(value)
    try:
        parts = urlsplit(url)
    except ValueError:
        raise SpecError("this is not a URL.") from None
    if parts.password or (parts.username and parts.scheme.startswith("http")):
        raise SpecError("this URL holds a login, which would be stored. Give it as a secret.")
    return url


def _ref(value: Any) -> str | None:
    ref = text(value).strip()
    if ref and (not re.fullmatch(r"[^-+\s:~^?*\[\\][^\s:~^?*\[\\]*", ref) or ".." in ref):
        raise SpecError(f"{quoted(value)} is not the name of a branch, a tag or a commit.")
    return ref or None


def _data_location(value: Any) -> str:
    place = _without_password(value)
    scheme, has_scheme, _ = place.partition("://")
    if not has_scheme:
        return place
    if scheme.lower() not in ("gs", "s3"):
        raise SpecError(
            f"{quoted(place)}: give a folder, gs://bucket/prefix or s3://bucket/prefix."
        )
    return f"{scheme.lower()}://" + "/".join(filter(None, split_bucket_url(place)))


def _endpoint(value: Any) -> str | None:
    url = _without_password(value) if str(value).strip() else None
    if url and not re.match(r"https?://[^/]", url):
        raise SpecError(f"{quoted(value)} is not a URL. Write it like https://s3.example.com.")
    return url


def _whole_number(value: Any) -> int:
    if isinstance(value, bool) or not re.fullmatch(r"\d{1,9}", str(value).strip(), re.ASCII):
        raise SpecError(f"{quoted(value)} is not a whole number.")
    return int(value)


def _workdir(value: Any) -> str:
    place = _place(value)
    if "://" in place:
        raise SpecError(f"{quoted(value)} is not a folder. Give a repository as `source`.")
    return place


Secrets = Annotated[dict[str, str], before(_secrets)]
Token = Annotated[str, before(_reference("secret-manager", "connection", "env"))]
ShellLines = Annotated[tuple[str, ...], before(_shell_lines)]
Workdir = Annotated[str, before(_workdir)]
Texts = Annotated[tuple[str, ...], before(lambda value: [text(item) for item in many(value)])]
_Number = Annotated[Any, _once_filled(_whole_number)]
_Size = Annotated[Any, _once_filled(parse_size)]


class _Input(Spec):
    def parameters(self, *keys: str) -> set[str]:
        """Those that its values name, or the values of some keys."""
        values = (v for key, v in self if not keys or key in keys)
        texts = (item for value in values for item in many(value) if isinstance(item, str))
        return {name for item in texts for name in placeholders(item)}

    def filled(self: T, params: Mapping[str, Any]) -> T:
        def filled(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(filled, value))
            return fill(value, params) if isinstance(value, str) else value

        if not self.parameters():
            return self
        changed = self.changed(**{key: filled(value) for key, value in self})
        for name in sorted(changed.parameters()):
            raise SpecError(f"{{{name}}} is not a parameter. Add it to `params`.")
        return changed


class Source(_Input):
    """A git repository at a branch, tag or commit, or a folder."""

    git: Annotated[str, _once_filled(_without_password)] | None = None
    ref: Annotated[Any, _once_filled(_ref)] = None
    token: Token | None = None
    submodules: bool = False
    folder: Annotated[str, _once_filled(_workdir)] | None = None

    @model_validator(mode="after")
    @validator
    def _is_one_or_the_other(self) -> Source:
        if (self.git is None) == (self.folder is None):
            raise SpecError("give either `git` or `folder`.")
        for key in ("ref", "token", "submodules") if self.folder else ():
            if getattr(self, key):
                raise SpecError(f"{key} goes with `git`, which may also be a folder.", (key,))
        if self.token and not self.parameters("git") and not is_on_the_web(str(self.git)):
            raise SpecError("a token goes with an https:// URL.", ("token",))
        return self

    def planned(self, home: Path) -> wire.SourceRequest:
        git = self.git
        if git and "://" not in git and not _SCP_LIKE.match(git):
            git = _anchored(git, home)
        folder = self.folder and _anchored(self.folder, home)
        return wire.SourceRequest(git, self.ref, self.token, self.submodules, folder)


class Data(_Input):
    """Files from a bucket or a folder, the same ones on every run."""

    location: Annotated[str, _once_filled(_data_location)]
    include: Texts = ()
    count: _Number = None
    max_file_size: _Size = None
    max_size: _Size = None
    seed: _Number = 0
    endpoint: Annotated[Any, _once_filled(_endpoint)] = None

    @model_validator(mode="after")
    @validator
    def _endpoint_is_used(self) -> Data:
        if self.endpoint and not self.parameters() and not self.location.startswith("s3://"):
            raise SpecError("an endpoint goes with an s3:// location.", ("endpoint",))
        return self

    def planned(self, home: Path) -> wire.Dataset:
        location = self.location if "://" in self.location else _anchored(self.location, home)
        return replace(wire.Dataset(**dict(self)), location=location)


def is_on_the_web(url: str) -> bool:
    return url.startswith("https://") or (url.startswith("http://") and is_loopback(url))


def _anchored(path: str, home: Path) -> str:
    return os.path.normpath(home / os.path.expanduser(path))


def _source(value: Any) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value
    place = str(value).strip()
    is_git = "://" in place or _SCP_LIKE.match(place) or PurePosixPath(place).suffix == ".git"
    return {"git" if is_git or placeholders(place) else "folder": place}


def _data(value: Any) -> Any:
    return {"location": value} if isinstance(value, str | os.PathLike) else value


AnySource = Annotated[Source, before(_source)]
AnyData = Annotated[Data, before(_data)]
