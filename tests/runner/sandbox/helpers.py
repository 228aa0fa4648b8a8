"""A repository with a fork's commits in it, and a probe that reports what code can reach."""

import contextlib
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from accelbench_provider import GkePool, TpuVm
from accelbench_provider.protocol.plan import PROTOCOL, PROTOCOL_LABEL
from tests.comparison.helpers import REPOSITORY, history
from tests.runner.workloads.programs.helpers import commit, git
from tests.support.needs import missing, need_program

IMAGE = f"{REPOSITORY}/runner:ours"

# `probe.py STEP` prints one line. It tries only what the test has set up and named in `env`.
PROBE = """
    import json, os, socket, sys, urllib.request

    def can(attempt):
        try:
            return bool(attempt())
        except OSError:
            return False

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    host, _, port = os.environ["STORAGE"].removeprefix("http://").partition(":")
    status = dict(line.split(":", 1) for line in open("/proc/self/status"))
    found = {
        "metadata": can(lambda: direct.open(f"{os.environ['METADATA']}/{sys.argv[1]}", timeout=20)),
        "storage": can(lambda: socket.create_connection((host, int(port)), 20)),
        "secret": "KEY" in os.environ,
        "wiring": "STORAGE_EMULATOR_HOST" in os.environ,
        "mounted file": can(lambda: open(f"{os.environ['MOUNTED']}/identity").read()),
        "write outside": can(lambda: open(f"{os.environ['MOUNTED']}/written", "w")),
        "write to the system": not os.statvfs("/usr").f_flag & os.ST_RDONLY,
        "root": os.geteuid() == 0,
        "capabilities": int(status["CapPrm"], 16) != 0,
        "more privileges": status["NoNewPrivs"].strip() == "0",
    }
    print("probe", sys.argv[1], json.dumps(sorted(key for key in found if found[key])))
"""
EVERYTHING = [
    *("capabilities", "metadata", "more privileges", "mounted file", "root", "secret"),
    *("storage", "wiring", "write outside", "write to the system"),
]


class Project:
    """`main` has two commits. As on GitHub, a fork's commits are served too, under refs/pull."""

    def __init__(self, folder):
        self.folder = folder
        self.old, self.main = history(folder, {"probe.py": PROBE})

    def __str__(self):
        return str(self.folder)

    def fork(self, *changes, number=7):
        git(self.folder, "checkout", "-q", "--detach")
        commits = [commit(self.folder, {"log": f"fork {n}"} | c) for n, c in enumerate(changes)]
        git(self.folder, "update-ref", f"refs/pull/{number}/head", "HEAD")
        git(self.folder, "checkout", "-q", "main")
        return commits


def need_namespaces():
    if subprocess.run([need_program("unshare"), "--mount", "--net", "true"]).returncode:
        missing("a sandbox needs root")


def pool(**keys):
    place = {"project": "project", "cluster": "us-central1/cluster"}
    return GkePool("L4", name="here", image=IMAGE, **place | keys)


def tpu_vm(kind="v5e-1"):
    return TpuVm(kind, name="here", image=IMAGE, project="project", zones=["us-west4-a"])


def add_image(cloud, protocol=PROTOCOL):
    cloud.add_image(IMAGE, labels={PROTOCOL_LABEL: str(protocol)})


def probing(metadata, cloud, mounted):
    """The keys of a workload that runs the probe at each step."""
    mounted.mkdir(exist_ok=True)
    mounted.chmod(0o777)
    (mounted / "identity").write_text("the machine's")
    storage = cloud.machine_environment("us-west4-a", True)["STORAGE_EMULATOR_HOST"]
    return {
        "setup": "python probe.py setup",
        "build": "python probe.py build",
        "command": ["sh", "-c", "python probe.py run && python bench.py"],
        "env": {"METADATA": metadata.url, "STORAGE": storage, "MOUNTED": str(mounted)},
    }


def probed(files):
    """List each step with what it could reach, from the run's logs and without repeats."""
    logs = (files.read(path).decode() for path in files.paths("logs"))
    lines = {line for log in logs for line in log.splitlines() if line.startswith("probe ")}
    return sorted((step, json.loads(found)) for _, step, found in (n.split(" ", 2) for n in lines))


class _Token(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"access_token": "made-up"}')

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def metadata_server():
    """A stand-in on loopback. Like a real one, it answers whoever can reach it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Token) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
