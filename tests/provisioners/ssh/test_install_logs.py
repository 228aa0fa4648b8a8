import sys

from accelbench_provider.provisioners.ssh.agent.environments import masked_log
from accelbench_provider.provisioners.ssh.requirements import runner_source
from tests.runner.workloads.programs.helpers import write


def test_a_failed_installers_log_is_masked_with_the_logins_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("LAB", "declared/one")
    monkeypatch.setenv("HF_TOKEN", "hf_inherited")
    log = tmp_path / "log"
    log.write_bytes(b"setup.py saw declared%2Fone and hf_inherited \xff")
    work = write(tmp_path / "work", runner_source())
    assert masked_log(sys.executable, work, log, ["LAB"]) == "setup.py saw *** and *** \ufffd"


def test_a_log_that_cannot_be_masked_is_withheld(tmp_path):
    (log := tmp_path / "log").write_text("hf_inherited")
    assert masked_log("no-such-python", tmp_path, log, []) == (
        "Its output is withheld, since it could not be masked: there is no no-such-python."
    )
