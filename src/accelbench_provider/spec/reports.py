"""A fleet's `report`: what follows its groups, however they ended."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.base import inside
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.values import Location, before, many, refuse_repeats, text
from accelbench_provider.spec.verdicts import RegressionOptions
from accelbench_provider.stores import absolute_location


def parse_pairs(value: Any) -> list[tuple[str, str]]:
    """`L4,A100; T4,A100`, a list of such texts, or a list of lists."""
    pairs = []
    for index, entry in enumerate(many(value)):
        is_text = not isinstance(entry, list | tuple)
        parts = re.split("[;\n]", text(entry)) if is_text else []
        for pair in [part.split(",") for part in parts if part.strip()] if is_text else [entry]:
            names = [text(name).strip() for name in pair]
            if len(names) != 2 or not all(names):
                raise SpecError(
                    f"{quoted(','.join(names))} is not a pair of devices. Write each pair like "
                    '"L4,A100" or [L4, A100].',
                    (index,),
                )
            pairs.append((names[0], names[1]))
    return list(dict.fromkeys(pairs))


def _sinks(value: Any) -> list[Any]:
    from accelbench_provider.spec.sinks import Sink, parse_sink

    sinks = []
    for index, entry in enumerate([value] if isinstance(value, Mapping | Sink) else many(value)):
        with inside(index):
            sinks.append(entry if isinstance(entry, Sink) else parse_sink(entry))
    refuse_repeats([sink.label for sink in sinks], "sinks", "Give one of them a different `name`.")
    return sinks


class ReportOptions(RegressionOptions):
    publish: Location | None = None
    device_pairs: Annotated[tuple[tuple[str, str], ...], before(parse_pairs)] = ()
    # Each a `Sink`, whose module is loaded only by the DAGs that have one.
    sinks: Annotated[tuple[Any, ...], before(_sinks)] = ()

    def anchored(self, folder: Path) -> ReportOptions:
        if self.publish is None:
            return self
        with inside("publish"):
            return self.model_copy(update={"publish": absolute_location(self.publish, folder)})

    def over(self, judging: RegressionOptions | None) -> ReportOptions:
        """Unless it says otherwise, it judges changes as the fleet's `regressions` does."""
        unset = RegressionOptions.model_fields.keys() - self.model_fields_set
        return self.model_copy(update={key: value for key, value in judging or () if key in unset})
