"""A run of a real Airflow. States are read from its database; changes go through its REST API."""

import secrets
from dataclasses import dataclass

from tests.system.airflow_version import AIRFLOW_3
from tests.system.scheduler.real_airflow import RealAirflow

FINISHED = ("success", "failed", "upstream_failed", "skipped")


@dataclass(frozen=True)
class DagRun:
    airflow: RealAirflow
    dag_id: str
    run_id: str

    @classmethod
    def trigger(cls, airflow, dag_id, conf=None):
        def parsed():
            errors = airflow.query("select filename, stacktrace from import_error")
            assert not errors, errors
            # Airflow 2 writes the two rows at different times.
            both = "select 1 from dag join serialized_dag using (dag_id) where dag_id = %s"
            return airflow.query(both, dag_id)

        airflow.wait(parsed, f"{dag_id} to be parsed")
        airflow.request("PATCH", f"dags/{dag_id}", {"is_paused": False})
        run = cls(airflow, dag_id, f"test-{secrets.token_hex(4)}")
        body = {"dag_run_id": run.run_id, "conf": conf or {}}
        undated = {"logical_date": None} if AIRFLOW_3 else {}
        airflow.request("POST", f"dags/{dag_id}/dagRuns", body | undated)
        return run

    def state(self):
        return self.select("state from dag_run")[0][0]

    def states(self):
        """Each task's state, by its id."""
        return self.tasks("state")

    def tasks(self, column):
        return dict(self.select(f"task_id, {column} from task_instance"))

    def states_in(self, group):
        pairs = ((task.partition("."), state) for task, state in self.states().items())
        return {task: state for (prefix, _, task), state in pairs if prefix == group}

    def xcom(self, task_id, key):
        if (task_id, key) not in self.select("task_id, key from xcom"):
            return None
        path = f"{self._path}/taskInstances/{task_id}/xcomEntries/{key}"
        return self.airflow.request("GET", path)["value"]

    def wait(self, condition, what):
        return self.airflow.wait(condition, what, self.describe)

    def wait_for_task(self, task_id, *states):
        def reached():
            state = self.states().get(task_id)
            assert state in states or state not in FINISHED, self.describe()
            return state in states

        self.wait(reached, f"{task_id} to be {' or '.join(states)}")

    def wait_for_log(self, task_id, text):
        self.wait(lambda: text in self.log(task_id), f"{text!r} in the log of {task_id}")

    def finish(self):
        """Wait until the run and all its tasks have ended, and return the run's state."""

        def ended():
            tasks, state = self.states().values(), self.state()
            return state in FINISHED and all(task in FINISHED for task in tasks) and state

        return self.wait(ended, f"{self.dag_id} to end")

    def log(self, task_id, files="*.log"):
        """All of a task's tries, with what its triggers logged."""
        folder = self.airflow.home / "logs" / f"dag_id={self.dag_id}" / f"run_id={self.run_id}"
        found = sorted((folder / f"task_id={task_id}").glob(files))
        return "".join(file.read_text(errors="replace") for file in found)

    def clear(self, *task_ids):
        """Clear tasks and those downstream of them, as the UI does by default."""
        body = {"dag_run_id": self.run_id, "task_ids": task_ids, "include_downstream": True}
        body |= {"dry_run": False, "only_failed": False, "reset_dag_runs": True}
        self.airflow.request("POST", f"dags/{self.dag_id}/clearTaskInstances", body)

    def mark_failed(self):
        self.airflow.request("PATCH", self._path, {"state": "failed"})

    def mark_task_failed(self, task_id):
        body = {"new_state": "failed"} | ({} if AIRFLOW_3 else {"dry_run": False})
        self.airflow.request("PATCH", f"{self._path}/taskInstances/{task_id}", body)

    def kill_worker(self, task_id):
        """Gives the number of the try that was killed."""

        def killed():
            rows = self.select("task_id, state, pid, try_number from task_instance")
            ((state, pid, number),) = [row[1:] for row in rows if row[0] == task_id]
            return state == "running" and self.airflow.kill_worker(pid) and number

        return self.wait(killed, f"{task_id} to be in a worker")

    def time_out(self, hours):
        """Make the run so old, in place of waiting for its timeout, until the scheduler fails it.

        A worker of Airflow 2 writes back the run's row as it read it, with its start and its state.
        So the change is repeated, and the run has only failed once its last worker has gone.
        """
        older = (
            f"update dag_run set start_date = now() - interval '{hours} hours' where run_id = %s"
        )
        workers = "select 1 from job where dag_id = %s and state = 'running'"

        def failed():
            self.airflow.query(older, self.run_id)
            return not self.airflow.query(workers, self.dag_id) and self.state() == "failed"

        # Not `finish`: Airflow 2 leaves the tasks that had not begun without a state.
        self.wait(failed, "the run to time out")

    def describe(self):
        """For a failed assertion: the states, and the end of each log that may explain them."""
        states = self.states()
        odd = [task for task, state in states.items() if state not in ("success", "skipped")]
        logs = [f"--- {task}\n{log[-2000:]}" for task in odd if (log := self.log(task))]
        return "\n".join([f"{self.dag_id} {self.run_id} is {self.state()}: {states}", *logs])

    def select(self, what):
        sql = f"select {what} where dag_id = %s and run_id = %s"
        return self.airflow.query(sql, self.dag_id, self.run_id)

    @property
    def _path(self):
        return f"dags/{self.dag_id}/dagRuns/{self.run_id}"
