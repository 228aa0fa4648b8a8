"""Help and usage errors, which break when typer is older than the click beside it."""

from tests.support.command import accelbench


def test_a_commands_help_lists_its_options():
    shown = accelbench("run", "--help")
    assert shown.returncode == 0, shown.stderr
    assert "emulate" in shown.stdout


def test_a_missing_argument_is_named():
    refused = accelbench("run")
    assert refused.returncode == 2, refused.stderr
    assert "Missing argument" in refused.stderr
