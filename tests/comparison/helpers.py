"""Helpers: a git repository whose files set its speed, and a DAG run executed task by task."""

import json
from datetime import datetime, timezone
from types import SimpleNamespace

from accelbench_provider import AccelbenchError, Command, Local, benchmark_dag, compare_revisions
from accelbench_provider.results.repository import read_records
from tests.runner.workloads.programs.helpers import Rented, commit
from tests.support.needs import TORCH_PYTHON

REPOSITORY = "us-docker.pkg.dev/project/images"
BENCH = """
    import random, speeds
    for name, seconds in speeds.SPEEDS.items():
        print(name, seconds * random.gauss(1, 0.002))
"""


def speeds(a=1.0, b=1.0):
    return {"speeds.py": f"SPEEDS = dict(a={a}, b={b})"}


def history(folder, *changes):
    """Commit the benchmark and then each of the changes, and return the commits' hashes."""
    first = commit(folder, {"bench.py": BENCH, **speeds()})
    return [first, *(commit(folder, {"log": str(n)} | c) for n, c in enumerate(changes))]


def job(repository, **keys):
    """Return a workload that runs the repository's benchmark."""
    metrics = {name: {"pattern": rf"^{name} (\S+)", "unit": "s"} for name in "ab"}
    keys = {"source": {"git": str(repository)}, "metrics": metrics} | keys
    return Command(**{"command": ["python", "bench.py"]} | keys)


def here(name="here"):
    return Local(name=name, python=TORCH_PYTHON)


def dag_of(results, workload, builder=compare_revisions, on=(), **options):
    with benchmark_dag("comparison", results=results, deferrable=False) as dag:
        for target in on or [here()]:
            builder(workload, on=target, **{"metrics": "a, b", "rounds": 8} | options)
    return dag


class Run:
    """One target of a DAG run. `errors` has the message of each task that `finish` saw fail."""

    def __init__(self, dag, minute=0, target="here", **conf):
        time = datetime(2026, 1, 1, 0, minute, tzinfo=timezone.utc)
        run = SimpleNamespace(conf=conf, run_id=f"run-{minute}", run_after=time)
        ti = SimpleNamespace(xcom_push=lambda *arguments, **keys: None, max_tries=0)
        self.dag, self.target, self.errors = dag, target, {}
        self.context = {"dag": dag, "dag_run": run, "params": {}, "ti": ti}
        self.files = dag.get_task(f"{target}.plan").group_files(self.context)

    def do(self, *tasks):
        for task in tasks:
            self.dag.get_task(f"{self.target}.{task}").execute(self.context)
        return self

    def finish(self):
        for task in ("run", "teardown", "collect", "verdict"):
            try:
                self.do(task)
            except AccelbenchError as error:
                self.errors[task] = str(error)
        return self

    def whole(self):
        return self.do("plan").finish()

    @property
    def verdict(self):
        return json.loads(self.files.read("verdict.json"))

    @property
    def verdicts(self):
        return {row["metric"]: row["verdict"] for row in self.verdict["results"]}

    @property
    def markdown(self):
        return self.files.read("verdict.md").decode()

    def records(self, metric="a"):
        return [r for r in read_records([self.files], print) if r.metric == metric]


def on_cloud(cloud, monkeypatch, workload, target, **form):
    connection = {"conn_type": "google_cloud_platform", "extra": cloud.connection_extra()}
    monkeypatch.setenv("AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT", json.dumps(connection))
    rental = Rented(cloud, target, workload)
    on = [rental.target.changed(name="here")]
    return Run(dag_of(rental.settings.results, workload, on=on, metrics=None, rounds=2), **form)
