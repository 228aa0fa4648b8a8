"""A real Airflow on loopback, started with the interpreter that runs the tests.

    with RealAirflow(home, dags, {"AIRFLOW_CONN_CLOUD": "..."}) as airflow:
        run = airflow.trigger("nightly", {"models": "mlp"})
        run.wait_for_task("local-cpu.run", "deferred")
        assert run.finish() == "success", run.describe()

States are read from the database. Changes go through the code that Airflow's UI uses.
"""

import contextlib
import ipaddress
import itertools
import json
import os
import secrets
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil

from accelbench_provider.provisioners.local import LABEL

AIRFLOW_3 = not version("apache-airflow").startswith("2.")
PATIENCE = 240
FINISHED = ("success", "failed", "upstream_failed", "skipped")

# Inherited by all that an instance starts, also by runners, which leave its process tree.
_MARK = "ACCELBENCH_TEST_AIRFLOW"

# Airflow 2 has its REST API in the web server, which is slow to start. These are its handlers'
# own calls.
_AIRFLOW_2 = """
import json, sys
from airflow.api.common.mark_tasks import set_dag_run_state_to_failed
from airflow.api.common.trigger_dag import trigger_dag
from airflow.models import DagBag, DagRun

verb, dag_id, run_id, argument = json.loads(sys.argv[1])
dag = DagBag(read_dags_from_db=True).get_dag(dag_id)
if verb == "trigger":
    trigger_dag(dag_id, run_id=run_id, conf=argument, replace_microseconds=False)
elif verb == "fail":
    set_dag_run_state_to_failed(dag=dag, run_id=run_id, commit=True)
else:
    date = DagRun.find(dag_id=dag_id, run_id=run_id)[0].logical_date
    part = dag.partial_subset([argument], include_downstream=True, include_upstream=False)
    part.clear(start_date=date, end_date=date)
"""


class RealAirflow:
    """A scheduler, a triggerer, a DAG processor and, on Airflow 3, an API server."""

    def __init__(self, home, dags, environment=None):
        self.home = Path(home)
        self._port = _free_port()
        self._parts = {}
        self._numbers = itertools.count(1)
        self.environment = os.environ | self._settings(Path(dags)) | dict(environment or {})

    def _settings(self, dags):
        url = f"http://127.0.0.1:{self._port}"
        settings = {
            "CORE__DAGS_FOLDER": dags,
            "CORE__LOAD_EXAMPLES": False,
            "CORE__EXECUTOR": "LocalExecutor",
            "CORE__PARALLELISM": 3,
            "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "CORE__DAGBAG_IMPORT_TIMEOUT": PATIENCE,
            "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{self.home}/airflow.db?timeout=60",
            "LOGGING__COLORED_CONSOLE_LOG": False,
            "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": 0.5,
        }
        parser = "DAG_PROCESSOR" if AIRFLOW_3 else "SCHEDULER"
        settings[f"{parser}__MIN_FILE_PROCESS_INTERVAL"] = 3600
        if AIRFLOW_3:
            settings |= {
                "API__BASE_URL": url,
                "API_AUTH__JWT_SECRET": secrets.token_hex(32),
                "CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
                "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": True,
            }
        else:
            settings |= {
                "SCHEDULER__SCHEDULE_AFTER_TASK_EXECUTION": False,
                # DAGs are parsed once, which would otherwise pass for their having been removed.
                "SCHEDULER__DAG_STALE_NOT_SEEN_DURATION": 7200,
            }
        return {f"AIRFLOW__{key}": str(value) for key, value in settings.items()} | {
            "AIRFLOW_HOME": str(self.home),
            # Airflow 2 allows only one task at a time on SQLite unless it is told this.
            "_AIRFLOW__SKIP_DATABASE_EXECUTOR_COMPATIBILITY_CHECK": "1",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            _MARK: str(self.home),
        }

    def __enter__(self):
        self.home.mkdir(parents=True, exist_ok=True)
        try:
            self.command("db", "migrate")
            self._query("pragma journal_mode=wal")
            for part in self._commands():
                self.start(part)
            if AIRFLOW_3:
                self.wait(self._api_is_up, "the API server")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        processes = self.processes()
        self._parts.clear()
        while processes:
            _kill(processes)
            processes = self.processes()

    def _commands(self):
        commands = {"scheduler": ["--skip-serve-logs"], "triggerer": ["--skip-serve-logs"]}
        # With SQLite, Airflow 2 runs its DAG processor as a child of the scheduler.
        if AIRFLOW_3:
            commands["dag-processor"] = []
            commands["api-server"] = ["--host", "127.0.0.1", "--port", str(self._port)]
        return commands

    def start(self, part):
        with (self.home / f"{part}.log").open("ab") as log:
            self._parts[part] = psutil.Popen(
                [sys.executable, "-m", "airflow", part, *self._commands()[part]],
                env=self.environment,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def kill(self, part):
        """End one part, such as `triggerer`, without warning. `start` brings it back."""
        process = self._parts.pop(part)
        _kill([process, *process.children(recursive=True)])

    def command(self, *arguments):
        """Run Airflow's command line, and return what it prints."""
        return self._python("-m", "airflow", *arguments)

    def trigger(self, dag_id, conf=None):
        def parsed():
            errors = self._query("select filename, stacktrace from import_error")
            assert not errors, errors
            # Airflow 2 writes the two rows at different times.
            both = "select 1 from dag join serialized_dag using (dag_id) where dag_id = ?"
            return self._query(both, dag_id)

        self.wait(parsed, f"{dag_id} to be parsed")
        self._query("update dag set is_paused = 0 where dag_id = ?", dag_id)
        run = DagRun(self, dag_id, f"test-{next(self._numbers)}")
        if AIRFLOW_3:
            body = {"dag_run_id": run.run_id, "logical_date": None, "conf": conf or {}}
            self._request("POST", f"dags/{dag_id}/dagRuns", body)
        else:
            self._airflow_2("trigger", run, conf)
        return run

    def wait(self, condition, what, describe=str):
        """The first true value of `condition()`. Fails at once if a part of Airflow has died."""
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            for part, process in self._parts.items():
                assert process.poll() is None, f"the {part} has died:\n{self._tail(part)}"
            assert time.monotonic() < deadline, (
                f"gave up waiting for {what}\n{describe()}\n{self._tail('scheduler')}"
            )
            time.sleep(0.2)
        return value

    def processes(self):
        """All that this instance started and that is still alive."""
        found = set(self._marked())
        for process in self._parts.values():
            with contextlib.suppress(psutil.NoSuchProcess):
                found.update([process, *process.children(recursive=True)])
        return list(found)

    def runners(self):
        """The processes of `Local` targets: runners, and their experiments."""
        return list(self._marked(LABEL))

    def _marked(self, *keys):
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                variables = process.environ()
                if variables.get(_MARK) == str(self.home) and set(keys) <= set(variables):
                    yield process

    def listening(self):
        """The addresses that this instance's processes listen on."""
        addresses = set()
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                for connection in process.net_connections("tcp"):
                    if connection.status == psutil.CONN_LISTEN:
                        addresses.add(ipaddress.ip_address(connection.laddr.ip))
        return addresses

    def _tail(self, part):
        return (self.home / f"{part}.log").read_text(errors="replace")[-3000:]

    def _query(self, sql, *values):
        database = sqlite3.connect(self.home / "airflow.db", timeout=60, isolation_level=None)
        with contextlib.closing(database):
            return database.execute(sql, values).fetchall()

    def _python(self, *arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            env=self.environment,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def _airflow_2(self, verb, run, argument=None):
        self._python("-c", _AIRFLOW_2, json.dumps([verb, run.dag_id, run.run_id, argument]))

    def _api_is_up(self):
        with contextlib.suppress(OSError):
            return self._http("GET", "auth/token")

    def _request(self, method, path, body):
        token = self._http("GET", "auth/token")["access_token"]
        return self._http(method, f"api/v2/{path}", body, {"Authorization": f"Bearer {token}"})

    def _http(self, method, path, body=None, headers=()):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self._port}/{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json", **dict(headers)},
            method=method,
        )
        try:
            with urllib.request.urlopen(request, timeout=PATIENCE) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{method} {path}: {error}: {error.read().decode()}") from None


@dataclass(frozen=True)
class DagRun:
    airflow: RealAirflow
    dag_id: str
    run_id: str

    def state(self):
        return self._select("state from dag_run")[0][0]

    def states(self):
        """Each task's state, by its id."""
        return dict(self._select("task_id, state from task_instance"))

    def wait_for_task(self, task_id, *states):
        def reached():
            state = self.states().get(task_id)
            assert state in states or state not in FINISHED, self.describe()
            return state in states

        self.airflow.wait(reached, f"{task_id} to be {' or '.join(states)}", self.describe)

    def wait_for_log(self, task_id, text):
        self.airflow.wait(lambda: text in self.log(task_id), repr(text), self.describe)

    def finish(self):
        """Wait until the run and all its tasks have ended, and return the run's state."""

        def ended():
            tasks, state = self.states().values(), self.state()
            return state in FINISHED and all(task in FINISHED for task in tasks) and state

        return self.airflow.wait(ended, f"{self.dag_id} to end", self.describe)

    def log(self, task_id):
        """All of a task's tries, with what its triggers logged."""
        folder = self.airflow.home / "logs" / f"dag_id={self.dag_id}" / f"run_id={self.run_id}"
        files = sorted((folder / f"task_id={task_id}").glob("*.log"))
        return "".join(file.read_text(errors="replace") for file in files)

    def clear(self, task_id):
        """Clear a task and those downstream of it, as the UI does by default."""
        if AIRFLOW_3:
            body = {"dag_run_id": self.run_id, "task_ids": [task_id], "include_downstream": True}
            body |= {"dry_run": False, "only_failed": False, "reset_dag_runs": True}
            self.airflow._request("POST", f"dags/{self.dag_id}/clearTaskInstances", body)
        else:
            self.airflow._airflow_2("clear", self, task_id)

    def mark_failed(self):
        if AIRFLOW_3:
            path = f"dags/{self.dag_id}/dagRuns/{self.run_id}"
            self.airflow._request("PATCH", path, {"state": "failed"})
        else:
            self.airflow._airflow_2("fail", self)

    def describe(self):
        """For a failed assertion: the states, and the end of each log that may explain them."""
        states = self.states()
        odd = [task for task, state in states.items() if state not in ("success", "skipped")]
        logs = [f"--- {task}\n{log[-2000:]}" for task in odd if (log := self.log(task))]
        return "\n".join([f"{self.dag_id} is {self.state()}: {states}", *logs])

    def _select(self, what):
        sql = f"select {what} where dag_id = ? and run_id = ?"
        return self.airflow._query(sql, self.dag_id, self.run_id)


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=2)
