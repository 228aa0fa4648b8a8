"""`kind: torchbench`: the models of a TorchBench checkout.

They are measured as any other model is. `models/torchbench.py` builds them in the child process.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
from dataclasses import replace
from pathlib import Path

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.cases import NATIVE_SUFFIX, TORCHBENCH, Model
from accelbench_provider.protocol.checkout import (
    ModelFilter,
    NoCheckout,
    list_models,
    models_folder,
)
from accelbench_provider.protocol.placeholders import fill
from accelbench_provider.protocol.plan import Experiment
from accelbench_provider.protocol.records import Record
from accelbench_provider.runner.channel import Channel
from accelbench_provider.runner.multi_host import Hosts
from accelbench_provider.runner.try_result import TryResult
from accelbench_provider.runner.workloads.models.executor import ModelExecutor
from accelbench_provider.runner.workspace import PreparedWorkspace

# The libraries that a fork server imports ahead, each with its sign in a model's source.
_LIBRARIES = {
    "torchvision": rb"torchvision|framework\.vision",
    "timm": rb"\btimm\b",
    "transformers": rb"\btransformers\b|framework\.huggingface",
}


class TorchBenchExecutor(ModelExecutor):
    @classmethod
    def discover(
        cls, channel: Channel, index: int, workspace: PreparedWorkspace, scratch: Path
    ) -> tuple[Model, ...]:
        workspace.require_ready(channel)
        wanted = channel.plan.workloads[index].model_filter
        assert wanted
        try:
            return _models(wanted, fill(wanted.checkout, workspace.folders))
        except NoCheckout as error:
            if not channel.plan.emulated:
                raise
            raise SpecError(
                f"{error} An emulated run has no image: give the absolute path of a checkout on "
                "this machine, or run with --smoke."
            ) from None

    def run(self, experiment: Experiment, timeout: float, hosts: Hosts) -> TryResult:
        checkout = fill(experiment.model.checkout or "", self.workspace.folders)
        model = replace(experiment.model, checkout=checkout)
        return super().run(replace(experiment, model=model), timeout, hosts)

    def records(self, headline: Record, experiment: Experiment, result: TryResult) -> list[Record]:
        if commit := experiment.model.commit:
            headline = replace(headline, versions=headline.versions | {"torchbench_commit": commit})
        return super().records(headline, experiment, result)


def _models(wanted: ModelFilter, checkout: str) -> tuple[Model, ...]:
    commit = _commit(Path(checkout, ".git"))
    is_native = wanted.step == "native"
    params = {"params": {"step": wanted.step}} if is_native else {}
    return tuple(
        Model(
            name,
            TORCHBENCH,
            _recipe(models_folder(checkout) / name) | params,
            wanted.batch_size,
            NATIVE_SUFFIX if is_native else "",
            checkout=wanted.checkout,
            commit=commit,
        )
        for name in wanted.choose(list_models(checkout))
    )


def _recipe(folder: Path) -> dict[str, object]:
    """Hash the model's own code, so that a change to it is a change of definition."""
    source = hashlib.sha256()
    for path in sorted(folder.rglob("*.py")):
        with contextlib.suppress(OSError):
            source.update(path.read_bytes())
    entry = b""
    with contextlib.suppress(OSError):
        entry = (folder / "__init__.py").read_bytes()
    imports = [library for library, sign in _LIBRARIES.items() if re.search(sign, entry)]
    return {"source": source.hexdigest()[:12], "imports": imports}


def _commit(git: Path) -> str | None:
    """Read HEAD from .git's files: an image may lack git, and git refuses another user's repo."""
    with contextlib.suppress(OSError, ValueError):
        head = (git / "HEAD").read_text().strip()
        if not head.startswith("ref: "):
            return head
        ref = head.removeprefix("ref: ")
        if (git / ref).exists():
            return (git / ref).read_text().strip()
        lines = (git / "packed-refs").read_text().splitlines()
        return next((line.split()[0] for line in lines if line.endswith(f" {ref}")), None)
    return None
