"""The part of GitHub's REST API that comments and statuses use, on loopback."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

USERS = {
    "user-token": {"login": "perf-team", "type": "User"},
    "app-token": {"login": "github-actions[bot]", "type": "Bot"},
}
COMMIT = "ab" * 20


class Server(HTTPServer):
    """Has pull request 7 of team/project."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.comments, self.statuses = [], []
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
        if route == "GET /issues/7/comments":
            query = {key: int(values[0]) for key, values in parse_qs(url.query).items()}
            size = min(query.get("per_page", 30), 100)
            return 200, self.comments[(query.get("page", 1) - 1) * size :][:size]
        if route == "POST /issues/7/comments":
            return 201, self.add_comment(body["body"], user)
        if match := re.fullmatch(r"PATCH /issues/comments/(\d+)", route):
            # Write access is enough to edit anybody's comment.
            comment = self.comments[int(match[1]) - 1000]
            comment["body"] = body["body"]
            return 200, comment
        if route.startswith("POST /statuses/"):
            return self._add_status(route.rpartition("/")[2], body)
        return 404, {"message": "Not Found"}

    def _add_status(self, commit, status):
        if commit != COMMIT:
            return 422, {"message": f"No commit found for SHA: {commit}"}
        if status["state"] not in ("error", "failure", "pending", "success"):
            return _invalid("state is not included in the list")
        if len(status.get("description") or "") > 140:
            return _invalid("description is too long (maximum is 140 characters)")
        self.statuses.append(status)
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
        data = json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = serve

    def log_message(self, *arguments):
        pass
