import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from datetime import timedelta

import pytest

import accelbench_provider
from accelbench_provider import Models, SpecError, TpuVm, spec
from accelbench_provider.spec.base import Spec
from accelbench_provider.spec.descriptions import description_of
from accelbench_provider.spec.values import parse_size

MODULES = [module.name for module in pkgutil.walk_packages(spec.__path__, f"{spec.__name__}.")]
SPECS = [
    member
    for name in MODULES
    for member in vars(importlib.import_module(name)).values()
    if isinstance(member, type(Spec)) and member.__module__ == name
]

# A line that mypy must refuse ends in the code of its error.
SAMPLES = """
from datetime import timedelta
from pathlib import Path
from accelbench_provider import BigQuery, Command, Ec2, GkePool, Local, Models, Pytest, Sink
from accelbench_provider import SshHost, Target, TorchBench, TpuVm, UserBenchmark, WandB, Workload
from accelbench_provider import Modles  # attr-defined

names = ["resnet18", "gpt2"]
workloads: list[Workload] = [
    Models(),
    Models(names, modes="eval", timeout="90m", min_time=timedelta(seconds=2), dtype="bf16"),
    Models("mlp", expect=[{"metric": "step_time", "max": 0.08}], quarantine="mlp/train"),
    Models(variants={"flags": {"env": {"LEVEL": 2}}}, source={"git": "https://a.example/b"}),
    TorchBench(release="2.9", exclude="detectron2_*", checkout=Path("benchmark")),
    Command(["python", "train.py"], params={"epochs": 5, "width": [8, 32]}, metrics={"a": "(.)"}),
    Pytest("benchmarks", options="-k small", source="https://a.example/b"),
    UserBenchmark("test_bench"),
]
targets: list[Target] = [
    Local("cpu", python_path=[Path("models")]),
    TpuVm("v5e-4", zones=["us-west4-a"], capacity="spot", hold="10m"),
    GkePool("L4", disk_size="200GB"),
    GkePool(tpu="v5e-16"),
    Ec2("g6.xlarge", regions="us-east-1", instance_profile="bench"),
    SshHost("lab", gpu="T4", price=1.5),
]
sinks: list[Sink] = [BigQuery("p.d.t"), WandB("team/project", name="dashboard")]
limit: timedelta = Models(timeout="90m").timeout
zones: tuple[str, ...] = TpuVm("v5e-4", zones="us-west4-a").zones

Models(batch_size="lots")  # arg-type
Models(timeout=90)  # arg-type
Models(batchsize=2)  # call-arg
Local("cpu", zones="us-west4-a")  # call-arg
TpuVm(zones="us-west4-a")  # call-arg
TpuVm("v5e-4", shape=None)  # call-arg
text: str = Models().timeout  # assignment
"""


@pytest.mark.parametrize("cls", SPECS, ids=lambda cls: cls.__name__)
def test_every_field_has_a_description(cls):
    assert [key for key in cls.model_fields if not description_of(cls, key)] == []


def test_a_signature_has_the_arguments_that_a_user_gives():
    first, *rest = inspect.signature(TpuVm).parameters.values()
    by_name = {parameter.name: parameter for parameter in rest}

    assert str(first) == "tpu: str"
    assert {parameter.kind for parameter in rest} == {inspect.Parameter.KEYWORD_ONLY}
    assert by_name.keys() == TpuVm.model_fields.keys() - {"tpu", "shape"}
    assert by_name["queue_timeout"].annotation == timedelta | str
    assert by_name["queue_timeout"].default == timedelta(hours=2)
    assert by_name["shards"].annotation == int | None


def test_passing_the_defaults_of_a_signature_changes_nothing():
    plain = Models()
    defaults = {key: each.default for key, each in inspect.signature(Models).parameters.items()}

    assert Models(**defaults).model_dump() == plain.model_dump()


def test_every_exported_name_can_be_imported():
    for name in accelbench_provider.__all__:
        assert getattr(accelbench_provider, name).__name__ == name


@pytest.mark.parametrize(
    ("written", "size"),
    [(25, 25), ("25b", 25), ("500kB", 500_000), ("25 M", 25_000_000), ("1.5Gi", 3 * 2**29)],
)
def test_a_size_is_read_in_decimal_or_binary_units(written, size):
    assert parse_size(written) == size


@pytest.mark.parametrize("written", ["25", "25Mbit", "1GB 2MB", "0MB", "-1MB", 0, -1, True, 2.5])
def test_an_unclear_or_empty_size_is_refused(written):
    with pytest.raises(SpecError, match="is not a size"):
        parse_size(written)


def test_a_local_fleet_imports_no_other_kind_of_spec():
    script = (
        "import sys; from accelbench_provider.spec import fleet, yaml_text;"
        "text = b'{name: a, workload: {models: mlp}, targets: {local: cpu}}';"
        "fleet.parse_fleet(yaml_text.parse_document(text, 'a.yaml')); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    imported = {name.removeprefix(f"{spec.__name__}.") for name in modules}

    assert "targets.local" in imported
    assert not imported & {"targets.gke", "targets.tpu", "workloads.torchbench", "descriptions"}


@pytest.mark.slow
def test_mypy_with_no_plugin_accepts_ordinary_calls_and_catches_mistakes(tmp_path):
    (tmp_path / "samples.py").write_text(SAMPLES)
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", "samples.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    lines = enumerate(SAMPLES.splitlines(), 1)
    expected = [(str(number), line.partition("  # ")[2]) for number, line in lines if "# " in line]
    assert re.findall(r"samples.py:(\d+): error: .*\[([a-z-]+)\]", output) == expected, output
