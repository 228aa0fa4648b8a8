"""Files beside a fleet either reach a remote machine, or are refused before one is rented."""

import base64
import json
from datetime import datetime, timezone

import pytest

from accelbench_provider import Command, Local, Models, Pytest, SpecError, SshHost, TpuVm
from accelbench_provider.spec.form import apply_form
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.local_files import MAX_MODULE_BYTES
from accelbench_provider.spec.planning import Run, make_plan
from tests.support.command import accelbench

TPU = TpuVm("v4-8", zones="us-central2-b")
FILES = {
    "nets.py": "import torch\nfrom parts import blocks\ndef tiny(): return blocks.make()\n",
    "parts/__init__.py": "",
    "parts/blocks.py": "import torch\nfrom .sizes import WIDTH\n"
    "def make(): return torch.nn.Linear(WIDTH, 2), (torch.randn(4, WIDTH),)\n",
    "parts/sizes.py": "WIDTH = 8\n",
    "parts/unused.py": "",
    "loads.py": "def net(): return open('weights.pt')\n",
    "benchmarks/test_a.py": "",
    **dict.fromkeys(["train.py", "weights.pt", "out.json", "requirements.txt", "setup.py"], ""),
}


@pytest.fixture
def home(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def plan_of(home, workload, target=TPU, **form):
    group = Group((workload.anchored(home, False),), target)
    chosen = apply_form([group], form)[target.label]
    run = Run("fleet", "tests", datetime.now(timezone.utc), "run")
    return make_plan(run, chosen.workloads, target, chosen.smoke)


def test_a_model_file_travels_with_the_local_modules_that_it_imports_and_no_others(home):
    remote, local = (plan_of(home, Models("nets:tiny"), target) for target in (TPU, Local()))

    modules = remote.workloads[0].workspace.modules
    assert {name: base64.b64decode(data).decode() for name, data in modules.items()} == {
        name: FILES[name]
        for name in ("nets.py", "parts/__init__.py", "parts/blocks.py", "parts/sizes.py")
    }
    assert local.workloads[0].workspace.modules == {}
    assert plan_of(home, Models("installed.zoo:net")).workloads[0].workspace.modules == {}


@pytest.mark.parametrize("target", [TPU, SshHost("lab", runtime="venv")])
@pytest.mark.parametrize(
    ("workload", "said"),
    [
        (Command("python train.py"), "command: .*train.py"),
        (Command("python -m train"), "command: .*train.py"),
        (Command(["bash", "-c", "python ./train.py | tee log"]), "command: .*train.py"),
        (Command("tool --init={file}", params={"file": "weights.pt"}), "weights.pt"),
        (Command("tool", env={"WEIGHTS": "weights.pt"}), "env: .*weights.pt"),
        (Command("python train.py", setup="pip install timm"), "command: .*train.py"),
        (Command("load {port}", server="python train.py {port}"), "server: .*train.py"),
        (Command("tool", workdir="benchmarks"), "workdir: "),
        (Models("mlp", setup="pip install -r requirements.txt"), "setup: .*requirements.txt"),
        (Models("mlp", setup="pip install -e .[dev]"), "setup: "),
        (Models("loads:net"), r"models \(loads.py\): .*weights.pt"),
        (Pytest("benchmarks/test_a.py::test_x"), "paths: .*test_a.py"),
        (Pytest(), "paths: "),
    ],
)
def test_any_other_local_file_is_refused_until_there_is_a_source(home, workload, said, target):
    with pytest.raises(SpecError, match=f"{said}.*{target.label} cannot see it. Add `source: .`"):
        plan_of(home, workload, target)
    assert plan_of(home, workload.changed(source="."), target).workloads[0].workspace.source
    assert plan_of(home, workload, Local()).workloads
    assert plan_of(home, workload, target, smoke=True).smoke


@pytest.mark.parametrize(
    "workload",
    [
        Command("python train.py", image="example.com/mine:1"),
        Command("python train.py", workdir="/opt/in-the-image"),
        Command("python train.py", setup="curl -O https://example.com/train.py"),
        Command("python -m train", setup="pip install train"),
        Command("tool --json out.json benchmarks", results="*.json"),
        Command(["python", "-c", "x = 1;" * 2000]),
    ],
)
def test_a_file_that_the_machine_may_have_or_will_write_is_not_refused(home, workload):
    assert plan_of(home, workload).workloads[0].workspace.source is None


def test_an_absolute_path_in_the_fleets_folder_is_refused_even_with_a_source(home):
    with pytest.raises(SpecError, match=r"and write train\.py"):
        plan_of(home, Command(["python", str(home / "train.py")], source="."))


def test_modules_that_are_too_large_for_a_plan_need_a_source(home):
    (home / "parts/sizes.py").write_text("#" * MAX_MODULE_BYTES)
    with pytest.raises(SpecError, match=r"over 512 KiB.*Add `source: \.`"):
        plan_of(home, Models("nets:tiny", setup="pip install timm"))
    assert plan_of(home, Models("nets:tiny", source=".")).workloads[0].workspace.modules == {}


@pytest.mark.parametrize(
    "line",
    [
        f"login('hf_{'aB3' * 12}')",
        f"os.environ['WANDB_API_KEY'] = '{'aB3' * 12}'",
        "URL = 'https://me:aB3aB3@example.com/weights'",
        "PEM = '-----BEGIN RSA PRIVATE KEY-----aB3'",
    ],
)
def test_a_module_with_a_secret_is_never_put_in_the_plan(home, line):
    (home / "parts/sizes.py").write_text(f"WIDTH = 8\n{line}\n")
    with pytest.raises(SpecError, match=r"parts/sizes\.py:2 seems to hold a secret") as refusal:
        plan_of(home, Models("nets:tiny"))
    assert "aB3" not in str(refusal.value)
    for own in ({"source": "."}, {"image": "example.com/mine:1"}):
        assert plan_of(home, Models("nets:tiny", **own)).workloads[0].workspace.modules == {}


def test_a_module_that_only_speaks_of_secrets_travels(home):
    (home / "parts/sizes.py").write_text(
        "token = os.environ['HF_TOKEN']\npad_token = '<pad>'\nkey = 'layers.0.weight'\n"
        "url = f'https://me:{token}@example.com'\n"
    )
    assert plan_of(home, Models("nets:tiny")).workloads[0].workspace.modules


@pytest.mark.slow
def test_a_model_file_is_measured_on_a_cloud_target_and_its_start_is_logged(home):
    workload = {"models": "nets:tiny", "modes": "eval", "backends": "eager", "min_time": "1ms"}
    fleet = {"name": "fleet", "workload": workload, "targets": [{"gpu": "L4"}]}
    (home / "fleet.yaml").write_text(json.dumps(fleet))

    result = accelbench("run", home / "fleet.yaml", "--emulate", "--results", home / "results")

    assert result.returncode == 0, result.stderr
    assert "Starting nets:tiny/eval/eager (1 left)" in result.stderr
