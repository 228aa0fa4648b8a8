"""BigQuery's datasets, tables and jobs, and its rules for loads. No HTTP."""

from __future__ import annotations

import gzip
import json
import re
from dataclasses import dataclass, field

from accelbench_provider.emulator.bigquery.rows import parse_row, schema_of
from accelbench_provider.emulator.core.context import EmulatorContext, Json
from accelbench_provider.emulator.core.errors import ApiError, Code, look_up, not_emulated, require

DAY = 86_400
LOADS_PER_DAY = 1500
UPDATES_IN_TEN_SECONDS = 5
JOB_RETENTION = 180 * DAY

_LOAD_OPTIONS = {
    *("destinationTable", "sourceFormat", "writeDisposition", "createDisposition"),
    *("schema", "schemaUpdateOptions"),
}


@dataclass
class EmulatedTable:
    resource: Json
    rows: list[Json] = field(default_factory=list)
    updates: list[float] = field(default_factory=list)
    #: The time of each load, including those that failed.
    loads: list[float] = field(default_factory=list)

    @property
    def schema(self) -> list[Json]:
        return list(self.resource["schema"]["fields"])


def name_of(reference: Json) -> str:
    return "{projectId}:{datasetId}.{tableId}".format_map(reference)


class BigQueryState:
    def __init__(self, context: EmulatorContext) -> None:
        self._context = context
        #: Each dataset's location, by `project:dataset`.
        self.datasets: dict[str, str] = {}
        self.tables: dict[str, EmulatedTable] = {}
        self._jobs: dict[str, Json] = {}

    def location(self, table: str) -> str:
        dataset = table.rpartition(".")[0]
        return look_up(self.datasets, dataset, f"Not found: Dataset {dataset}")

    def table(self, name: str) -> EmulatedTable:
        self.location(name)
        return look_up(self.tables, name, f"Not found: Table {name}")

    def create_table(self, resource: Json) -> EmulatedTable:
        name = name_of(resource["tableReference"])
        location = self.location(name)
        if name in self.tables:
            raise ApiError(Code.ALREADY_EXISTS, f"Already Exists: Table {name}")
        schema = schema_of(resource.get("schema", {}).get("fields", ()))
        kinds = {c["name"]: c["type"] for c in schema if c["mode"] != "REPEATED"}
        if by := resource.get("timePartitioning", {}).get("field"):
            require(kinds.get(by) == "TIMESTAMP", f"The field {by} cannot partition by time.")
        clustering = resource.get("clustering", {}).get("fields", ())
        require(len(clustering) <= 4, "Too many clustering fields.")
        for by in clustering:
            require(kinds.get(by) not in (None, "FLOAT", "RECORD"), f"Cannot cluster by {by}.")
        whole = resource | {"location": location, "schema": {"fields": schema}}
        self.tables[name] = EmulatedTable(whole, updates=[self._context.now])
        return self.tables[name]

    def job(self, project: str, location: str, id: str) -> Json:
        name = f"{project}:{location or 'US'}.{id}"
        return look_up(self._jobs, name, f"Not found: Job {name}")

    def load(self, project: str, job: Json, data: bytes) -> Json:
        reference, options = job["jobReference"], job["configuration"]["load"]
        id, destination = reference["jobId"], name_of(options["destinationTable"])
        require(re.fullmatch(r"[\w-]{1,1024}", id, re.ASCII), f'Invalid job ID "{id}".')
        _check_emulated(options)
        location = self.location(destination)
        if reference.get("location", location) != location:
            dataset = destination.rpartition(".")[0]
            raise ApiError(Code.NOT_FOUND, f"Not found: Dataset {dataset} in that location")
        name = f"{project}:{location}.{id}"
        if name in self._jobs:
            raise ApiError(Code.ALREADY_EXISTS, f"Already Exists: Job {name}")
        job = self._jobs[name] = job | {
            "jobReference": reference | {"location": location},
            "status": {"state": "RUNNING"},
        }

        def finish() -> None:
            job["status"] = {"state": "DONE"}
            try:
                self._append(self.table(destination), options, data)
            except ApiError as error:
                result = {"reason": reason_of(error), "message": error.message}
                job["status"] |= {"errorResult": result, "errors": [result]}

        def forget() -> None:
            del self._jobs[name]

        self._context.soon(finish)
        self._context.after(JOB_RETENTION, forget)
        return job

    def _append(self, table: EmulatedTable, options: Json, data: bytes) -> None:
        """Append a load's rows to a table: all of them, or none if any check fails."""
        now = self._context.now
        table.loads.append(now)
        if sum(now - time < DAY for time in table.loads) > LOADS_PER_DAY:
            message = "Quota exceeded: Your table exceeded quota for imports or query appends"
            raise ApiError(Code.PERMISSION_DENIED, message, reason="quotaExceeded")
        if sum(now - time < 10 for time in table.updates) >= UPDATES_IN_TEN_SECONDS:
            message = "Exceeded rate limits: too many table update operations for this table."
            raise ApiError(Code.PERMISSION_DENIED, message, reason="rateLimitExceeded")
        schema = schema_of(options["schema"]["fields"]) if "schema" in options else table.schema
        added = [column for column in schema if column not in table.schema]
        may_add = "ALLOW_FIELD_ADDITION" in options.get("schemaUpdateOptions", ())
        require(
            all(column in schema for column in table.schema)
            and all(may_add and column["mode"] != "REQUIRED" for column in added),
            "Provided Schema does not match Table.",
        )
        try:
            lines = (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).splitlines()
            table.rows += [parse_row(json.loads(line), schema) for line in lines]
        except (ValueError, EOFError) as error:
            raise ApiError(Code.INVALID_ARGUMENT, f"Error while reading data: {error}") from error
        table.resource["schema"] = {"fields": table.schema + added}
        table.updates.append(now)


def reason_of(error: ApiError) -> str:
    if error.code is Code.RESOURCE_EXHAUSTED:
        return "rateLimitExceeded"
    reasons = {
        Code.NOT_FOUND: "notFound",
        Code.ALREADY_EXISTS: "duplicate",
        Code.PERMISSION_DENIED: "accessDenied",
        Code.UNAUTHENTICATED: "authError",
        Code.UNAVAILABLE: "backendError",
        Code.UNIMPLEMENTED: "notImplemented",
    }
    return error.reason or reasons.get(error.code, "invalid")


def _check_emulated(options: Json) -> None:
    if other := options.keys() - _LOAD_OPTIONS:
        raise not_emulated(f"the load option {min(other)}")
    how = [options.get(key) for key in ("sourceFormat", "createDisposition")]
    is_appending = options.get("writeDisposition", "WRITE_APPEND") == "WRITE_APPEND"
    if how != ["NEWLINE_DELIMITED_JSON", "CREATE_NEVER"] or not is_appending:
        raise not_emulated("loads other than JSON lines that are appended to an existing table")
