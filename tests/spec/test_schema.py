import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from accelbench_provider import SpecError
from accelbench_provider.cli.app import app
from accelbench_provider.spec.fleet import parse_fleet
from accelbench_provider.spec.schema import fleet_schema
from accelbench_provider.spec.yaml_text import parse_document
from tests.docs.pages import examples

ROOT = Path(__file__).parents[2]
SMALLEST = "name: fleet\nworkload: {models: mlp}\ntargets: {local: cpu}\n"
INSTANCE = "ec2: g6.xlarge, regions: us-east-1, instance_profile: bench"


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft7Validator(fleet_schema())


def completed(text):
    """Add to a part of a fleet the required keys that it lacks."""
    has = "workload" if re.search("^workloads:", text, re.MULTILINE) else "nothing"
    missing = [
        line
        for line in SMALLEST.splitlines()
        if not line.startswith(has) and line.partition(":")[0] not in yaml.safe_load(text)
    ]
    return "\n".join([*missing, text])


def load(text):
    return parse_fleet(parse_document(text.encode(), "fleet.yaml"))


def errors(validator, text):
    return [error.message for error in validator.iter_errors(yaml.safe_load(text))]


def test_the_schema_is_valid_in_its_draft(validator):
    validator.check_schema(validator.schema)


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/**/*.yaml")), ids=lambda path: path.name)
def test_every_shipped_fleet_is_accepted(validator, path):
    assert errors(validator, path.read_text()) == []


def test_every_fleet_in_the_manual_is_accepted(validator):
    fleets = [completed(example.text) for example in examples("yaml")]

    assert fleets
    assert [error for fleet in fleets for error in errors(validator, fleet)] == []


@pytest.mark.parametrize(
    "text",
    [
        "workload: {timeout: 90m, min_time: 1.5 s, experiment_timeout: 1h30m}",
        "workload: {models: 'resnet*, gpt2', modes: 'eval, train', backends: [Eager, 'ind*']}",
        "workload: {dtype: bf16, release: 2.9, pack: 'yes', batch_size: null, devices: cpu}",
        "workload: {quarantine: gpt2, expect: {metric: step_time, max: 80ms}}",
        "workload: {variants: {plain: null, flags: {env: {LEVEL: 2, FAST: true}}}}",
        "workload: {variants: [{name: plain}], source: {git: 'https://a.example/b', ref: 1234567}}",
        "workload: {kind: command, command: [sleep, 1], metrics: {loss: 'loss (.*)'}}",
        "workload: {kind: pytest, data: {location: data, count: 5, max_size: 2GiB}}",
        "workloads: [{models: mlp}, {kind: torchbench, step: native}]",
        "targets: [{tpu: v5e-4, zones: us-west4-a, capacity: [spot, on_demand], hold: 0}]",
        "targets: [{tpu: v5e-4, cluster: us-west4/bench, namespace: perf}]",
        "targets: [{gpu: L4, cuda: 12.8, disk_size: 200GB, memory: 16}]",
        f"targets: [{{{INSTANCE}, tags: {{team: 7}}}}]",
        "targets: [{host: lab, price: $1.50, free_disk: 20GB}]",
        "max_cost: none\nhold: 30m\nschedule:\ntags: nightly",
        "regressions: {threshold: 3%}\nreport: {sinks: {webhook: hook}, device_pairs: [[a, b]]}",
        "compare: true\nreport: false",
    ],
)
def test_the_schema_and_the_loader_both_accept_an_ordinary_spelling(validator, text):
    load(completed(text))

    assert errors(validator, completed(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "shedule: '@daily'",
        "workload: {batchsize: 2}",
        "workload: {batch_size: lots}",
        "workload: {batch_size: 0}",
        "workload: {timeout: 90}",
        "workload: {timeout: soon}",
        "workload: {dtype: float128}",
        "workload: {modes: [eval, trian]}",
        "workload: {pack: maybe}",
        "workload: {kind: script}",
        "workload: {kind: command}",
        "workload: {command: ls}",
        "workload: {expect: [{metric: step_time, most: 1}]}",
        "workload: {source: {url: 'https://a.example/b'}}",
        "targets: [cpu]",
        "targets: [{name: nowhere}]",
        "targets: [{local: cpu, zones: us-west4-a}]",
        "targets: [{tpu: v5e-4, zones: us-west4-a, namespace: perf}]",
        "targets: [{gpu: L4, shape: {}}]",
        "report: {sinks: [{bigquerry: a.b.c}]}",
        "compare: {rounds: 1}",
        "max_cost: plenty",
    ],
)
def test_the_schema_and_the_loader_both_reject_a_mistake(validator, text):
    with pytest.raises(SpecError):
        load(completed(text))

    assert errors(validator, completed(text))


def test_the_fields_that_plan_fills_in_are_not_offered(validator):
    definitions = validator.schema["definitions"].values()
    offered = {key for definition in definitions for key in definition.get("properties", ())}

    assert "zones" in offered
    assert not offered & {"shape", "footings", "kubernetes_secrets", "torch", "secret_variables"}


def test_init_points_editors_to_the_schema_that_the_command_prints(tmp_path):
    for name in ("first.yaml", "second.yaml"):
        assert CliRunner().invoke(app, ["init", str(tmp_path / name)]).exit_code == 0
    fleet = (tmp_path / "second.yaml").read_text()
    named = re.match(r"# yaml-language-server: \$schema=(\S+)\n", fleet)[1]
    schema = json.loads((tmp_path / named).read_text())

    assert schema == json.loads(CliRunner().invoke(app, ["schema"]).stdout)
    assert jsonschema.Draft7Validator(schema).is_valid(yaml.safe_load(fleet))
