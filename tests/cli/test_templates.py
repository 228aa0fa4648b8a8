import json

import pytest
import yaml
from jsonschema import validate as check_schema

from accelbench_provider import SpecError
from accelbench_provider.cli import fleets
from accelbench_provider.cli.emulation import emulated
from accelbench_provider.cli.request import make_request
from accelbench_provider.doctor.checks import check_fleet
from accelbench_provider.images.selection import images_of
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.schema import fleet_schema
from tests.support.command import accelbench

FLEET = """name: nightly
results: gs://bucket/results
image_repository: r.example/images
project: p
cluster: us-central1/c
workload:
  kind: command
  command: train
  source: {git: "https://example.com/a.git", ref: "{{ ti.xcom_pull('pick') }}"}
  data: {location: "gs://bucket/{{ logical_date | ds_nodash | length }}", count: "{{ 1 + 1 }}"}
  release: RELEASE
targets: {gpu: L4}
"""


def fleet_file(folder, release):
    (path := folder / "fleet.yaml").write_text(FLEET.replace("RELEASE", release))
    return path


def test_plan_shows_what_it_can_render_and_the_text_of_the_rest(tmp_path, capsys):
    path = fleet_file(tmp_path, "\"{{ params.release or '2.8' }}\"")
    fleets.validate(path)
    fleets.plan(path)
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("runner:2.8-", "gs://bucket/8", "{{ ti.xcom_pull"))
    check_schema(yaml.safe_load(path.read_text()), fleet_schema())
    with pytest.raises(SpecError, match="the release of l4-x1 is a template"):
        images_of(load_fleet(path))


def test_no_command_takes_the_default_release_for_one_that_only_a_run_can_render(tmp_path, capsys):
    path = fleet_file(tmp_path, '"{{ var.value.release }}"')
    fleets.plan(path)
    assert "runner:" not in capsys.readouterr().out
    request = make_request(path)
    first = next(check_fleet(request.selections, request.settings, None))
    assert (first.status, first.check) == ("unchecked", "image")
    with pytest.raises(SpecError, match="only Airflow can render"):
        emulated(request, False)
    overridden = make_request(path, release="2.8", results=str(tmp_path))
    assert emulated(overridden, True)[1] == tmp_path


@pytest.mark.parametrize(
    ("release", "said"),
    [
        ('"{{ ds }}"', "not a torch release"),
        ('"{{ dss }}"', "Did you mean 'ds'"),
        ('"{{ var.value.x | }}"', "not valid Jinja"),
        ("{{ ds }}", "[Qq]uote"),
    ],
)
@pytest.mark.parametrize("command", [fleets.validate, fleets.plan])
def test_a_wrong_template_is_named_with_its_line(command, release, said, tmp_path):
    with pytest.raises(SpecError, match=f"fleet.yaml:11: .*{said}"):
        command(fleet_file(tmp_path, release))


@pytest.mark.extended
def test_run_renders_with_airflows_own_context(tmp_path):
    workload = {
        "kind": "command",
        "command": ["sh", "-c", f'echo "$SEEN $(ls {{data}})" > {tmp_path}/seen'],
        "env": {"SEEN": "{{ macros.ds_add(ds, 0) == ds }} {{ dag.dag_id }}"},
        "data": "{{ dag.dag_id }}",
    }
    (tmp_path / "fleet").mkdir()
    (tmp_path / "fleet" / "file").write_text("data")
    fleet = {"name": "fleet", "results": "results", "workload": workload}
    (tmp_path / "fleet.yaml").write_text(json.dumps(fleet | {"targets": {"local": "cpu"}}))
    result = accelbench("run", tmp_path / "fleet.yaml")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "seen").read_text() == "True fleet file\n"
