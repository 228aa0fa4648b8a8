"""Helpers that run the real runner without Airflow, on programs, repositories and a fake GPU."""

import subprocess
import sys
import textwrap
from datetime import datetime, timezone

from accelbench_provider import Command, Local
from accelbench_provider.hooks.pinning import pinner_for
from accelbench_provider.inputs.pinning import Pinner
from accelbench_provider.protocol.layout import PLAN, GroupFiles
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.results.judgement import judge
from accelbench_provider.spec.planning import Run, make_plan
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.stores import open_store
from tests.support.cloud import Rental
from tests.support.nvidia_smi import StandIn
from tests.support.runs import Measured, add_attempt, start_runner


def write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(0o755 if name.endswith(".sh") else 0o644)
    return folder


def git(folder, *arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(folder, files):
    write(folder, files)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "change")
    return git(folder, "rev-parse", "HEAD")


def python(script, *arguments, **options):
    """Build a command workload that runs this script."""
    code = textwrap.dedent(script)
    return Command(["python", "-c", code, *arguments], **{"name": "job"} | options)


def two_gpus(folder, **machine):
    """The variables of a machine with a stand-in for nvidia-smi, whose state is in gpus.json."""
    gpu = {"name": "Tesla T4", "driver_version": "550.1"}
    return StandIn(folder, gpu, gpu, **machine).variables | {"CUDA_VISIBLE_DEVICES": "0,1"}


def pinner(files):
    return Pinner(files, password={"github": "a-token-of-ours"}.get)


def plan_for(folder, *workloads, target=None, day=1):
    target = target or Local()
    run = Run("fleet", "tests", datetime(2026, 1, day, tzinfo=timezone.utc), f"run-{day}")
    files = GroupFiles(open_store(str(folder / "results")), run.fleet, run.id, target.label)
    anchored = [workload.anchored(folder, True) for workload in workloads]
    return files, pinner(files).pinned(make_plan(run, anchored, target, False), is_remote=False)


def ran(folder, *workloads, target=None, day=1, **variables):
    """Plan the workloads, run the real runner with these variables, and return what it stored."""
    files, plan = plan_for(folder, *workloads, target=target, day=day)
    files.put(PLAN, plan)
    add_attempt(files)
    start_runner(files, **variables).wait()
    return Ran(files)


class Ran(Measured):
    @property
    def records(self):
        found = [record for records in self.outcomes().values() for record in records]
        return sorted(found, key=lambda record: record.time)

    def values(self, metric):
        return {record.name: record.value for record in self.all(metric)}

    def only(self, metric="wall_time"):
        (record,) = self.all(metric)
        return record

    @property
    def problems(self):
        return judge(self.files, final=False).problems

    def artifacts(self):
        kept = (item for record in self.records for item in record.artifacts.items())
        return {name: self.files.read(path) for name, path in kept}


class Rented(Rental):
    """A rental with the real runner, whose inputs are fetched as the `plan` task fetches them."""

    def __init__(self, cloud, target, *workloads):
        runner = (sys.executable, "-m", "accelbench_provider.runner")
        super().__init__(cloud, target, workloads[0], runner)
        self.workloads = list(workloads)
        self.measured = Ran(self.files)

    def plan(self):
        plan = make_plan(self.run, self.workloads, self.target, smoke=False)
        plan = provisioner_for(self.target, self.scope).check(plan)
        settings, credentials = self.settings.model_dump(), self.scope.credentials
        inputs = pinner_for(self.files, settings, self.target, credentials)
        plan = inputs.pinned(plan, self.target.is_remote)
        self.files.put(PLAN, plan)
        self.provisioner = provisioner_for(parse_target(plan.target_spec), self.scope)
        return plan


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
