"""The part of the Hugging Face Hub that serves a repository's files, on loopback.

tests/runner/workloads/models/test_hub_models.py checks its replies with Hugging Face's own client.
"""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

MEMBER, STRANGER = "hf_member0123456789", "hf_stranger0123456789"
_RESOLVE = re.compile(r"/(.+)/resolve/([^/]+)/config\.json")
_CACHED = re.compile(r"/api/resolve-cache/models/(.+)/([0-9a-f]{40})/config\.json")


@dataclass
class Repository:
    access: str
    refs: dict = field(default_factory=dict)
    # Each commit's config.json, or None.
    commits: dict = field(default_factory=dict)


class Hub(ThreadingHTTPServer):
    """Only `MEMBER` may read a gated or private repository."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.renamed = {}, {}
        # Each request's token, and the statuses with which to answer the next requests.
        self.tokens, self.faults = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def push(self, name, config, ref="main", access="public"):
        repository = self.repositories.setdefault(name, Repository(access))
        commit = hashlib.sha1(f"{name}{len(repository.commits)}".encode()).hexdigest()
        data = json.dumps(config, indent=2).encode() if isinstance(config, dict) else config
        repository.refs[ref], repository.commits[commit] = commit, data
        return commit

    def answer(self, path, token):
        self.tokens.append(token)
        if self.faults:
            return _error(self.faults.pop(0), None, "Internal Error")
        if token not in (None, MEMBER, STRANGER):
            return _error(401, None, "Invalid credentials in Authorization header")
        cached = _CACHED.fullmatch(path)
        if not (match := cached or _RESOLVE.fullmatch(path)):
            return _error(404, None, "Sorry, we can't find the page you are looking for.")
        name, revision = match[1], unquote(match[2])
        if name in self.renamed:
            return 307, {"Location": path.replace(name, self.renamed[name], 1)}, b""
        repository = self.repositories.get(name)
        if not repository or (repository.access == "private" and token != MEMBER):
            if token:
                return _error(404, "RepoNotFound", "Repository not found")
            return _error(401, None, "Invalid username or password.")
        if repository.access == "gated" and token != MEMBER:
            return _error(403 if token else 401, "GatedRepo", f"Access to {name} is restricted.")
        commit = repository.refs.get(revision, revision)
        if commit not in repository.commits:
            return _error(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        if (data := repository.commits[commit]) is None:
            return _error(404, "EntryNotFound", "Entry not found")
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
        if cached:
            return 200, headers, data
        location = f"/api/resolve-cache/models/{name}/{commit}/config.json"
        return 307, headers | {"Location": location}, b""


def _error(status, code, message):
    headers = {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})
    return status, headers, message.encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        status, headers, body = self.server.answer(self.path, token)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
