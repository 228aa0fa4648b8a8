"""Resolves a plan's source, data and `hf:` models to exact versions, once for a whole run."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from accelbench_provider.errors import SpecError
from accelbench_provider.inputs import folders, git, hub
from accelbench_provider.inputs.model_configs import with_config
from accelbench_provider.protocol import bundles, codec, datasets
from accelbench_provider.protocol import secret_references as references
from accelbench_provider.protocol.cases import Model
from accelbench_provider.protocol.language_models import check_models
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.protocol.workspace import (
    Bundle,
    Dataset,
    Revision,
    SourceRequest,
    Workspace,
)
from accelbench_provider.spec.trust import Trust

if TYPE_CHECKING:
    from accelbench_provider.auth.google import GoogleAccess

T = TypeVar("T")


def _no_google() -> GoogleAccess:
    raise SpecError("Secret Manager cannot be reached from here.")


@dataclass(frozen=True)
class _Commits:
    commits: tuple[str, ...]
    trust: Trust | None = None


@dataclass(frozen=True)
class Pinner:
    """Fetches source and data into the run's shared files. The first target to ask decides."""

    files: GroupFiles
    project: str | None = None
    google: Callable[[], GoogleAccess] = _no_google
    # Returns the password of an Airflow connection.
    password: Callable[[str], str | None] = lambda connection: None
    # With None, each source's own repository is trusted.
    trust: Trust | None = None

    def fetch_ahead(self, plan: Plan, is_remote: bool) -> None:
        """Do the part of `pinned` that needs no Airflow connection, to find errors early."""
        for workspace in (workload.workspace for workload in plan.workloads):
            _check_variables(workspace, is_remote)
            if data := workspace.data:
                if plan.emulated and data.location.startswith("gs://") and data.count != 0:
                    raise SpecError(f"data: --emulate has no {data.location}. Give a folder.")
                self._data(data, plan, is_remote)
            source = workspace.source
            if source and _needs_no_connection(source.token):
                self.revision(source)
        requests = (model.recipe.get("hub", {}) for w in plan.workloads for model in w.models)
        if all(_needs_no_connection(request.get("token")) for request in requests):
            self._with_configs(plan)

    def pinned(self, plan: Plan, is_remote: bool) -> Plan:
        plan = self._with_configs(plan)
        workloads = tuple(
            replace(workload, workspace=self._workspace(workload.workspace, plan, is_remote))
            for workload in plan.workloads
        )
        return replace(plan, workloads=workloads)

    def revision(self, source: SourceRequest) -> Revision:
        """Fetch a source once for the run, so that a branch cannot move between targets."""
        found = self._once("source", source, Revision, lambda: self._fetch(source))
        # Also store it under its id, so that a request by id does not fetch it again.
        return self._once("source", replace(source, ref=found.id), Revision, lambda: found)

    def untrusted(self, source: SourceRequest, commits: Sequence[str]) -> tuple[str, ...]:
        """Return those of a source's commits that the run does not trust."""
        trust = self.trust or Trust((source,))
        request = _Commits(tuple(dict.fromkeys(commits)), trust)

        def find() -> _Commits:
            left = [commit for commit in request.commits if commit not in trust.vouched]
            # The source's own repository goes first, so that the others are seldom asked.
            for own in sorted(trust.repositories, key=lambda own: own.git != source.git):
                left = left and self._unreached(own, left)
            return _Commits(tuple(left))

        return self._once("untrusted", request, _Commits, find).commits

    def _unreached(self, own: SourceRequest, commits: list[str]) -> list[str]:
        if own.folder:
            if not Path(own.folder, ".git").exists():
                return commits
            own = SourceRequest(git=own.folder)
        with tempfile.TemporaryDirectory(prefix="accelbench-") as folder:
            return git.unreached(own, self._token_of(own), Path(folder), commits)

    def commits_between(self, source: SourceRequest, good: str, bad: str) -> list[tuple[str, str]]:
        with tempfile.TemporaryDirectory(prefix="accelbench-") as folder:
            return git.commits_between(source, self._token_of(source), Path(folder), good, bad)

    def _with_configs(self, plan: Plan) -> Plan:
        """Give each `hf:` model its config. Raises if the models can do nothing that is asked."""
        workloads = tuple(
            replace(workload, models=tuple(map(self._with_config, workload.models)))
            for workload in plan.workloads
        )
        plan = replace(plan, workloads=workloads)
        check_models(plan)
        return plan

    def _with_config(self, model: Model) -> Model:
        if "hub" not in model.recipe:
            return model
        request = hub.ConfigRequest(**model.recipe["hub"])

        def read() -> hub.ConfigFile:
            token = request.token and self.token(request.token, "hf_token")
            file = hub.read_config(request, token)
            # A config that is refused is not stored, so that a cleared task reads it again.
            with_config(model, file)
            return file

        try:
            return with_config(model, self._once("config", request, hub.ConfigFile, read))
        except PermissionError as error:
            raise SpecError(f"{model.name}: cannot read {error.filename}. Allow that.") from None
        except (SpecError, hub.HubUnreachable) as error:
            raise type(error)(f"{model.name}: {error}") from None

    def _token_of(self, source: SourceRequest) -> str | None:
        return source.token and self.token(source.token)

    def _workspace(self, workspace: Workspace, plan: Plan, is_remote: bool) -> Workspace:
        secrets = {
            key: references.full_reference(reference, self.project)
            for key, reference in workspace.secrets.items()
        }
        workspace = replace(workspace, secrets=secrets)
        _check_variables(workspace, is_remote)
        schemes = {references.split(reference)[0] for reference in secrets.values()}
        if plan.emulated and references.SECRET_MANAGER in schemes:
            workspace = replace(workspace, secrets_endpoint=self.google().endpoint("secretmanager"))
        if workspace.data:
            workspace = replace(workspace, data=self._data(workspace.data, plan, is_remote))
        if workspace.source:
            workspace = replace(workspace, revision=self.revision(workspace.source))
        return workspace

    def _once(self, what: str, request: Any, kind: type[T], make: Callable[[], T]) -> T:
        """Return the run's stored result for this request, first storing `make()` if needed."""
        name = f"{what}-{codec.digest(dataclasses.asdict(request))}.json"
        if self.files.read_shared(name) is None:
            self.files.create_shared(name, codec.encode(make()))
        return codec.decode(kind, self.files.read_shared(name) or b"", name)

    def _fetch(self, source: SourceRequest) -> Revision:
        pack = functools.partial(bundles.pack, write=self.files.create_shared)
        with _reading("source"), contextlib.ExitStack() as stack:
            if source.folder:
                folder = Path(source.folder).resolve()
                names, left_out = folders.source_files(folder, self.files.store.url)
                return Revision(folders.folder_id(folder, names), pack(folder, names), left_out)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="accelbench-")))
            token = self._token_of(source)
            commit = git.check_out(source, token, folder, lambda c: not self.untrusted(source, [c]))
            what = f"source: {source.git}"
            names = folders.within_limits(folder, folders.all_paths(folder), what)
            return Revision(commit, pack(folder, names))

    def _data(self, dataset: Dataset, plan: Plan, is_remote: bool) -> Dataset:
        is_on_s3 = dataset.location.startswith("s3://") and dataset.count != 0
        if plan.emulated and is_on_s3 and not references.is_loopback(dataset.endpoint):
            raise SpecError(
                f"data: an emulated run never reaches {dataset.location}. Give a folder, or the "
                "`endpoint` of a server on this machine."
            )
        if "://" in dataset.location:
            return dataset
        if is_remote:
            bundle = self._once("data", dataset, Bundle, lambda: self._pack(dataset))
            return replace(dataset, bundle=bundle)
        datasets.choose(dataset, datasets.list_folder(dataset.location))
        return dataset

    def _pack(self, dataset: Dataset) -> Bundle:
        with _reading("data"):
            files = dict(datasets.choose(dataset, datasets.list_folder(dataset.location)))
            if sum(files.values()) > bundles.MAX_BYTES or len(files) > bundles.MAX_FILES:
                raise SpecError(
                    f"data: {dataset.location} is over the limit of {bundles.MAX_BYTES >> 30} GiB "
                    f"and {bundles.MAX_FILES:,} files for a folder that is sent to a machine. "
                    "Set `count` or `max_size`, or put it in a bucket."
                )
            folder = Path(dataset.location)
            return bundles.pack(folder, files, self.files.create_shared, follow=True)

    def token(self, reference: str, key: str = "source") -> str:
        scheme, name = references.split(references.full_reference(reference, self.project))
        if scheme == references.SECRET_MANAGER:
            access = self.google()
            with access.session() as session:
                endpoint = access.endpoint("secretmanager")
                value: str | None = references.access(name, session, endpoint)
        else:
            value = self.password(name) if scheme == references.CONNECTION else os.environ.get(name)
        if not value or not value.strip():
            raise SpecError(f"{key}: the token {reference} is not set where `plan` runs. Set it.")
        return value.strip()


def _needs_no_connection(token: str | None) -> bool:
    return references.split(token or "")[0] in ("", references.ENVIRONMENT)


def _check_variables(workspace: Workspace, is_remote: bool) -> None:
    # An SSH host reads these variables from its own environment, so Airflow need not have them.
    if is_remote:
        return
    for scheme, name in map(references.split, workspace.secrets.values()):
        if scheme == references.ENVIRONMENT and not os.environ.get(name):
            raise SpecError(f"secrets: the variable {name} is not set where `plan` runs. Set it.")


@contextlib.contextmanager
def _reading(key: str) -> Iterator[None]:
    try:
        yield
    except (PermissionError, FileNotFoundError) as error:
        raise SpecError(f"{key}: cannot read {error.filename}: {error.strerror}.") from None
