"""A real Airflow whose Google connection leads to the emulator, and groups that a test steers."""

import contextlib
import json
import re
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from accelbench_provider import GkePool, TpuVm
from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.protocol.layout import COMPACTED, GroupFiles
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.stores import open_store
from accelbench_provider.testing import Cloud
from accelbench_provider.testing.staging import stage
from tests.docs.pages import examples
from tests.images.fleets import FLEET
from tests.support.cloud import BUCKET, CLUSTER, INSTANT_RUNNER, SETTINGS, access_to
from tests.support.needs import TORCH_PYTHON
from tests.support.runs import quick
from tests.system.scheduler.dag_runs import DagRun
from tests.system.scheduler.real_airflow import RealAirflow

PHASES = ("provision", "run", "teardown")
WAITING = [f"in-{phase}.{phase}" for phase in PHASES]
CREATES = ("create_queued_resource", "create_node_pool")
DELETES = ("delete_queued_resource", "delete_node_pool")

_HERE = Path(__file__).parent
_SIGNS = {"provision": "Waiting: booting", "run": "Waiting: measuring", "teardown": "Releasing"}


@contextlib.contextmanager
def emulated_fleet(folder, poll_interval, **options):
    """The DAGs of dags/ under a real Airflow. Other options go to `RealAirflow`."""
    dags = shutil.copytree(_HERE / "dags", folder / "dags")
    (dags / "images.yaml").write_text(json.dumps(FLEET))
    (example,) = (e.text for e in examples("python") if '"newest-commit"' in e.text)
    (dags / "documented.py").write_text(re.sub(r"https://[^\"]+", str(folder / "trainer"), example))
    with Cloud(folder / "cloud", max_runners=100) as cloud:
        cloud.add_bucket(BUCKET, folder / "bucket")
        # Else a TPU's own delete would hide whether Airflow's came.
        cloud.faults.assumptions.self_deletion = False
        targets = [TpuVm("v4-8", zones="us-central2-b"), GkePool("L4")]
        runner = ("bash", str(_HERE / "gated_runner.sh"), str(folder / "gates"), *INSTANT_RUNNER)
        stage(cloud, [t.resolved(SETTINGS, [quick("mlp")]) for t in targets], runner)
        settings = SETTINGS.model_dump(exclude_none=True) | {"connection": "emulator"}
        variables = {f"AIRFLOW__ACCELBENCH__{key.upper()}": text for key, text in settings.items()}
        variables["ACCELBENCH_TEST_TORCH_PYTHON"] = TORCH_PYTHON
        with RealAirflow(folder / "airflow", dags, variables, **options) as airflow:
            extra = cloud.connection_extra()
            extra[EMULATOR_KEY]["poll_interval"] = poll_interval
            # In the database, from which a trigger has to fetch it through the triggerer.
            connection = {"connection_id": "emulator", "conn_type": "google_cloud_platform"}
            airflow.request("POST", "connections", connection | {"extra": json.dumps(extra)})
            yield Site(folder, airflow, cloud)


@dataclass(frozen=True)
class Site:
    folder: Path
    airflow: RealAirflow
    cloud: Cloud

    def trigger(self, dag_id, **conf):
        return DagRun.trigger(self.airflow, dag_id, conf)

    def group(self, run, target):
        return Group(self, run, target)

    def spread(self, *dag_ids):
        """A run of each DAG, all at once, with its groups in the phases that they are named for."""
        runs = [self.trigger(dag_id) for dag_id in dag_ids]
        spreads = [Spread(run, {p: self.group(run, f"in-{p}") for p in PHASES}) for run in runs]
        groups = [pair for spread in spreads for pair in spread.groups.items()]
        for phase, group in groups:
            group.allow(phase)
        for phase, group in groups:
            group.wait_in(phase)
        return spreads


@dataclass(frozen=True)
class Spread:
    run: DagRun
    groups: dict

    def let_go(self):
        for group in self.groups.values():
            group.let_go()

    def assert_ends_unharmed(self):
        assert self.run.finish() == "success", self.run.describe()
        assert set(self.run.states().values()) == {"success"}
        for group in self.groups.values():
            group.assert_ended(records=2)


class Group:
    """One target's part of a run. Its machine boots, and then waits for the test."""

    def __init__(self, site, run, target):
        self.run, self.target, self._cloud = run, target, site.cloud
        link = run.wait(lambda: run.xcom(f"{target}.plan", "results_url"), f"{target}'s plan")
        path = link.partition("/runs/")[2].strip("/")
        store = open_store(SETTINGS.results, {"gs": access_to(site.cloud).storage_client})
        self.files = GroupFiles(store, *path.split("/"))
        #: Part of the name of all that the group rents.
        self.tag = Scope(SETTINGS.installation_id, self.files, None).group
        self._parquet = site.folder / "bucket" / "results" / "runs" / path / COMPACTED
        self._gates = site.folder / "gates" / path
        self._gates.mkdir(parents=True, exist_ok=True)
        self._refusals = []

    def allow(self, phase):
        """Let the machine get as far as this phase, and no further."""
        if phase == "run":
            (self._gates / "hold").touch()
            (self._gates / "start").touch()
        elif phase == "teardown":
            refuse = self._cloud.faults.unavailable.set
            self._refusals = [refuse(method=method, resource=self.tag) for method in DELETES]
            self._let_measure()

    def wait_in(self, phase):
        """Until the phase's task is waiting, with a machine that is billed."""
        task = f"{self.target}.{phase}"
        self.run.wait_for_log(task, _SIGNS[phase])
        self.run.wait_for_task(task, "deferred", "running")
        if phase == "run":
            self.run.wait(self.files.outcomes, "the first record")
        assert self.resources()

    def fail_to_start(self):
        (self._gates / "fail").touch()
        (self._gates / "start").touch()

    def let_go(self):
        self._let_measure()
        for refusal in self._refusals:
            refusal.cleared = True

    def _let_measure(self):
        (self._gates / "hold").unlink(missing_ok=True)
        (self._gates / "start").touch()

    def resources(self):
        return [name for name in self._cloud.resources() if self.tag in name]

    def calls(self, *methods):
        return [
            c for c in list(self._cloud.calls) if c.method in methods and self.tag in c.resource
        ]

    def pods(self):
        pods = self._cloud.control_plane(*CLUSTER).pods()
        return [pod for pod in pods if self.tag in pod["metadata"]["name"]]

    def states(self):
        return self.run.states_in(self.target)

    def assert_ended(self, records, machines=1, collected=True):
        """Nothing is left, so many experiments ran exactly once, and so many machines were made."""
        assert self.resources() == [], self.run.describe()
        assert len({call.resource for call in self.calls(*CREATES)}) == machines
        # The runner's own files, since readers would pass over a second measurement.
        measured = Counter(outcome.key for outcome in self.files.outcomes())
        assert list(measured.values()) == [1] * records
        assert self._parquet.exists() == collected
        if collected:
            processes = pq.read_table(self._parquet)["process"].to_pylist()
            assert (
                sorted(processes) == [e.process for e in self.files.plan().experiments()][:records]
            )
