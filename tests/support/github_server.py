"""The part of GitHub's REST API that a comparison uses, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

USERS = {
    "user-token": {"login": "perf-team", "type": "User"},
    "app-token": {"login": "github-actions[bot]", "type": "Bot"},
}
COMMIT = "ab" * 20
# The base branch, since the pull request left it.
MOVED_ON = "ef" * 20


class Server(HTTPServer):
    """Has pull request 7 of team/project."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.comments, self.statuses = [], []
        # The pull request branched off at the first, and its head is the last.
        self.commits = [COMMIT]
        self.head_repository = {"id": 1}
        # Each is a method, a status, headers, and whether the request still takes effect.
        self.faults = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add_comment(self, body, user):
        self.comments.append({"id": 1000 + len(self.comments), "body": body, "user": user})
        return self.comments[-1]

    def answer(self, method, target, user, body):
        url = urlsplit(target)
        route = f"{method} {url.path.removeprefix('/repos/team/project')}"
        if user is None:
            return 401, {"message": "Bad credentials"}
        if len(body.get("body", "")) > 65536:
            return _invalid("Body is too long (maximum is 65536 characters)")
        if route == "GET /user":
            if user["type"] == "Bot":
                return 403, {"message": "Resource not accessible by integration"}
            return 200, user
        if route == "GET /pulls/7":
            base = {"sha": MOVED_ON, "repo": {"id": 1}}
            return 200, {
                "base": base,
                "head": {"sha": self.commits[-1], "repo": self.head_repository},
            }
        if route in (f"GET /compare/{MOVED_ON}...{commit}" for commit in self.commits):
            return 200, {"status": "diverged", "merge_base_commit": {"sha": self.commits[0]}}
        if route == "GET /issues/7/comments":
            query = {key: int(values[0]) for key, values in parse_qs(url.query).items()}
            size = min(query.get("per_page", 30), 100)
            return 200, self.comments[(query.get("page", 1) - 1) * size :][:size]
        if route == "POST /issues/7/comments":
            return 201, self.add_comment(body["body"], user)
        for comment in (c for c in self.comments if route.endswith(f" /issues/comments/{c['id']}")):
            # Write access is enough to edit or delete anybody's comment.
            if method == "DELETE":
                self.comments.remove(comment)
                return 204, None
            comment["body"] = body["body"]
            return 200, comment
        if route.startswith("POST /statuses/"):
            return self._add_status(route.rpartition("/")[2], body)
        return 404, {"message": "Not Found"}

    def _add_status(self, commit, status):
        if commit not in self.commits:
            return 422, {"message": f"No commit found for SHA: {commit}"}
        if status["state"] not in ("error", "failure", "pending", "success"):
            return _invalid("state is not included in the list")
        if len(status.get("description") or "") > 140:
            return _invalid("description is too long (maximum is 140 characters)")
        self.statuses.append(status | {"commit": commit})
        return 201, status


def _invalid(message):
    return 422, {"message": "Validation Failed", "errors": [{"code": "custom", "message": message}]}


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        user = USERS.get(self.headers.get("Authorization", "").removeprefix("Bearer "))
        faults, headers = self.server.faults, {}
        fault = faults.pop(0) if faults and faults[0][0] == self.command else None
        if not fault or fault[3]:
            status, answer = self.server.answer(self.command, self.path, user, body)
        if fault:
            status, headers, answer = fault[1], fault[2], {"message": "Not now"}
        data = b"" if status == 204 else json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def log_message(self, *arguments):
        pass
