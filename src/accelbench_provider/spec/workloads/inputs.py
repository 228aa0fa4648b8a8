"""What a workload brings to its machine: `source`, `data`, `secrets`, `setup` and `build`.

A value here may name parameters, as in `ref: "{branch}"`. It is checked once they are filled in.
Likewise a template is checked once `plan` has rendered it.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from pydantic import BeforeValidator, model_validator
from typing_extensions import Self

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.placeholders import fill, placeholders
from accelbench_provider.protocol.secret_references import is_loopback
from accelbench_provider.spec.base import Converted, Deferred, Spec, field, inside, validator
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.templates import (
    TEMPLATE_PATTERN,
    TEMPLATED,
    RuntimeValue,
    Template,
    is_runtime_value,
)
from accelbench_provider.spec.values import (
    OneOrMany,
    StrPath,
    TextOrTemplate,
    before,
    many,
    parse_size,
    schema_of,
    text,
)
from accelbench_provider.stores import split_bucket_url

if TYPE_CHECKING:
    from accelbench_provider.protocol.workspace import Dataset, SourceRequest


_NAME = r"[\w-]{1,255}"
# For each kind of secret reference: the pattern of its names, and an example.
_REFERENCES = {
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


def _reference(*schemes: str) -> Callable[[Any], str]:
    """Make a validator for a reference to a secret, such as `env:NAME`, in one of `schemes`."""

    def check(value: Any) -> str:
        if isinstance(value, Mapping) and len(value) == 1:
            # With a space after the colon, YAML reads the reference as a mapping.
            value = ":".join(map(str, *value.items()))
        scheme, _, name = (part.strip() for part in str(value).partition(":"))
        scheme = scheme.lower().replace("_", "-")
        if scheme in schemes and re.fullmatch(_REFERENCES[scheme][0], name, re.ASCII):
            return f"{scheme}:{name}"
        # The message leaves the value out, since it may be the secret itself.
        examples = ", ".join(_REFERENCES[scheme][1] for scheme in schemes)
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


def _unless_parameter(check: Callable[[Any], Any]) -> BeforeValidator:
    """Apply `check` only to a value with no `{parameter}` left in it."""

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping) and list(value.values()) == [None]:
            raise SpecError(f'put a parameter in quotes: "{{{next(iter(value))}}}".')
        return value if isinstance(value, str) and placeholders(value) else check(value)

    return before(convert)


def _folder_or_url(value: Any) -> str:
    place = text(value).strip()
    if not place or not place.isprintable() or place.startswith("-"):
        raise SpecError(f"{quoted(value)} is not a folder or a URL.")
    return place


def _without_password(value: Any) -> str:
    url = _folder_or_url(value)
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
    place = _folder_or_url(value)
    if "://" in place:
        raise SpecError(f"{quoted(value)} is not a folder. Give a repository as `source`.")
    return place


Secrets = Annotated[dict[str, str], before(_secrets)]
Token = Annotated[str, before(_reference("secret-manager", "connection", "env"))]
ShellLines = Annotated[tuple[str, ...], before(_shell_lines)]
Workdir = Annotated[str, before(_workdir)]
Texts = Annotated[tuple[str, ...], before(lambda value: [text(item) for item in many(value)])]
_Globs = Annotated[tuple[Annotated[str, before(text), TEMPLATED], ...], before(many)]
_FILLED_IN = rf".*\{{\w+\}}.*|{TEMPLATE_PATTERN}"
_Number = Annotated[
    Any,
    _unless_parameter(_whole_number),
    schema_of("whole number", rf"\d+|{_FILLED_IN}", "integer"),
    TEMPLATED,
]
_Size = Annotated[
    Any,
    _unless_parameter(parse_size),
    schema_of("size", rf"[\d.]+ ?[A-Za-z]+|{_FILLED_IN}"),
    TEMPLATED,
]


class _Input(Spec):
    """A spec whose values may name the workload's parameters."""

    def parameters(self, *keys: str) -> set[str]:
        """Return the parameters that its values name. With `keys`, look only at those fields."""
        values = (v for key, v in self if not keys or key in keys)
        texts = (item for value in values for item in many(value) if isinstance(item, str))
        return {name for item in texts for name in placeholders(item)}

    def filled(self, params: Mapping[str, Any]) -> Self:
        """Return a validated copy with `params` filled in. Raises if any other is named."""

        def filled(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(filled, value))
            is_text = isinstance(value, str) and not isinstance(value, Template)
            return fill(value, params) if is_text else value

        if not self.parameters():
            return self
        changed = self.changed(**{key: filled(value) for key, value in self})
        texts = (item for _, value in changed for item in many(value) if isinstance(item, str))
        for name in (n for t in texts if not isinstance(t, Template) for n in placeholders(t)):
            raise SpecError(f"{{{name}}} is not a parameter. Add it to `params`.")
        return changed


class Source(_Input):
    """The code under test: a git repository at a branch, tag or commit, or a folder."""

    git: Converted[Annotated[str, _unless_parameter(_without_password)] | None, StrPath] = field(
        default=None
    )
    """The repository's URL or path. An SSH URL uses the keys of whoever runs `plan`.

    `plan` resolves the ref once for all targets, and leaves a shallow clone in the results
    location. So `plan` needs git, and a machine needs neither git nor the token. A commit that no
    branch or tag of the fleet's own repository reaches is untrusted.
    """
    ref: Converted[Annotated[Any, _unless_parameter(_ref), TEMPLATED], TextOrTemplate | float] = (
        field(default=None)
    )
    """A branch, a tag, a commit or a ref such as `refs/pull/12/head`. The default is `HEAD`.

    It may be a template, such as the output of a task that picks the commit.
    """
    token: Token | None = None
    """A reference to a secret that holds `TOKEN` or `USER:TOKEN`, for an https:// URL.

    Write `connection:ID` for an Airflow connection's login and password, `secret-manager:NAME` or
    `env:VARIABLE`. If a parameter moves `git` to another host, the token is not sent there.
    """
    submodules: bool = False
    """Whether to fetch the repository's submodules too."""
    folder: Converted[Annotated[str, _unless_parameter(_workdir)] | None, StrPath] = field(
        default=None
    )
    """A folder to copy, in place of `git`.

    What git ignores is left out, as are virtual environments and these:

    - Environment files: `.env*` and `*.env`.
    - Keys, such as `*.pem`, `*.key`, `*.p12`, `id_ed25519`, and any file of up to 64 KiB that
      begins as a private key does.
    - Credentials, such as `.netrc`, `.pypirc`, `.ssh/`, `.aws/`, `credentials.json`,
      `secrets.yaml`, and JSON of up to 64 KiB with a `private_key` or a `refresh_token`.
    - The results location, and any other folder that holds accelbench's runs.

    `accelbench plan` and the run's log name the first 50. None is part of the source's hash. A file
    that git tracks is kept, unless it is in this run's results location.
    """

    @model_validator(mode="after")
    @validator
    def _is_one_or_the_other(self) -> Self:
        if (self.git is None) == (self.folder is None):
            raise SpecError("give either `git` or `folder`.")
        for key in ("ref", "token", "submodules") if self.folder else ():
            if getattr(self, key):
                raise SpecError(f"{key} goes with `git`, which may also be a folder.", (key,))
        if self.token and not self.parameters("git") and not is_secure_url(str(self.git)):
            raise SpecError("a token goes with an https:// URL.", ("token",))
        return self

    def planned(self, home: Path) -> "SourceRequest":
        """Return the source as a plan stores it, with relative paths taken from `home`."""
        from accelbench_provider.protocol.workspace import SourceRequest

        git = self.git
        if git and "://" not in git and not _SCP_LIKE.match(git):
            git = _anchored(git, home)
        folder = self.folder and _anchored(self.folder, home)
        return SourceRequest(git, self.ref, self.token, self.submodules, folder)


class Data(_Input):
    """Files to stage on the machine, from a bucket or a folder.

    Files are chosen in the order of a hash of their names. So every run gets the same ones, and a
    larger `count` only adds to them. A hash of their names and contents is recorded as
    `dataset_version`. Each value may be a template.
    """

    location: Converted[
        Annotated[str, _unless_parameter(_data_location), TEMPLATED], StrPath | RuntimeValue
    ]
    """`gs://bucket/prefix`, `s3://bucket/prefix` or a folder, with up to 1,000,000 files.

    The machine reads a bucket as its own account. For S3 it uses the `AWS_*` variables of `secrets`
    and `env`, or else boto3's usual places, and a local target needs the `aws` extra. A folder for
    a cloud target may have 2 GiB and 200,000 files.
    """
    include: Converted[_Globs, OneOrMany[TextOrTemplate]] = field(default=())
    """Globs for the names of the files to take. The default is all."""
    count: Converted[_Number, int | TextOrTemplate] = field(default=None)
    """The most files to stage. 0 stages none."""
    max_file_size: Converted[_Size, int | TextOrTemplate] = field(default=None)
    """The largest file to take, such as `25MB`."""
    max_size: Converted[_Size, int | TextOrTemplate] = field(default=None)
    """The most to stage in all, such as `2GiB`."""
    seed: Converted[_Number, int | TextOrTemplate] = field(default=0)
    """Another seed gives another choice of files."""
    endpoint: Converted[Annotated[Any, _unless_parameter(_endpoint), TEMPLATED], TextOrTemplate] = (
        field(default=None)
    )
    """The URL of a store other than Amazon's that speaks S3."""

    @model_validator(mode="after")
    @validator
    def _endpoint_is_used(self) -> Self:
        is_known = not (self.parameters() or isinstance(self.location, Template))
        if self.endpoint and is_known and not self.location.startswith("s3://"):
            raise SpecError("an endpoint goes with an s3:// location.", ("endpoint",))
        return self

    def planned(self, home: Path) -> "Dataset":
        """Return the data as a plan stores it, with a relative folder taken from `home`."""
        from accelbench_provider.protocol.workspace import Dataset

        location = self.location if "://" in self.location else _anchored(self.location, home)
        return replace(Dataset(**dict(self)), location=location)


def is_secure_url(url: str) -> bool:
    """Tell whether a token may be sent to the URL: it is https, or http on loopback."""
    return url.startswith("https://") or (url.startswith("http://") and is_loopback(url))


def _anchored(path: str, home: Path) -> str:
    return os.path.normpath(home / os.path.expanduser(path))


def _source(value: Any) -> Any:
    """Expand a bare URL or path to the mapping that `Source` takes."""
    if not isinstance(value, str | os.PathLike):
        return value
    place = str(value).strip()
    is_git = "://" in place or _SCP_LIKE.match(place) or PurePosixPath(place).suffix == ".git"
    return {"git" if is_git or placeholders(place) else "folder": place}


def _data(value: Any) -> Any:
    is_location = isinstance(value, str | os.PathLike) or is_runtime_value(value)
    return {"location": value} if is_location else value


AnySource = Annotated[Deferred[Source], before(_source)]
AnyData = Annotated[Deferred[Data], before(_data)]
