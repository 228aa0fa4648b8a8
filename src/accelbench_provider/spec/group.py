"""What one task group is asked to measure, before the trigger form is applied."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from accelbench_provider.protocol.placeholders import PLACEHOLDERS, fill
from accelbench_provider.spec.base import Spec
from accelbench_provider.spec.targets import Target
from accelbench_provider.spec.templates import Template, TemplatedValue, has_jinja
from accelbench_provider.spec.workloads import Workload

if TYPE_CHECKING:
    from accelbench_provider.spec.verdicts import ComparisonOptions


@dataclass(frozen=True)
class Group:
    """The workloads and the target of one call of `benchmark`."""

    workloads: tuple[Workload, ...]
    target: Target
    comparison: ComparisonOptions | None = None

    def templates(self) -> list[TemplatedValue]:
        """List its templates. A workload's number leads their places if it has several."""
        names = {*PLACEHOLDERS, *(key for workload in self.workloads for key in workload.params)}
        found = list(_templates(("target",), self.target))
        for number, workload in enumerate(self.workloads):
            found += _templates((f"workloads[{number}]",) if self.workloads[1:] else (), workload)
        # For a parameter or a placeholder, `{{name}}` is not Jinja: it stands for `{name}`.
        words = dict.fromkeys(names, "word")
        return [TemplatedValue(p, text, names) for p, text in found if has_jinja(fill(text, words))]


def _templates(path: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], Template]]:
    if isinstance(value, Template):
        yield path, value
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            if isinstance(item, Template):
                yield (*path[:-1], f"{path[-1]}[{index}]"), item
    elif isinstance(value, Spec | dict):
        for key, item in (value if isinstance(value, dict) else vars(value)).items():
            if item:
                yield from _templates((*path, key), item)
