"""Sinks: the places that get a copy of a run's records."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import model_validator
from typing_extensions import Self

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.codec import digest
from accelbench_provider.spec.base import Converted, Spec, field, validator
from accelbench_provider.spec.names import quoted, suggest
from accelbench_provider.spec.values import Label, Strings, Words, before, one_of

Layout = Literal["records", "xlml"]

_MAX_LABEL_LENGTH = 63
# The console writes a colon after the project, and a project's id may hold one of its own.
_TABLE = re.compile(
    r"((?:[a-z0-9-]+(?:\.[a-z0-9-]+)+:)?[a-z0-9][a-z0-9-]{0,62})[.:](\w{1,1024})"
    r"(?:\.([\w-]{1,1024}))?",
    re.ASCII,
)


def _table(value: Any) -> str:
    if not isinstance(value, str) or not (found := _TABLE.fullmatch(value.strip().strip("`"))):
        raise SpecError(f"{quoted(value)} is not a table. Write it like my-project.dataset.table.")
    return ".".join(filter(None, found.groups()))


def _wandb_project(value: Any) -> str:
    pattern = r"[\w.-]{1,128}/[^/\\#?%:]{1,128}"
    text = value.strip() if isinstance(value, str) else ""
    if not (re.fullmatch(pattern, text) and text.isprintable()):
        raise SpecError(f"{quoted(value)} is not a project. Write it like my-team/benchmarks.")
    return text


def _connection(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(r"[\w.-]{1,200}", value.strip(), re.ASCII):
        return value.strip()
    # The message leaves the value out, since a URL may hold a secret.
    raise SpecError(
        "this is not the id of an Airflow connection. Put the URL and the secret in a connection, "
        "and give its id, such as results_hook."
    )


ConnectionId = Annotated[str, before(_connection)]


class Sink(Spec):
    """A place that gets a copy of each run's records. The results location keeps the originals.

    Each sink is a task of its own, which runs after teardown however the benchmarks ended. One that
    fails stops no other, but turns the DAG run red. An emulated run is withheld from every real
    sink. The key that selects the kind of sink is also its first argument in Python.
    """

    positional: ClassVar[str]

    name: Label | None = None
    """The name of its task. The default is made from its kind and destination."""

    @property
    def label(self) -> str:
        """The sink's name, made safe for use in a task's id."""
        whole = f"{self.positional}-{getattr(self, self.positional)}"
        label = re.sub(r"[^A-Za-z0-9_-]+", "-", whole)
        if len(label) > _MAX_LABEL_LENGTH:
            label = f"{label[: _MAX_LABEL_LENGTH - 7]}-{digest(whole, 6)}"
        return self.name or label


class BigQuery(Sink):
    """Loads records into BigQuery: `BigQuery("my-project.benchmarks.records")`.

    Create the dataset first. Airflow's account needs `roles/bigquery.dataEditor` on it, and
    `roles/bigquery.jobUser` on its project, where the jobs run. A run is one load job. BigQuery
    allows a table 1,500 loads a day, which bounds a backfill.
    """

    bigquery: Annotated[str, before(_table)] = field(kw_only=False)
    """The table, as `project.dataset.table`. With `layout: xlml`, give `project.dataset`."""
    layout: Converted[Annotated[Layout, one_of(Layout, "layout")], Layout | str] = field(
        default="records"
    )
    """The shape of the tables.

    `records` is one table with a column for each field. It is partitioned by the day of `time`, and
    clustered by `fleet`, `target`, `name` and `metric`. Maps such as `versions` are arrays of `key`
    and `value`. New fields become new columns, and columns that you add are kept.

    `xlml` appends to the three tables of ml-auto-solutions, and creates those that are missing:

    - `job_history` has a row for each benchmark and process. A retry is another job. `job_name` is
      `FLEET-TARGET`, and `owner` is `accelbench`. `job_status` is 0 for success, 1 for a failure or
      a wrong output, and 2 for skipped.
    - `metric_history` has each record's `metric` and `value`. A disturbed value is left out, and
      the job's `disturbed` metadata says why.
    - `metadata_history` has every other field, such as `model`, `backend`, `dag_id`,
      `versions:torch`, `param:NAME` and `unit:METRIC`.

    The columns are ml-auto-solutions' own. The names of jobs, metrics and metadata are
    accelbench's, so a dashboard's filters need changing.
    """
    connection: ConnectionId | None = None
    """The Airflow connection to Google Cloud. The default is the fleet's."""
    impersonation_chain: Converted[Words | None, Strings] = field(default=None)
    """A service account to act as, or a chain of them. The default is the fleet's."""

    @model_validator(mode="after")
    @validator
    def _check_layout(self) -> Self:
        if self.layout == "records" and not self.table:
            problem = f"names no table. Write it like {self.bigquery}.records."
        elif self.layout == "xlml" and self.table:
            problem = f"names a table, and the layout xlml has its own three. Give {self.dataset}."
        else:
            return self
        raise SpecError(f"{quoted(self.bigquery)} {problem}", ("bigquery",))

    @property
    def project(self) -> str:
        return self._part(1)

    @property
    def dataset(self) -> str:
        """The dataset, as `project.dataset`."""
        return f"{self.project}.{self._part(2)}"

    @property
    def table(self) -> str:
        return self._part(3)

    def _part(self, number: int) -> str:
        found = _TABLE.fullmatch(self.bigquery)
        return (found and found[number]) or ""


class WandB(Sink):
    """Sends summaries to Weights & Biases: `WandB("my-team/benchmarks")`. Needs the `wandb` extra.

    Each target is one W&B run, in a group named for the run's id. The report links to it.

    - Its configuration has the fleet, target, device, image, `versions`, `params`,
      `dataset_version` and `units`. Where records differ, a value is a list.
    - Its summary has the median of each metric's undisturbed processes, under a key such as
      `resnet50/eval/eager/cuda-float32-batch8/step_time`. It also has the counts `records`,
      `failed`, `skipped` and `disturbed`, and the first 200 `failures`.

    Sending again updates those runs. A deleted one comes back under a new id, since W&B never
    reuses one. A target may have 10,000 metrics and gets 3 minutes. It counts as sent once its
    summary has been read back. With `WANDB_MODE=offline`, runs are written for `wandb sync` under
    `WANDB_DIR`, which must be an absolute path, and have no link.
    """

    wandb: Annotated[str, before(_wandb_project)] = field(kw_only=False)
    """The project, as `entity/project`."""
    connection: ConnectionId | None = None
    """An Airflow connection whose password is the API key. Its host is your own server, if any.

    The key must be able to create and read runs in the project. Without a connection,
    `WANDB_API_KEY` and `WANDB_BASE_URL` are used, or the key of `wandb login`.
    """


class Webhook(Sink):
    """Posts records to a URL as signed JSON: `Webhook("results_hook")`.

    Each batch is one POST of at most 1 MB, signed as Standard Webhooks specifies. The receiver must
    drop a `webhook-id` that it has seen, and answer 2xx. Silence for 30 s, 408, 409, 425, 429 and
    5xx get four more tries, which honour a `Retry-After` of up to 120 s.
    """

    webhook: ConnectionId = field(kw_only=False)
    """The id of an Airflow connection of the type HTTP.

    - Its host is the whole URL. Plain HTTP to another machine is used only if the URL begins with
      `http://`. Redirects are not followed.
    - Its password is the secret to sign with: any text, or `whsec_` and then base64.
    - Its extra may add headers: `{"headers": {"Authorization": "Bearer ..."}}`.
    """


SINK_KINDS: dict[str, type[Sink]] = {kind.positional: kind for kind in (BigQuery, WandB, Webhook)}


def parse_sink(fields: Any) -> Sink:
    """Build the sink that a mapping describes, choosing its class by the key that it has."""
    if not isinstance(fields, Mapping) or not fields:
        raise SpecError(
            "a sink is one of `bigquery: project.dataset.table`, `wandb: entity/project` and "
            "`webhook: connection_id`."
        )
    given = [key for key in fields if key in SINK_KINDS]
    if len(given) > 1:
        remedy = "Make each an entry of the list."
        raise SpecError(f"a sink is `{given[0]}` or `{given[1]}`, not both. {remedy}", (given[1],))
    if not given:
        key = str(next((key for key in fields if key not in BigQuery.model_fields), *[*fields][:1]))
        raise SpecError(f"unknown sink {quoted(key)}. {suggest(key, SINK_KINDS)}", (key,))
    return SINK_KINDS[given[0]].parse(fields)
