"""Loopback servers: a webhook's receiver, and as much of Weights & Biases as its client needs."""

import base64
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG_UP = 0


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body or b"{}")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        post = Post(self.path, {name.lower(): text for name, text in self.headers.items()}, body)
        self.server.posts.append(post)
        status, answer, headers = self.server.answer(post)
        if status != HANG_UP:
            data = json.dumps(answer).encode()
            self.send_response(status)
            usual = {"Content-Type": "application/json", "Content-Length": str(len(data))}
            for header in (usual | headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

    do_PUT = do_GET = do_POST

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class Receiver(_Server):
    """Answers with the statuses of `script`, then 200. It also keeps posts that it hangs up on."""

    def __init__(self):
        super().__init__()
        self.script, self.headers, self.kept = [], {}, {}

    def answer(self, post):
        status = self.script.pop(0) if self.script else 200
        if status in (200, HANG_UP):
            assert self.kept.setdefault(post.headers["idempotency-key"], post.body) == post.body
        return status, {"echo": post.path, **post.headers}, self.headers

    def records(self):
        return [r for body in self.kept.values() for r in json.loads(body)["data"]["records"]]


class WandBServer(_Server):
    def __init__(self, key):
        super().__init__()
        self.key, self.runs, self.history, self.refuses_summaries = key, {}, [], False
        # Users have reported 400, 409 and 410 for the id of a deleted run.
        self.deleted, self.status_of_deleted = set(), 410

    def delete(self, id):
        del self.runs[id]
        self.deleted.add(id)

    def answer(self, post):
        if post.headers.get("authorization") != self._authorization():
            return 401, {"errors": [{"message": f"{post.headers.get('authorization')} is bad"}]}, {}
        if post.path == "/graphql":
            id = (post.json.get("variables") or {}).get("name")
            if "upsertBucket" in post.json["query"] and id in self.deleted:
                message = f"run {id} was previously created and deleted; try a new run id"
                return self.status_of_deleted, {"errors": [{"message": message}]}, {}
            return 200, {"data": self._graphql(**post.json)}, {}
        if post.path.endswith("/file_stream"):
            if self.refuses_summaries:
                return 403, {}, {}
            files = post.json.get("files", {})
            self.history += files.get("wandb-history.jsonl", {}).get("content", [])
            for text in files.get("wandb-summary.json", {}).get("content", []):
                self.runs[post.path.split("/")[-2]]["summaryMetrics"] = text
        return 200, {}, {}

    def _authorization(self):
        return "Basic " + base64.b64encode(f"api:{self.key}".encode()).decode()

    def _graphql(self, query, variables=None, **other):
        variables = variables or {}
        if "upsertBucket" in query:
            name = variables.get("name") or variables["id"]
            run = self.runs.setdefault(name, _new_run(name))
            given = ("config", "displayName", "tags", "summaryMetrics")
            run |= {key: variables[key] for key in given if variables.get(key)}
            run["group"] = variables.get("groupName") or run["group"]
            return {"upsertBucket": {"bucket": run, "inserted": True}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/file"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "id", "uploadHeaders": [], "files": files}}
        if "bucket(" in query or "run(" in query:
            run = self.runs.get(variables.get("name"))
            project = _PROJECT | {"bucket": run, "run": run}
            return {"model": project, "project": project}
        viewer = {"id": "id", "entity": "team", "username": "me", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}}


_PROJECT = {"id": "id", "name": "benchmarks", "entity": {"id": "id", "name": "team"}}


def _new_run(name):
    return {
        **dict.fromkeys(("id", "name", "displayName"), name),
        **dict.fromkeys(("config", "summaryMetrics", "systemMetrics"), "{}"),
        **dict.fromkeys(("historyTail", "eventsTail"), "[]"),
        **dict.fromkeys(("historyLineCount", "eventsLineCount", "logLineCount"), 0),
        **dict.fromkeys(("group", "sweepName")),
        "user": {"name": "Me", "username": "me"},
        "project": _PROJECT,
        "state": "finished",
        "tags": [],
        "wandbConfig": '{"t": 1}',
    }
