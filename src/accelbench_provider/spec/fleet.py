"""Fleets: workloads, targets, a schedule and a results location."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import ConfigDict

from accelbench_provider.errors import SpecError
from accelbench_provider.spec import names
from accelbench_provider.spec.base import Converted, field, inside
from accelbench_provider.spec.names import quoted
from accelbench_provider.spec.pairing import check_pairing, check_workloads
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import Target, parse_target
from accelbench_provider.spec.values import Strings, before, many, refuse_repeats
from accelbench_provider.spec.workloads import Workload, parse_workload
from accelbench_provider.spec.yaml_text import Document, read_document

if TYPE_CHECKING:
    from accelbench_provider.spec.reports import ReportOptions
    from accelbench_provider.spec.verdicts import ComparisonOptions, RegressionOptions

MAX_TARGETS = 1000
MAX_WORKLOADS = 100

_PRESETS = ("@once", "@hourly", "@daily", "@weekly", "@monthly", "@quarterly", "@yearly")


def parse_fleet_name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w.-]{0,199}", value, re.ASCII):
        raise SpecError(
            f"{quoted(value)} cannot be a DAG's id. Use up to 200 letters, digits, '.', '-' "
            "and '_', starting with a letter or digit."
        )
    return str(value)


def _schedule(value: object) -> str | None:
    text = " ".join(str(value).split())
    if text.lower() in ("", "none"):
        return None
    if text.startswith("@"):
        return names.choose(text, _PRESETS, "schedule")
    from croniter import croniter

    if len(text) > 200 or not croniter.is_valid(text):
        raise SpecError(f'{quoted(value)} is not a cron schedule. Write "0 17 * * *" or "@daily".')
    return text


class FleetKeys(Settings):
    """A fleet file describes one DAG. These are the keys at its top level.

    Its keys are also the arguments of `benchmark_dag`, of a workload such as `Models` and of a
    target. The same code checks both forms.

    - Names from the catalog may be in any letter case. Keys may not.
    - One value serves where a list is allowed. For names, so does text separated by commas or
      spaces.
    - A duration needs a unit: `45s`, `90m`, `1h30m`, up to `30d`.
    - So does a size: `500kB`, `25MB`, `2GiB`.
    - `release: 2.10` needs no quotes in a file. In Python and JSON it does.
    - Relative paths are taken from the file's folder.
    - A file may be UTF-8, UTF-16 or UTF-32, with any line ending, and may use anchors and `<<`.
    - The limits are 1 MiB, 50,000 values with aliases expanded, 20 levels of nesting, and 100,000
      experiments on a target.
    """

    model_config = ConfigDict(title="the fleet, at the top of the file")

    name: Annotated[str, before(parse_fleet_name)]
    """The DAG's id: up to 200 letters, digits, `.`, `-` and `_`."""
    description: str | None = None
    """Text that Airflow shows with the DAG."""
    schedule: Annotated[str | None, before(_schedule)] = None
    """A cron expression in UTC, or a preset such as `@daily`.

    Without one, the DAG runs when it is triggered.
    """
    tags: Converted[Annotated[tuple[str, ...], before(many)], Strings] = field(default=())
    """The DAG's tags in Airflow."""
    catalog: str | None = None
    """A file that adds entries to the packaged catalog, or changes some of their fields.

    The catalog holds machine shapes, prices, peaks and torch releases. Its sections are
    `prices_as_of`, `gpus`, `tpus`, `instances`, `peaks` and `releases`. For example,
    `gpus: {H100: {price: 6.50}}` sets your own price. Its rules on releases do not apply to a
    target that names its own `image`.
    """
    workload: Any = None
    """What to measure: one workload, or a list of up to 100.

    The workloads on a target share one rental, and so one release and one image.
    """
    workloads: Any = None
    """Another name for `workload`. Give one of the two."""
    targets: Any
    """Where to measure: one target, or a list of up to 1,000."""
    compare: Any = None
    """Makes each run a comparison of two revisions on one machine. `true` takes the defaults.

    A fleet has only one of `compare`, `bisect` and `regressions`.
    """
    bisect: Any = None
    """Makes each run a search for the revisions that slowed it down. `true` takes the defaults."""
    regressions: Any = None
    """Looks for changes in the fleet's history after each run. `true` takes the defaults."""
    report: Any = None
    """The options of the report that ends the DAG, with its sinks. `false` leaves it out.

    A comparison or a bisection has a report only with this key. `accelbench run` likewise writes
    one only for a file that has the key.
    """


@dataclass(frozen=True)
class Fleet:
    """A parsed and validated fleet file."""

    name: str
    description: str | None
    schedule: str | None
    tags: tuple[str, ...]
    settings: Settings
    workloads: tuple[Workload, ...]
    targets: tuple[Target, ...]
    document: Document
    comparison: "ComparisonOptions | None" = None
    regressions: "RegressionOptions | None" = None
    # The file's `report`. Without that key, `accelbench run` writes no report.
    report: "ReportOptions | None" = None
    # Whether its DAG in Airflow ends with a report. By default all do but comparisons.
    has_report: bool = True

    def bisecting(self) -> "Fleet":
        """Return the fleet as a bisection, renamed so that its runs stay out of the fleet's own."""
        from accelbench_provider.spec.verdicts import BisectOptions

        if isinstance(self.comparison, BisectOptions):
            return self
        verdict_options = self.comparison or self.regressions
        shared = {
            key: value for key, value in verdict_options or () if key in BisectOptions.model_fields
        }
        name, options = f"{self.name[:190]}-bisection", BisectOptions.parse(shared)
        plain = replace(self, regressions=None, report=None, has_report=False)
        return replace(plain, name=name, comparison=options)

    @contextmanager
    def locating_errors(self, *path: str | int) -> Iterator[None]:
        """Give the errors raised in this block the file and line of a value."""
        try:
            with inside(*path):
                yield
        except SpecError as error:
            raise self.document.located(error) from None


def load_fleet(path: Path) -> Fleet:
    """Read a fleet file. Raises a `SpecError` that names the file and the line at fault."""
    return parse_fleet(read_document(path))


def parse_fleet(document: Document) -> Fleet:
    try:
        return _parse(document, Path(document.source))
    except SpecError as error:
        raise document.located(error) from None


def _parse(document: Document, path: Path) -> Fleet:
    if not isinstance(document.value, dict):
        found = "is empty" if document.value is None else "is not a mapping of keys to values"
        raise SpecError(f"the file {found}. `accelbench init` writes a fleet to start from.")
    keys = FleetKeys.parse(document.value)
    if keys.workload is not None and keys.workloads is not None:
        raise SpecError("give `workload` or `workloads`, not both.", ("workloads",))
    folder = path.absolute().parent

    workloads = []
    entries = _entries(keys, "workloads" if keys.workloads else "workload", MAX_WORKLOADS)
    for where, fields in entries:
        with inside(*where):
            workloads.append(parse_workload(fields))
            check_workloads(workloads)

    extension = keys.catalog and str(folder / Path(keys.catalog).expanduser())
    if extension is not None:
        from accelbench_provider.spec.catalog.hardware import load_catalog

        with inside("catalog"):
            load_catalog(extension)
    targets = []
    for where, fields in _entries(keys, "targets", MAX_TARGETS):
        with inside(*where):
            if isinstance(fields, dict) and "shape" in fields:
                raise SpecError("unknown key 'shape'. Add new shapes with `catalog`.", ("shape",))
            targets.append(parse_target(fields, extension).anchored(folder))
            check_pairing(workloads, targets[-1])
    labels = [target.label for target in targets]
    with inside("targets"):
        refuse_repeats(labels, "targets", "Give one of them a different `name`.")

    is_local = not all(target.is_remote for target in targets)
    for index, (where, _) in enumerate(entries):
        with inside(*where):
            check_quarantined_targets(workloads[index], labels)
            workloads[index].check_limit_targets(labels)
            workloads[index] = workloads[index].anchored(folder, is_local)
    fleet = Fleet(
        name=keys.name,
        description=keys.description,
        schedule=keys.schedule,
        tags=keys.tags,
        settings=keys.over(Settings()).anchored(folder),
        workloads=tuple(workloads),
        targets=tuple(targets),
        document=document,
    )
    given = {key: getattr(keys, key) for key in ("compare", "bisect", "regressions")}
    if any(value is not None for value in given.values()):
        fleet = _with_verdict_options(fleet, given)
    if keys.report is None:
        return replace(fleet, has_report=not fleet.comparison)
    return _with_report(fleet, keys.report, folder)


def _with_report(fleet: Fleet, value: Any, folder: Path) -> Fleet:
    """Add the file's `report` to the fleet."""
    from accelbench_provider.spec.reports import ReportOptions
    from accelbench_provider.spec.verdicts import parse_switch

    if (fields := parse_switch(value)) is None:
        return replace(fleet, has_report=False)
    with inside("report"):
        return replace(fleet, report=ReportOptions.parse(fields).anchored(folder))


def _with_verdict_options(fleet: Fleet, given: dict[str, Any]) -> Fleet:
    """Add whichever of `compare`, `bisect` and `regressions` the file switches on."""
    from accelbench_provider.spec import verdicts

    chosen = [
        (key, on)
        for key, value in given.items()
        if (on := verdicts.parse_switch(value)) is not None
    ]
    if len(chosen) > 1:
        (first, _), (second, _) = chosen[:2]
        raise SpecError(f"a fleet has `{first}` or `{second}`, not both. Split it.", (second,))
    for key, fields in chosen:
        with inside(key):
            if key == "regressions":
                return replace(fleet, regressions=verdicts.RegressionOptions.parse(fields))
            kind = verdicts.CompareOptions if key == "compare" else verdicts.BisectOptions
            options = kind.parse(fields)
            if len(fleet.workloads) > 1:
                raise SpecError(f"a {options.kind} takes one workload. Split the fleet.")
            for target in fleet.targets:
                verdicts.check_comparison(options, fleet.workloads, target)
            return replace(fleet, comparison=options)
    return fleet


def _entries(keys: FleetKeys, key: str, limit: int) -> list[tuple[tuple[str | int, ...], Any]]:
    """List the entries of a key that takes one or a list, each with its key path."""
    value = getattr(keys, key)
    if not value:
        raise SpecError(f"the fleet has no {key}. Add at least one.", (key,))
    if not isinstance(value, list):
        return [((key,), value)]
    if len(value) > limit:
        raise SpecError(f"{len(value)} {key} are over the limit of {limit}. Split them.", (key,))
    return [((key, index), entry) for index, entry in enumerate(value)]


def check_quarantined_targets(workload: Workload, labels: Sequence[str]) -> None:
    """Refuse a quarantine entry whose `target` matches none of the fleet's targets."""
    for index, entry in enumerate(workload.quarantine):
        with inside("quarantine", index, "target"):
            names.select(entry.target, labels, "target")
