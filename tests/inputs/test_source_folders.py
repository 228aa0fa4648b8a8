import json

import pytest

from accelbench_provider import Command
from accelbench_provider.cli.fleets import plan
from accelbench_provider.errors import SpecError
from accelbench_provider.inputs.folders import source_files
from tests.runner.workloads.programs.helpers import commit, plan_for, ran, write

CREDENTIALS = {
    **dict.fromkeys(
        """.env .env.production sub/.envrc prod.env .envs/local .netrc .pypirc .git-credentials
        id_ed25519 deploy/Server.PEM tls.key .ssh/config .aws/credentials credentials.json
        gcp-credentials.json service-account.json client_secret_1.json secrets.yaml hf_token.txt
        .docker/config.json .config/gcloud/access_tokens.db""".split(),  # noqa: SIM905
        "x",
    ),
    "my-project-4f2a.json": json.dumps({"type": "service_account", "private_key": "x"}),
    "deploy/lab": "-----BEGIN OPENSSH PRIVATE KEY-----\nx\n",
}
SOURCE = {
    **dict.fromkeys(["train.py", "secrets.py", "credentials.py", "env.yaml", "keys.txt"], "x"),
    "tokenizer.json": json.dumps({"private_key": 5}),
    "tokens.txt": "x",
    "check.py": 'HEADER = "-----BEGIN PRIVATE KEY-----"',
    "reports/notes.md": "x",
    "runs/a/events": "x",
}


def test_a_folder_outside_git_is_packed_without_its_credentials_and_names_them(tmp_path):
    names, left_out = source_files(write(tmp_path, CREDENTIALS | SOURCE), "gs://elsewhere")
    assert (names, sorted(left_out)) == (sorted(SOURCE), sorted(CREDENTIALS))


def test_in_git_only_a_credential_that_was_committed_is_packed(tmp_path):
    commit(tmp_path, {"train.py": "x", "tests/fixture.pem": "x"})
    write(tmp_path, {".env": "x", "tests/mine.pem": "x"})
    names, left_out = source_files(tmp_path, "gs://elsewhere")
    assert (names, left_out) == (["tests/fixture.pem", "train.py"], (".env", "tests/mine.pem"))


def test_the_run_says_what_was_left_out_and_earlier_results_change_no_hash(tmp_path, capfd):
    write(tmp_path, {"train.py": "x", ".env": "x"})
    job = Command(["sh", "-c", "ls -A"], source=".")
    first = ran(tmp_path, job)
    assert first.logs("sh") == ["train.py\n"]
    assert "source: left out .env\n" in capfd.readouterr().out
    write(tmp_path, {"results/reports/fleet/index.html": "x", "results/bookings/a": "x"})
    revision = plan_for(tmp_path, job, day=2)[1].workloads[0].workspace.revision
    assert (revision.id, revision.left_out) == (first.only().revision, (".env", "results/"))


def test_plan_says_what_a_run_would_leave_out(tmp_path, capsys):
    fleet = "name: a\nresults: out\ntargets: [{local: cpu}]\n"
    fleet += "workload: {kind: command, command: ls, source: .}\n"
    write(tmp_path, {"fleet.yaml": fleet, ".env": "x", "out/reports/a/index.html": "x"})
    plan(tmp_path / "fleet.yaml")
    assert "left out .env, out/\n" in capsys.readouterr().out


def test_a_results_location_is_known_when_this_run_has_another(tmp_path):
    old = {"out/old/runs/fleet/1/cpu/plan.json": "x", "out/old/reports/fleet/index.html": "x"}
    write(tmp_path, {"train.py": "x"} | old)
    assert source_files(tmp_path, "gs://emulated") == (["train.py"], ("out/old/",))


def test_a_source_that_is_itself_the_results_location_keeps_its_own_files(tmp_path):
    write(tmp_path, {"nets/mlp.py": "x", "runs/fleet/a": "x", "reports/fleet/index.html": "x"})
    assert source_files(tmp_path, str(tmp_path)) == (["nets/mlp.py"], ("reports/", "runs/"))


def test_a_folder_with_nothing_else_is_refused_with_what_it_held(tmp_path):
    with pytest.raises(SpecError, match=r"is empty, but for what is left out: \.env\."):
        source_files(write(tmp_path, {".env": "x"}), "gs://elsewhere")
