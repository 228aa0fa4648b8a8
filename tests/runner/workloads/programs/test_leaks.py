"""The real runner, with programs that put a secret wherever they can."""

import pytest

from accelbench_provider import Command, Pytest
from tests.runner.workloads.programs.helpers import python, ran, stored_bytes, write
from tests.support.runs import quick

pytestmark = pytest.mark.slow

TOKEN = "hf_AbCdEfGhIjKlMnOpQrStUvWxYz0123456789ab"


@pytest.fixture
def assert_hidden(tmp_path, capfd):
    """Check that no eight characters of the token are in the store or on the console."""

    def check():
        everything = stored_bytes(tmp_path / "results").decode(errors="replace")
        everything = (everything + "".join(capfd.readouterr())).lower()
        pieces = (TOKEN[start : start + 8].lower() for start in range(len(TOKEN) - 7))
        assert [piece for piece in pieces if piece in everything] == []

    return check


def writing(name, text, **options):
    script = f"import os; T = os.environ['HF_TOKEN']; open({name!r}, 'w').write({text})"
    return python(script, name=name.partition(".")[0], results=name, **options)


def test_an_inherited_secret_is_masked_before_any_message_is_shortened(tmp_path, assert_hidden):
    failure = "'name,value,status,error\\nload,,failed,' + 'x' * 480 + T"
    workloads = [
        writing("quoted.csv", "'name,value\\nload,' + 'x' * 55 + T"),
        writing("failure.csv", failure),
        writing("labels.json", """'[{"name": "%s", "unit": "%s", "value": 3}]' % (T, T)"""),
        Command(["sh", "-c", 'printf "%s%0280d" "$HF_TOKEN" 0; exit 1'], name="tail"),
        Command(["sh", "-c", 'echo "x $HF_TOKEN"'], name="part", metrics={"m": r"hf_(\w{20})"}),
        Command(["true"], name="setup", setup='echo "$HF_TOKEN" | fold -w 7; false'),
    ]
    run = ran(tmp_path, *workloads, HF_TOKEN=TOKEN)
    assert "x***' is not a number" in run.one("quoted", "wall_time").error
    assert run.values("value")["labels/***"] == 3
    assert "'***' is not a finite number" in run.only("m").error
    assert_hidden()


def test_a_tests_name_and_its_long_failure_are_masked(tmp_path, assert_hidden):
    suite = """
        import os, pytest

        @pytest.mark.parametrize("key", [os.environ["HF_TOKEN"]])
        def test_login(benchmark, key):
            benchmark.pedantic(int)
            raise ValueError("x" * 1965 + key)
    """
    write(tmp_path, {"test_it.py": suite})
    job = Pytest("test_it.py", options="--tb=line -rN -p no:cacheprovider")
    (record, *_) = ran(tmp_path, job, HF_TOKEN=TOKEN, CI="true").all("time")
    assert (record.name, record.status) == ("test_it.py::test_login[***]", "failed")
    assert record.error.endswith("x***")
    assert_hidden()


def test_a_models_long_exception_is_masked_and_then_shortened(tmp_path, assert_hidden):
    model = """
        import os

        def gated():
            raise ValueError("x" * 470 + os.environ["HF_TOKEN"] * 6 + "y" * 900 + "\\nmore")
    """
    write(tmp_path, {"nets.py": model})
    run = ran(tmp_path, quick("nets:gated"), HF_TOKEN=TOKEN, ACCELBENCH_MODEL_PATH=str(tmp_path))
    (record,) = run.records
    assert "x***" in record.error
    assert len(record.error) <= 600
    assert_hidden()


def test_an_artifact_is_masked_in_its_name_and_in_any_encoding(tmp_path, assert_hidden):
    script = 'cd "$1"; echo "$HF_TOKEN" | base64 -w 12 > "$HF_TOKEN.txt"; echo "$HF_TOKEN" > plain'
    job = Command(["sh", "-c", script, "sh", "{output}"], artifacts="{output}")
    kept = ran(tmp_path, job, HF_TOKEN=TOKEN).artifacts()
    assert kept["plain"] == b"*" * len(TOKEN) + b"\n"
    assert len(kept["***.txt"].strip(b"*=\n")) <= 3
    assert_hidden()


def test_a_weak_secret_spoils_no_measurement(tmp_path, monkeypatch):
    weak = {"A": "time", "B": "1234", "C": "value", "D": "fleet", "E": "load"}
    for name, value in weak.items():
        monkeypatch.setenv(name, value)
    script = "open('r.csv', 'w').write('name,value\\nspeed,0.512345'); print('loss 71234.5')"
    secrets = {name: f"env:{name}" for name in weak}
    job = python(script, name="load", results="r.csv", metrics={"loss": r"loss (\S+)"})
    run = ran(tmp_path, job.changed(secrets=secrets))
    assert (run.only().name, run.only().fleet, run.only().status) == ("load", "fleet", "ok")
    assert run.only("loss").value == 71234.5
    assert 0.512345 in [record.value for record in run.records]
