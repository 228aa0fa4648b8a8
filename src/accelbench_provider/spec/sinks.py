"""Sinks: the places that get a copy of a run's records."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import model_validator

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.codec import digest
from accelbench_provider.spec.base import Spec, validator
from accelbench_provider.spec.names import quoted, suggest
from accelbench_provider.spec.values import Label, Words, before, one_of

Layout = Literal["records", "xlml"]

_MAX_LABEL_LENGTH = 63
# The console writes a colon after the project, and a project's id may hold one of its own.
_PLACE = re.compile(
    r"((?:[a-z0-9-]+(?:\.[a-z0-9-]+)+:)?[a-z0-9][a-z0-9-]{0,62})[.:](\w{1,1024})"
    r"(?:\.([\w-]{1,1024}))?",
    re.ASCII,
)


def _place(value: Any) -> str:
    if not isinstance(value, str) or not (found := _PLACE.fullmatch(value.strip().strip("`"))):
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
    # Not quoted, since a URL that is given here may hold a secret.
    raise SpecError(
        "this is not the id of an Airflow connection. Put the URL and the secret in a connection, "
        "and give its id, such as results_hook."
    )


ConnectionId = Annotated[str, before(_connection)]


class Sink(Spec):
    """The key that says where it leads is also its first argument."""

    positional: ClassVar[str]

    name: Label | None = None

    @property
    def label(self) -> str:
        """Fit for a task's id."""
        whole = f"{self.positional}-{getattr(self, self.positional)}"
        label = re.sub(r"[^A-Za-z0-9_-]+", "-", whole)
        if len(label) > _MAX_LABEL_LENGTH:
            label = f"{label[: _MAX_LABEL_LENGTH - 7]}-{digest(whole, 6)}"
        return self.name or label


class BigQuery(Sink):
    """`project.dataset.table`; or, with `layout="xlml"`, the `project.dataset` that holds the
    three tables of ml-auto-solutions."""

    positional: ClassVar[str] = "bigquery"

    bigquery: Annotated[str, before(_place)]
    layout: Annotated[Layout, one_of(Layout, "layout")] = "records"
    connection: ConnectionId | None = None
    impersonation_chain: Words | None = None

    @model_validator(mode="after")
    @validator
    def _check_layout(self) -> BigQuery:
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
        """With its project."""
        return f"{self.project}.{self._part(2)}"

    @property
    def table(self) -> str:
        return self._part(3)

    def _part(self, number: int) -> str:
        found = _PLACE.fullmatch(self.bigquery)
        return (found and found[number]) or ""


class WandB(Sink):
    """`entity/project` at Weights & Biases. The connection's password is the API key."""

    positional: ClassVar[str] = "wandb"

    wandb: Annotated[str, before(_wandb_project)]
    connection: ConnectionId | None = None


class Webhook(Sink):
    """The id of an Airflow connection, which has the URL and the secret to sign with."""

    positional: ClassVar[str] = "webhook"

    webhook: ConnectionId


def parse_sink(fields: Any) -> Sink:
    kinds: dict[str, type[Sink]] = {kind.positional: kind for kind in (BigQuery, WandB, Webhook)}
    if not isinstance(fields, Mapping) or not fields:
        raise SpecError(
            "a sink is one of `bigquery: project.dataset.table`, `wandb: entity/project` and "
            "`webhook: connection_id`."
        )
    given = [key for key in fields if key in kinds]
    if len(given) > 1:
        remedy = "Make each an entry of the list."
        raise SpecError(f"a sink is `{given[0]}` or `{given[1]}`, not both. {remedy}", (given[1],))
    if not given:
        key = str(next((key for key in fields if key not in BigQuery.model_fields), *[*fields][:1]))
        raise SpecError(f"unknown sink {quoted(key)}. {suggest(key, kinds)}", (key,))
    return kinds[given[0]].parse(fields)
