"""BigQuery's REST API."""

from __future__ import annotations

import re
from contextlib import AbstractContextManager

from accelbench_provider.emulator.bigquery.rows import cells, microseconds
from accelbench_provider.emulator.bigquery.state import BigQueryState, name_of, reason_of
from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.core.errors import ApiError, Code, not_emulated, require
from accelbench_provider.emulator.state import CloudState
from accelbench_provider.emulator.web.routes import (
    Request,
    Response,
    Service,
    json_response,
    legacy_error,
)

_PROJECT = "/bigquery/v2/projects/([^/]+)"
_TABLE = f"{_PROJECT}/datasets/([^/]+)/tables/([^/]+)"
_EQUALS = r"`(\w+)` = @(\w+)"
_LOOKUP = re.compile(rf"SELECT 1 AS found FROM `(.+?)` WHERE ((?:{_EQUALS}(?: AND )?)+) LIMIT 1")


def service(cloud: CloudState) -> Service:
    api = _BigQueryApi(cloud)
    return Service(
        [
            ("POST", f"{_PROJECT}/datasets", api.create_dataset),
            ("POST", f"{_PROJECT}/datasets/[^/]+/tables", api.create_table),
            ("GET", _TABLE, api.get_table),
            ("DELETE", _TABLE, api.delete_table),
            ("GET", f"{_TABLE}/data", api.list_rows),
            ("POST", f"/upload{_PROJECT}/jobs", api.begin_upload),
            ("PUT", f"/upload{_PROJECT}/jobs", api.upload),
            ("GET", f"{_PROJECT}/jobs/([^/]+)", api.get_job),
            ("POST", f"{_PROJECT}/queries", api.query),
        ],
        cloud.tokens,
        error=_error,
    )


def _error(error: ApiError) -> Response:
    # BigQuery never answers 429.
    status = 403 if error.code is Code.RESOURCE_EXHAUSTED else error.status
    return legacy_error(status, error.message, reason_of(error))


class _BigQueryApi:
    def __init__(self, cloud: CloudState) -> None:
        self._context = cloud.context
        self._state = BigQueryState(cloud.context)
        self._uploads: dict[str, tuple[Json, bytearray]] = {}

    def create_dataset(self, request: Request, project: str) -> Json:
        resource = request.json()
        name = f"{project}:{resource['datasetReference']['datasetId']}"
        with self._call("create_dataset", name, "datasets.create"):
            if name in self._state.datasets:
                raise ApiError(Code.ALREADY_EXISTS, f"Already Exists: Dataset {name}")
            self._state.datasets[name] = resource.setdefault("location", "US")
            return resource

    def create_table(self, request: Request, project: str) -> Json:
        resource = request.json()
        with self._call("create_table", name_of(resource["tableReference"]), "tables.create"):
            return self._state.create_table(resource).resource

    def get_table(self, request: Request, *parts: str) -> Json:
        with self._call("get_table", name := "{}:{}.{}".format(*parts), "tables.get"):
            return self._state.table(name).resource

    def delete_table(self, request: Request, *parts: str) -> Response:
        with self._call("delete_table", name := "{}:{}.{}".format(*parts), "tables.delete"):
            self._state.table(name)
            del self._state.tables[name]
            return Response(204)

    def list_rows(self, request: Request, *parts: str) -> Json:
        with self._call("list_rows", name := "{}:{}.{}".format(*parts), "tables.getData"):
            table = self._state.table(name)
            rows = [cells(row, table.schema) for row in table.rows]
            return {"totalRows": str(len(rows)), "rows": rows}

    def begin_upload(self, request: Request, project: str) -> Response:
        if request.query("uploadType") != "resumable":
            raise not_emulated("uploads that are not resumable")
        with self._call("begin_upload", project, "jobs.create"):
            id = str(self._context.serial())
            self._uploads[id] = request.json(), bytearray()
        url = f"http://{request.headers['host']}{request.path}?upload_id={id}"
        return Response(headers={"Location": url})

    def upload(self, request: Request, project: str) -> Response:
        require(request.query("upload_id") in self._uploads, "There is no such upload.")
        job, data = self._uploads[request.query("upload_id")]
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", request.headers.get("content-range", ""))
        if not span or int(span[1]) > len(data):
            raise ApiError(Code.INVALID_ARGUMENT, "Invalid Content-Range.")
        data[int(span[1]) :] = request.body
        if span[2] != str(len(data)):
            return Response(308, headers={"Range": f"bytes=0-{len(data) - 1}"})
        table = name_of(job["configuration"]["load"]["destinationTable"])
        with self._call("load", table, "tables.updateData"):
            return json_response(self._state.load(project, job, bytes(data)))

    def get_job(self, request: Request, project: str, id: str) -> Json:
        with self._call("get_job", id, "jobs.get"):
            return self._state.job(project, request.query("location"), id)

    def query(self, request: Request, project: str) -> Json:
        """Run the only query that is emulated: whether a table has a row with given values."""
        body = request.json()
        if body.get("useLegacySql", True) or not (lookup := _LOOKUP.fullmatch(body["query"])):
            raise not_emulated("this query")
        name = "{}:{}.{}".format(*lookup[1].rsplit(".", 2))
        with self._call("query", name, "tables.getData"):
            table = self._state.table(name)
            kinds = {column["name"]: column["type"] for column in table.schema}
            given = {each["name"]: each for each in body.get("queryParameters", ())}
            wanted = {}
            for column, parameter in re.findall(_EQUALS, lookup[2]):
                require(parameter in given, f"Query parameter '{parameter}' not found.")
                kind = given[parameter]["parameterType"]["type"]
                require(kinds.get(column) == kind, f"No matching signature for = on {column}.")
                value = given[parameter]["parameterValue"]["value"]
                wanted[column] = microseconds(value) if kind == "TIMESTAMP" else value
            count = int(any(all(row.get(c) == v for c, v in wanted.items()) for row in table.rows))
        return {
            "jobComplete": True,
            "schema": {"fields": [{"name": "found", "type": "INTEGER"}]},
            "totalRows": str(count),
            "rows": [{"f": [{"v": "1"}]}] * count,
        }

    def _call(self, method: str, resource: str, permission: str) -> AbstractContextManager[None]:
        denial = f"Access Denied: {resource}: Permission bigquery.{permission} denied."
        return self._context.call("bigquery", method, resource, denial)
