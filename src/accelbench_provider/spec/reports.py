"""A fleet's `report`: the options of the report that follows its benchmarks, however they ended."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typing_extensions import Self

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.base import Converted, field, inside
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.values import (
    Location,
    OneOrMany,
    Strings,
    StrPath,
    before,
    many,
    refuse_repeats,
    text,
)
from accelbench_provider.spec.verdicts import RegressionOptions
from accelbench_provider.stores import absolute_location


def parse_pairs(value: Any) -> list[tuple[str, str]]:
    """Parse pairs of devices from `L4,A100; T4,A100`, a list of such texts, or a list of lists."""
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
    """Parse one or more sinks. Their module is imported only by the DAGs that have one."""
    from accelbench_provider.spec.sinks import Sink, parse_sink

    sinks = []
    for index, entry in enumerate([value] if isinstance(value, Mapping | Sink) else many(value)):
        with inside(index):
            sinks.append(entry if isinstance(entry, Sink) else parse_sink(entry))
    refuse_repeats([sink.label for sink in sinks], "sinks", "Give one of them a different `name`.")
    return sinks


class ReportOptions(RegressionOptions):
    """Where a report goes and what it shows.

    `threshold` and `metrics` default to those of the fleet's `regressions`.
    """

    publish: Converted[Location | None, StrPath] = field(default=None)
    """A folder or a bucket that gets a copy of the newest report.

    Whoever reads it sees the ends of failed benchmarks' logs. `accelbench run` skips this with
    `--results` or `--emulate`.
    """
    device_pairs: Converted[
        Annotated[tuple[tuple[str, str], ...], before(parse_pairs)], OneOrMany[Strings]
    ] = field(default=())
    """The only pairs that the matrix of devices shows, as `L4,A100; T4,A100` or a list.

    A device is a target's name, or words from that name and the device's own.
    """
    sinks: Converted[Annotated[tuple[Any, ...], before(_sinks)], Any] = field(default=())
    """The places that get a copy of each run's records: one sink, or a list."""

    def anchored(self, folder: Path) -> Self:
        """Return the options with a relative `publish` folder made absolute from `folder`."""
        if self.publish is None:
            return self
        with inside("publish"):
            return self.model_copy(update={"publish": absolute_location(self.publish, folder)})

    def over(self, regressions: RegressionOptions | None) -> Self:
        """Return the options, with `threshold` and `metrics` from `regressions` unless set here."""
        unset = RegressionOptions.model_fields.keys() - self.model_fields_set
        return self.model_copy(
            update={key: value for key, value in regressions or () if key in unset}
        )
