"""`accelbench plan` says what is known offline about a language model's limits."""

import pytest

from accelbench_provider import SpecError
from accelbench_provider.cli.fleets import plan


def shown(folder, capsys, workload):
    path = folder / "fleet.yaml"
    path.write_text(f"name: a\nresults: results\nworkload: {workload}\ntargets: [{{local: cpu}}]\n")
    plan(path)
    return " ".join(capsys.readouterr().out.split())


def test_it_names_what_will_be_skipped(tmp_path, capsys):
    text = shown(
        tmp_path, capsys, "{models: [mlp, 'hf:a/b'], modes: all generate, optimizer: adamw}"
    )
    assert "generate 32 tokens optimizer adamw" in text
    assert text.count("skips") == text.count("skips mlp cannot generate") == 1


def test_it_refuses_a_fleet_that_would_measure_nothing(tmp_path, capsys):
    with pytest.raises(SpecError, match="gpt2 takes at most 1,024 tokens"):
        shown(tmp_path, capsys, "{models: gpt2, sequence_length: 5000}")
