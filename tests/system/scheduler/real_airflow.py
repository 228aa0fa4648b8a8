"""A real Airflow on loopback, started with the interpreter that runs the tests.

with RealAirflow(home, dags, {"AIRFLOW_CONN_CLOUD": "..."}) as airflow:
    run = DagRun.trigger(airflow, "nightly", {"models": "mlp"})
    run.wait_for_task("local-cpu.run", "deferred")
    assert run.finish() == "success", run.describe()
"""

import contextlib
import functools
import ipaddress
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import psycopg2
import requests
from werkzeug.security import generate_password_hash

from accelbench_provider.provisioners.local.provisioner import LABEL
from tests.support.needs import ROOT
from tests.system.airflow_version import AIRFLOW_3
from tests.system.containers.programs import free_ports
from tests.system.scheduler.postgres import real_postgres

WAIT_TIMEOUT = 480
# After how many seconds of silence Airflow takes a worker, a triggerer or a scheduler for dead.
# It may be wrong on a busy machine, which costs the task one of its retries.
SILENCE = 15

# Airflow is served under this path, as it often is behind a proxy.
PREFIX = "/airflow"
# Besides `admin` there is `guest`, who may read this DAG alone.
GUESTS_DAG = "shown"

# Inherited by all that an instance starts, also by runners, which leave its process tree.
_MARK = "ACCELBENCH_TEST_AIRFLOW"

_LOCAL_SETTINGS = """
import sys
if "scheduler" in sys.argv:
    list(map(__import__, {preload!r}))
"""
# Airflow 3's own manager has roles, but none that is limited to some DAGs.
_AUTH_MANAGER_3 = f"""
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

class PerDag(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **request):
        if user.username == "guest" and details and details.id not in (None, {GUESTS_DAG!r}):
            return False
        return super().is_authorized_dag(user=user, details=details, **request)
"""
_SETTINGS = {
    "CORE__LOAD_EXAMPLES": False,
    "CORE__EXECUTOR": "LocalExecutor",
    "CORE__PARALLELISM": 10,
    "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
    "CORE__DAGBAG_IMPORT_TIMEOUT": WAIT_TIMEOUT,
    "LOGGING__COLORED_CONSOLE_LOG": False,
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": 0.5,
    "SCHEDULER__SCHEDULER_HEARTBEAT_SEC": 2,
    "SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD": SILENCE,
    "SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": 2,
    "TRIGGERER__JOB_HEARTBEAT_SEC": 2,
    "TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": SILENCE,
}
_SETTINGS_3 = {
    "CORE__AUTH_MANAGER": "per_dag.PerDag",
    "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,guest:viewer",
    "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": WAIT_TIMEOUT,
    "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": 3600,
    "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": SILENCE,
    "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": 2,
    "WORKERS__EXECUTION_API_TIMEOUT": 60,
    "WORKERS__MIN_HEARTBEAT_INTERVAL": 2,
}
_SETTINGS_2 = {
    "API__AUTH_BACKENDS": "airflow.api.auth.backend.session",
    "FAB__AUTH_RATE_LIMITED": False,
    "CORE__DAG_FILE_PROCESSOR_TIMEOUT": WAIT_TIMEOUT,
    "SCHEDULER__MIN_FILE_PROCESS_INTERVAL": 3600,
    # DAGs are parsed once, which would otherwise pass for their having been removed.
    "SCHEDULER__DAG_STALE_NOT_SEEN_DURATION": 7200,
    "SCHEDULER__JOB_HEARTBEAT_SEC": 2,
    "SCHEDULER__SCHEDULER_ZOMBIE_TASK_THRESHOLD": SILENCE,
    "SCHEDULER__STANDALONE_DAG_PROCESSOR": True,
    "SCHEDULER__ZOMBIE_DETECTION_INTERVAL": 5,
    "WEBSERVER__WEB_SERVER_MASTER_TIMEOUT": WAIT_TIMEOUT,
    "WEBSERVER__WEB_SERVER_WORKER_TIMEOUT": WAIT_TIMEOUT,
    "WEBSERVER__WORKERS": 1,
}


class RealAirflow:
    """PostgreSQL, a scheduler with its workers, a triggerer, a DAG processor and an API server.

    `preload` names libraries that the scheduler imports, so that the tasks it forks need not.
    """

    def __init__(self, home, dags, environment=(), preload=()):
        self.home = Path(home)
        (self._port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{self._port}{PREFIX}"
        self.password = secrets.token_hex(8)
        self._parts = {}
        self._preload = preload
        self.environment = os.environ | self._variables(dags) | dict(environment)

    def _variables(self, dags):
        settings = _SETTINGS | {"CORE__DAGS_FOLDER": dags}
        if AIRFLOW_3:
            settings |= _SETTINGS_3 | {
                "API__BASE_URL": self.url,
                "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": self.home / "passwords.json",
                "API_AUTH__JWT_SECRET": secrets.token_hex(32),
                "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            }
        else:
            settings |= _SETTINGS_2 | {"WEBSERVER__BASE_URL": self.url}
        return {f"AIRFLOW__{key}": str(value) for key, value in settings.items()} | {
            "AIRFLOW_HOME": str(self.home),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            # Else a process that sets its title overwrites its environment, and the mark with it.
            "SPT_NOENV": "1",
            _MARK: str(self.home),
        }

    def __enter__(self):
        (self.home / "config").mkdir(parents=True)
        settings = _LOCAL_SETTINGS.format(preload=self._preload)
        (self.home / "config" / "airflow_local_settings.py").write_text(settings)
        (self.home / "config" / "per_dag.py").write_text(_AUTH_MANAGER_3)
        passwords = dict.fromkeys(["admin", "guest"], self.password)
        (self.home / "passwords.json").write_text(json.dumps(passwords))
        shutil.copytree(ROOT / "plugins", self.home / "plugins")
        with contextlib.ExitStack() as started:
            url = started.enter_context(real_postgres(self.home / "postgres.log"))
            self.environment["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = url.replace(
                "://", "+psycopg2://"
            )
            self._database = started.enter_context(contextlib.closing(psycopg2.connect(url)))
            self._database.autocommit = True
            started.callback(self._kill_all)
            self.start("migrate")
            assert self._parts.pop("migrate").wait(WAIT_TIMEOUT) == 0, self._tail("migrate")
            self.start("dag-processor", "scheduler", "triggerer", "api-server")
            if not AIRFLOW_3:
                self.add_user("admin", "Admin")
            self._started = started.pop_all()
        return self

    def __exit__(self, *error):
        self._started.close()

    def start(self, *parts):
        serve = ["api-server", "--host"] if AIRFLOW_3 else ["webserver", "--hostname"]
        commands = {
            "migrate": ["db", "migrate"],
            "dag-processor": ["dag-processor"],
            "scheduler": ["scheduler", "--skip-serve-logs"],
            "triggerer": ["triggerer", "--skip-serve-logs"],
            "api-server": [*serve, "127.0.0.1", "--port", str(self._port)],
        }
        for part in parts:
            with (self.home / f"{part}.log").open("ab") as log:
                self._parts[part] = psutil.Popen(
                    [sys.executable, "-m", "airflow", *commands[part]],
                    env=self.environment,
                    cwd=self.home,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
        if "api-server" in parts:
            self.wait(self._api_answers, "the API server")

    @contextlib.contextmanager
    def without(self, *parts):
        """SIGKILL for these parts and their children, as if their host died. Then new ones."""
        _kill([process for part in parts for process in _tree(self._parts.pop(part))])
        try:
            yield
        finally:
            self.start(*parts)

    def kill_worker(self, pid):
        """SIGKILL for a task's process and all that supervises it, so that none reports it."""
        for worker in self._parts["scheduler"].children():
            if pid in [process.pid for process in _tree(worker)]:
                _kill(_tree(worker))
                return True
        return False

    def query(self, sql, *values):
        with self._database.cursor() as cursor:
            cursor.execute(sql, values)
            return cursor.fetchall() if cursor.description else None

    def request(self, method, path, body=None):
        """A call to the REST API."""
        answer = self._admin.request(
            method,
            f"{self.url}/api/{'v2' if AIRFLOW_3 else 'v1'}/{path}",
            json=body,
            timeout=WAIT_TIMEOUT,
        )
        assert answer.ok, f"{method} {path}: {answer.status_code}: {answer.text}"
        return answer.json()

    def session(self, user):
        """A `requests` session that has logged in."""
        session, login = requests.Session(), {"username": user, "password": self.password}
        # Else a request can cross with the server closing an idle connection.
        session.headers["Connection"] = "close"
        if AIRFLOW_3:
            answer = session.post(f"{self.url}/auth/token", json=login, timeout=WAIT_TIMEOUT)
            session.headers["Authorization"] = f"Bearer {answer.json()['access_token']}"
        else:
            form = session.get(f"{self.url}/login/", timeout=WAIT_TIMEOUT).text
            login["csrf_token"] = re.search(r'name="csrf_token"[^>]*value="([^"]+)', form)[1]
            session.post(f"{self.url}/login/", login, allow_redirects=False, timeout=WAIT_TIMEOUT)
        return session

    def add_guest(self):
        """Once the guest's DAG has been parsed."""
        if AIRFLOW_3:
            return
        resources = ["Website", f"DAG:{GUESTS_DAG}"]
        actions = [{"action": {"name": "can_read"}, "resource": {"name": r}} for r in resources]
        granted = "select 1 from ab_view_menu where name = %s"
        self.wait(lambda: self.query(granted, resources[1]), "the DAG's permissions")
        role = {"name": "Guest", "actions": actions}
        answer = self._admin.post(f"{self.url}/auth/fab/v1/roles", json=role, timeout=WAIT_TIMEOUT)
        assert answer.ok, answer.text
        self.add_user("guest", "Guest")

    def add_user(self, name, role):
        """On Airflow 2. `airflow users create` would take ten seconds."""
        ((user,),) = self.query(
            "insert into ab_user (id, first_name, last_name, username, email, password, active) "
            "values (nextval('ab_user_id_seq'), %s, '', %s, %s, %s, true) returning id",
            *[name] * 3,
            generate_password_hash(self.password),
        )
        self.query(
            "insert into ab_user_role (id, user_id, role_id) "
            "select nextval('ab_user_role_id_seq'), %s, id from ab_role where name = %s",
            user,
            role,
        )

    def wait(self, condition, what, describe=str):
        """The first true value of `condition()`. Fails at once if a part of Airflow has died."""
        deadline = time.monotonic() + WAIT_TIMEOUT
        while not (value := condition()):
            for part, process in self._parts.items():
                assert process.poll() is None, f"the {part} has died:\n{self._tail(part)}"
            assert time.monotonic() < deadline, (
                f"gave up waiting for {what}\n{describe()}\n{self._tail('scheduler')}"
            )
            time.sleep(0.2)
        return value

    def runners(self):
        """The processes of `Local` targets: runners, and their experiments."""
        return list(self._marked(LABEL))

    def listening(self):
        """The addresses that this instance's processes listen on."""
        addresses = set()
        for process in self._marked():
            with contextlib.suppress(psutil.NoSuchProcess):
                for connection in process.net_connections("tcp"):
                    if connection.status == psutil.CONN_LISTEN:
                        addresses.add(ipaddress.ip_address(connection.laddr.ip))
        return addresses

    def _marked(self, *keys):
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                variables = process.environ()
                if variables.get(_MARK) == str(self.home) and set(keys) <= set(variables):
                    yield process

    def _kill_all(self):
        while self._parts:
            _kill(_tree(self._parts.popitem()[1]))
        while processes := list(self._marked()):
            _kill(processes)

    def _tail(self, part):
        return (self.home / f"{part}.log").read_text(errors="replace")[-3000:]

    @functools.cached_property
    def _admin(self):
        return self.session("admin")

    def _api_answers(self):
        with contextlib.suppress(requests.ConnectionError):
            version = f"{self.url}/api/{'v2' if AIRFLOW_3 else 'v1'}/version"
            return requests.get(version, timeout=WAIT_TIMEOUT).ok


def _tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def _kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
