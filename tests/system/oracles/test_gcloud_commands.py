"""The commands that deploy/setup.sh runs, and those that users are told to, in the real gcloud."""

import re
import shlex
from urllib.parse import parse_qsl, urlsplit

import pytest

from accelbench_provider.emulator.web.routes import Request, Response
from accelbench_provider.provisioners import provisioner_for
from accelbench_provider.provisioners.base import Resource
from accelbench_provider.spec.targets import parse_target
from tests.shipped.test_setup_script import Project
from tests.support.cloud import Rental
from tests.support.needs import ROOT
from tests.system.oracles import printed
from tests.system.oracles.discovery import problems
from tests.system.oracles.traffic import Exchange, RecordedCloud

# bash reads this before the script. It notes each call's arguments and the lines that led to it.
RECORDER = r"""
gcloud() {
  { printf '%s\0' "${BASH_LINENO[*]}" "$@" && echo; } >>"$CALLS"
  command gcloud "$@"
}
curl() {
  echo "${@: -1}" >>"$CALLS.urls"
  command curl "$@"
}
"""
CALLS_GCLOUD = re.compile(
    r"(^|[{(|!]|\bif|\bretry) *(cloud|exists|read_field|composer|composer_field) [^ ]"
)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """From a first run, one that has everything to update, and one that makes Composer 2."""
    folder = tmp_path_factory.mktemp("setup")
    (folder / "recorder").write_text(RECORDER)
    recording = {"BASH_ENV": str(folder / "recorder"), "CALLS": str(folder / "calls")}

    def run(state, **variables):
        project = Project(tmp_path_factory.mktemp("project"), state)
        done = project.set_up(**variables, **recording)
        assert done.returncode == 0, done.stderr
        return project.state

    stale = {"iam roles accelbenchAirflow": {"includedPermissions": ["tpu.nodes.get"]}}
    state = run(run({}) | stale, BUCKET="elsewhere", EXTRAS="aws,wandb")
    run(state, ENVIRONMENT="older", COMPOSER_IMAGE="composer-2-airflow-2.11")
    return folder


@pytest.fixture
def setup_calls(recorded):
    calls = (call.split("\0") for call in (recorded / "calls").read_text().split("\0\n")[:-1])
    return [({*map(int, lines.split())}, arguments) for lines, *arguments in calls]


def refused(gcloud, commands):
    complaints = {shlex.join(command): gcloud.parse(command) for command in commands}
    return "\n".join(f"gcloud {command}\n{text}" for command, text in complaints.items() if text)


def test_every_line_of_the_setup_script_that_calls_gcloud_has_been_recorded(setup_calls):
    reached = set().union(*(lines for lines, _ in setup_calls))
    calling, number = {}, 1
    for line in re.split(r"(?<!\\)\n", (ROOT / "deploy/setup.sh").read_text()):
        numbers = range(number, number := number + line.count("\n") + 1)
        if CALLS_GCLOUD.search(line):
            calling[line] = reached.intersection(numbers)
    assert calling
    assert [line for line, was_reached in calling.items() if not was_reached] == []


def test_gcloud_gets_as_far_as_a_request_with_every_command_of_the_setup_script(
    gcloud, setup_calls
):
    commands = list(dict.fromkeys(tuple(arguments) for _, arguments in setup_calls))
    assert refused(gcloud, commands) == ""
    # Some flags are checked only as a command runs. A login has no API to call.
    stopped = {shlex.join(c): gcloud.stopped_early(c) for c in commands if c[0] != "auth"}
    assert {command: text for command, text in stopped.items() if text} == {}


def test_what_the_setup_script_asks_without_gcloud_is_in_a_discovery_document(recorded):
    for url in map(urlsplit, (recorded / "calls.urls").read_text().splitlines()):
        request = Request("GET", url.path, parse_qsl(url.query))
        service = url.hostname.removesuffix(".googleapis.com")
        assert problems(Exchange(service, request, Response())) == []


def test_gcloud_parses_every_command_in_a_message_or_the_docs(gcloud):
    commands = printed.in_repository()
    groups = {"auth", "services", "projects", "iam", "storage", "compute", "container", "composer"}
    assert groups <= {command[0] for command in commands}
    assert refused(gcloud, commands) == ""


@pytest.mark.parametrize(
    "fields", [{"tpu": "v4-8"}, {"tpu": "v4-8", "external_ips": False}, {"gpu": "L4"}], ids=str
)
def test_gcloud_parses_the_command_that_reaches_a_held_machine(gcloud, tmp_path, fields):
    with RecordedCloud(tmp_path) as cloud:
        rental = Rental(cloud, parse_target({"zones": "us-central1-a", **fields}))
        provisioner = provisioner_for(rental.target, rental.scope)
        (command,) = printed.commands_in(provisioner.how_to_reach(Resource("a", "us-central1-a")))
    assert refused(gcloud, [command]) == ""


def test_a_command_is_found_however_its_message_is_put_together():
    source = """
kind = "a" if gpu else "b"
where = f"--zone={target.zone}"
remedy = f"Run: gcloud {kind} list " f"{where}\\nThen try again. gcloud is needed."
"""
    assert printed.in_source(source) == [[kind, "list", "--zone=some-value"] for kind in "ab"]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("compute tpus queued-resources", "Command name argument expected"),
        ("container clusters make a", "Invalid choice: 'make'"),
        ("container clusters create a --enable-dns", "unrecognized arguments"),
        ("container clusters create a --release-channel=usual", "Invalid choice: 'usual'"),
        ("projects add-iam-policy-binding a --role=roles/owner", "--member"),
        ("compute tpus tpu-vm ssh a --tunnel-through-iap", "--tunnel-through-iap"),
        ("services identity create --service=tpu.googleapis.com", "Invalid choice"),
    ],
)
def test_a_planted_mistake_is_found(gcloud, command, complaint):
    assert complaint in gcloud.parse(command.split())


def test_a_mistake_that_shows_only_as_a_command_runs_is_found(gcloud):
    command = ["storage", "buckets", "create", "not-a-url", "--project=a-project"]
    assert gcloud.parse(command) is None
    assert "not-a-url" in gcloud.stopped_early(command)
