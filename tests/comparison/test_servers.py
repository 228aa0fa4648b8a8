"""A comparison of two commits of a server."""

import pytest

from accelbench_provider import Command
from tests.comparison.helpers import Run, dag_of
from tests.runner.workloads.programs.helpers import commit

pytestmark = pytest.mark.slow

SERVER = """
    import fcntl, socket, sys
    # As a chip's memory would, this admits only one server at a time.
    chip = open(sys.argv[2], "a")
    fcntl.flock(chip, fcntl.LOCK_EX | fcntl.LOCK_NB)
    print("started", file=chip, flush=True)
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    while True:
        with listener.accept()[0] as client:
            client.sendall(b"latency %s")
"""


def test_each_process_has_its_own_sides_server_to_itself(tmp_path):
    repository, chip = tmp_path / "repository", tmp_path / "chip"
    base, contender = (commit(repository, {"serve.py": SERVER % time}) for time in "12")
    workload = Command(
        ["bash", "-c", "cat </dev/tcp/127.0.0.1/{port}"],
        source={"git": str(repository)},
        server={"command": ["python", "serve.py", "{port}", chip], "health": "tcp"},
        metrics={"a": {"pattern": r"latency (\S+)", "unit": "s"}},
    )
    dag = dag_of(tmp_path / "results", workload, metrics="a", rounds=2)
    records = Run(dag, base=base, head=contender).whole().records()
    assert sorted((r.side, r.value) for r in records) == [("base", 1)] * 2 + [("contender", 2)] * 2
    assert chip.read_text().count("started") == 4
