"""Settings that a fleet may give, and that otherwise come from `[accelbench]`."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from typing_extensions import Self

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.codec import digest
from accelbench_provider.provider_info import SETTINGS
from accelbench_provider.spec.base import Converted, Spec, field, inside
from accelbench_provider.spec.templates import is_template
from accelbench_provider.spec.values import (
    Account,
    Cluster,
    CostLimit,
    Count,
    Hold,
    Location,
    Project,
    Repository,
    Strings,
    StrPath,
    Words,
    before,
)
from accelbench_provider.stores import absolute_location

DEFAULT_CONNECTION = "google_cloud_default"
DEFAULT_AWS_CONNECTION = "aws_default"


def _setting(name: str) -> Any:
    """Declare a setting with the summary that Airflow shows for it. A docstring may add detail."""
    return field(default=None, description=SETTINGS[name][2])


def _not_a_template(results: Any) -> Any:
    if is_template(str(results)) or is_template(results):
        raise SpecError(
            "this cannot be a template, because teardown, the reaper and the history must find "
            "every run in one place. Give a fixed location: each run gets a folder of its own."
        )
    return results


class Settings(Spec):
    """Settings that a fleet or a DAG may give.

    Each falls back on the `[accelbench]` section of Airflow's configuration, or on a variable such
    as `AIRFLOW__ACCELBENCH__RESULTS`. A DAG imports with none of them set. A run then fails in
    `plan`, and names the setting that it needs.
    """

    results: Converted[Annotated[Location, before(_not_a_template)] | None, StrPath] = _setting(
        "results"
    )
    project: Project | None = _setting("project")
    image_repository: Repository | None = _setting("image_repository")
    cluster: Cluster | None = _setting("cluster")
    machine_account: Account | None = _setting("machine_account")
    connection: str | None = _setting("connection")
    impersonation_chain: Converted[Words | None, Strings] = _setting("impersonation_chain")
    aws_connection: str | None = _setting("aws_connection")
    default_models: Converted[Words | None, Strings] = _setting("default_models")
    """It may name both built-in and TorchBench models, as in `mlp, BERT_pytorch`. Each fleet takes
    those that it knows, and fails in `plan` if it knows none.
    """
    installation: str | None = _setting("installation")
    deferrable: bool | None = _setting("deferrable")
    max_cost: Converted[CostLimit | None, float | str] = _setting("max_cost")
    """A machine is counted at its on-demand list price for the longest that it can exist, which is
    `queue_timeout + boot_timeout + timeout + hold + 20m`. Spot machines count at that price too,
    since their own can change any day. With the default, replacements spend what the first machines
    left. With `none`, a run can cost one such machine for each shard and each of its replacements.

    That amount is reserved before a machine is requested, and what it did not use is returned. If
    less is left, the machine's deadline is brought forward until it fits. The machine enforces the
    deadline itself, so the limit holds while Airflow is down.

    - Each target's share is enough for 15 minutes of booting and measuring on each shard. The rest
      is divided in proportion to what each could use. `plan` refuses a limit below the sum of those
      minimums, and names the least that will do.
    - What a target leaves at its teardown goes to machines that start later. A running machine's
      deadline never moves.
    - Experiments that the deadline keeps out are recorded as `timeout`, and turn the run red. Raise
      the limit and clear `run` to measure them.
    - A request that is still queued half-way to a shortened deadline is made again, so that
      queueing does not use up the measuring time. It loses its place in the queue.
    - Clearing a task spends from the same budget, for the fleet's last 10 runs. An older run starts
      from nothing.
    """
    max_machines: Count | None = _setting("max_machines")
    """A slice of several hosts counts as one. Other targets wait without a worker slot, and that
    wait does not count against `queue_timeout`. A waiting target names the machines that it waits
    for, and frees the place of one that a crashed run left reserved. By default there is no limit.
    """
    hold: Converted[Hold | None, timedelta | str | Literal[0]] = _setting("hold")
    """A machine is held if its runner could not start, or if an experiment failed that is not
    quarantined. One that was lost, preempted or out of time is not. The log of `provision` or `run`
    gives the command that opens a shell on it.

    The hold is at most 24 hours, and counts towards the machine's expiry and `max_cost`. To end it
    early, mark the run or that task failed, clear the task, press Ctrl-C in `accelbench run`, or
    run `accelbench reap FLEET --held`. `hold: 0` on the trigger form switches it off for one run.
    """

    @classmethod
    def from_configuration(cls, lookup: Callable[[str], str | None]) -> Self:
        """Read the settings through `lookup`, which returns one option of `[accelbench]`."""
        try:
            settings = cls.parse({key: lookup(key) or None for key in cls.model_fields})
            return settings.anchored(None)
        except SpecError as error:
            raise SpecError(f"[accelbench] in Airflow's configuration: {error}") from None

    def over(self, fallback: "Settings") -> "Settings":
        """Return these settings, with those that are not set taken from `fallback`."""
        own = {key: getattr(self, key) for key in Settings.model_fields}
        return fallback.changed(**{key: value for key, value in own.items() if value is not None})

    def anchored(self, folder: Path | None) -> Self:
        """Return the settings with a relative `results` folder made absolute from `folder`."""
        if self.results is None:
            return self
        with inside("results"):
            return self.changed(results=absolute_location(self.results, folder))

    def require(self, key: str) -> str:
        """Return a setting, or raise a `SpecError` that says how to set it."""
        value: str | None = getattr(self, key)
        if not value:
            raise SpecError(
                f"{key} is not set. Give `{key}` in the fleet, or set it under [accelbench] in "
                f"Airflow's configuration (AIRFLOW__ACCELBENCH__{key.upper()})."
            )
        return value

    @property
    def installation_id(self) -> str:
        return self.installation or digest(self.require("results"), 10)
