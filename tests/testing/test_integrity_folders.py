"""The checks on a DAG folder. One folder holds most cases, since each check starts Airflow."""

import os
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from accelbench_provider import AccelbenchError
from accelbench_provider.testing import assert_dag_folder, check_dag_folder

pytestmark = pytest.mark.slow

SDK = "from airflow.providers.common.compat.sdk import DAG, BaseHook, BaseSensorOperator, Variable"
FLEET = "name: {name}\nworkload: {{models: mlp}}\ntargets: [{{local: cpu}}]\n"
THIN = "from accelbench_provider import fleet_dag\ndag = fleet_dag('{name}.yaml')\n"
RENTS = "name: {0}\nresults: gs://bucket/{0}\nworkload: {{models: mlp}}\ntargets: [{{gpu: L4}}]\n"
REAPERS = """# Airflow
from accelbench_provider import reaper_dag
a = reaper_dag("by_file.yaml", dag_id="a")
b = reaper_dag(results="gs://bucket/by_results", dag_id="b")
c = reaper_dag("by_hand.yaml", dag_id="c", schedule=None)
"""
RENTING = ("by_file", "by_results", "by_hand", "by_nothing")

# name: (check, statement, part of the cause). The ports and the program are the test's own.
REACHING = {
    "connects": ("network", "import socket; socket.socket().connect(TCP)", "127.0.0.1"),
    "sends": ("network", "import socket; socket.socket(type=2).sendto(b'x', UDP)", "127.0.0.1"),
    "looks_up": ("network", "import socket; socket.getaddrinfo('localhost', 0)", "localhost"),
    "grpc_call": ("network", "import grpc; grpc.insecure_channel('%s:%d' % TCP)", "gRPC"),
    "shells_out": ("network", "import subprocess; subprocess.run([CURL])", "curl"),
    "variable": ("database", "Variable.get('colour', 'blue')", "Variable"),
    "connection": ("database", "BaseHook.get_connection('warehouse')", "Connection"),
    "own_database": ("database", "import sqlite3; sqlite3.connect('mine.db')", "mine.db"),
    "airflow_database": (
        "database",
        "from airflow import settings; settings.engine.connect()",
        "airflow.db",
    ),
    "google_login": ("credentials", "import google.auth; google.auth.default()", "Google"),
    "key_file": (
        "credentials",
        "import os; open(os.path.expanduser('~/.aws/credentials'))",
        ".aws/credentials",
    ),
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    folder, tools = tmp_path_factory.mktemp("dags"), tmp_path_factory.mktemp("tools")
    (tools / "curl").write_text(f"#!/bin/sh\ntouch {tools}/ran\n")
    (tools / "curl").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=2) as udp:
        udp.bind(("127.0.0.1", 0))
        names = f"TCP, UDP, CURL = {tcp.getsockname()}, {udp.getsockname()}, '{tools}/curl'"
        swallowing = {
            f"{name}.py": f"{SDK}\n{names}\ntry:\n    {statement}\nexcept Exception:\n    pass\n"
            for name, (_, statement, _) in REACHING.items()
        }
        files = {
            "raises.py": f"{SDK}\nimport no_such_library\n",
            "syntax.py": f"{SDK}\n\ndef (\n",
            "crashes.py": f"{SDK}\nimport os; os._exit(3)\n",
            "bad_fleet.py": "# Airflow\n" + THIN.format(name="bad_fleet"),
            "bad_fleet.yaml": FLEET.format(name="bad").replace("mlp", "mpl"),
            "uses_helper.py": f"{SDK}\nimport lib.stock\n",
            "lib/stock.py": "import sqlite3\nsqlite3.connect('stock.db')\n",
            "twin_a.py": f"{SDK}\ndag = DAG('twin', schedule=None)\n",
            "twin_b.py": f"{SDK}\ndag = DAG('twin', schedule=None)\n",
            "twins.py": (
                f"{SDK}\nfor name in 'ab':\n"
                "    with DAG('pair'): BaseSensorOperator(task_id=name, timeout=60)\n"
            ),
            "unseen.py": THIN.format(name="unseen"),
            "unseen.yaml": FLEET.format(name="unseen"),
            "unseen_and_broken.py": THIN.format(name="missing"),
            "nested/waits.py": f"{SDK}\nwith DAG('waits'): BaseSensorOperator(task_id='image')\n",
            "reapers.py": REAPERS,
            **{f"{name}.py": "# Airflow\n" + THIN.format(name=name) for name in RENTING},
            **{f"{name}.yaml": RENTS.format(name) for name in RENTING},
        }
        with pytest.raises(AssertionError) as raised:
            assert_dag_folder(write(folder, swallowing | files))

        def about(name):
            return [p for p in raised.value.problems if Path(p.file) == folder / name]

        yield SimpleNamespace(error=raised.value, about=about, tcp=tcp, udp=udp, tools=tools)


@pytest.mark.parametrize("name", REACHING)
def test_a_forbidden_call_is_found_at_its_line_even_if_the_file_swallows_the_error(bad, name):
    check, _, words = REACHING[name]

    (problem,) = bad.about(f"{name}.py")

    assert (problem.check, problem.line) == (check, 4)
    assert words in problem.cause


def test_a_forbidden_call_is_refused_before_anything_is_sent(bad):
    for server, receive in [(bad.tcp, bad.tcp.accept), (bad.udp, lambda: bad.udp.recv(1))]:
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            receive()
    assert not (bad.tools / "ran").exists()


def test_a_helper_with_a_forbidden_call_is_named_once(bad):
    assert [(p.check, p.line) for p in bad.about("lib/stock.py")] == [("database", 2)]
    assert bad.about("uses_helper.py") == []


@pytest.mark.parametrize(
    ("name", "line", "words"),
    [
        ("raises.py", 2, "does not import: ModuleNotFoundError: No module named 'no_such_library'"),
        ("syntax.py", 3, "does not import: SyntaxError"),
        ("crashes.py", None, "status 3"),
        ("bad_fleet.py", 3, "bad_fleet.yaml:2"),
    ],
)
def test_a_file_that_does_not_import_is_a_problem(bad, name, line, words):
    (problem,) = bad.about(name)

    assert (problem.check, problem.line) == ("import", line)
    assert words in problem.cause


def test_an_id_may_not_repeat_across_files_or_within_one(bad):
    (across,), (within,) = bad.about("twin_b.py"), bad.about("twins.py")

    assert [(p.check, p.dag_id) for p in (across, within)] == [("id", "twin"), ("id", "pair")]
    assert "twin_a.py" in across.cause


def test_a_dag_file_that_airflow_would_pass_over_is_a_problem(bad):
    assert [p.check for p in bad.about("unseen.py")] == ["discovery"]
    assert [p.check for p in bad.about("unseen_and_broken.py")] == ["discovery", "import"]


def test_a_dag_that_rents_needs_a_scheduled_reaper_of_its_own_results(bad):
    found = [p for p in bad.error.problems if p.check == "reaper"]

    assert [p.dag_id for p in found] == ["by_hand", "by_nothing"]
    assert "no scheduled reaper in this folder covers gs://bucket/by_hand" in found[0].cause


def test_the_error_lists_every_problem_with_its_file_dag_and_task(bad):
    assert isinstance(bad.error, AccelbenchError)
    assert all(str(problem) in str(bad.error) for problem in bad.error.problems)
    assert "nested/waits.py, DAG waits, task image: this sensor waits" in str(bad.error)


def test_a_sound_folder_passes_and_sees_nothing_of_the_users_own(tmp_path, monkeypatch):
    secrets = ["AIRFLOW_CONN_DB", "AWS_SECRET_ACCESS_KEY", "GOOGLE_APPLICATION_CREDENTIALS"]
    for name in [*secrets, "HF_TOKEN", "STAGE"]:
        monkeypatch.setenv(name, "mine")
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    monkeypatch.chdir(tmp_path)
    files = {
        "nightly.py": "# Airflow\n" + THIN.format(name="nightly"),
        "nightly.yaml": FLEET.format(name="nightly"),
        "made_elsewhere.py": "# Airflow\nfrom factory import dag\n",
        "factory.py": THIN.format(name="factory"),
        "factory.yaml": FLEET.format(name="factory"),
        "subjects.py": "# Models for the nightly DAG.\nimport a_library_on_the_target\n",
        "script.py": f"open('{tmp_path}/ran', 'w')\n",
        ".airflowignore": "drafts\n",
        "drafts/broken.py": f"{SDK}\nraise ValueError\n",
        "surroundings.py": (
            f"{SDK}\nimport os\n"
            "assert [key for key in os.environ if os.environ[key] == 'mine'] == ['STAGE']\n"
            "assert os.environ['AIRFLOW__ACCELBENCH__PROJECT'] == 'given'\n"
            f"assert os.path.expanduser('~') != {os.path.expanduser('~')!r}\n"
        ),
    }
    write(tmp_path / "dags", files)

    assert_dag_folder("dags", environment={"AIRFLOW__ACCELBENCH__PROJECT": "given"})

    assert [path.name for path in tmp_path.iterdir()] == ["dags"]


def test_a_file_that_hangs_is_ended_however_it_resists(tmp_path):
    loop = "import time\nwhile True:\n    try: time.sleep(1)\n    except BaseException: pass\n"
    write(tmp_path, {"hangs.py": f"# Airflow DAG\n{loop}"})

    hung, empty = check_dag_folder(tmp_path, timeout=0.5)

    assert (hung.check, hung.cause) == ("import", "it was still being imported after 0.5 s.")
    assert (empty.check, empty.file) == ("discovery", str(tmp_path))


def test_a_missing_or_empty_folder_is_a_problem(tmp_path):
    (missing,), (empty,) = check_dag_folder(tmp_path / "dgas"), check_dag_folder(tmp_path)

    assert (missing.cause, empty.cause) == (
        "there is no such folder.",
        "Airflow finds no DAG here.",
    )
