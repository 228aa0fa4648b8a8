"""Help and usage errors, which break when typer is older than the click beside it."""

import typer

from accelbench_provider.cli.app import app
from tests.support.command import accelbench


def test_a_commands_help_lists_its_options():
    shown = accelbench("run", "--help")
    assert shown.returncode == 0, shown.stderr
    assert "emulate" in shown.stdout


def test_a_missing_argument_is_named():
    refused = accelbench("run")
    assert refused.returncode == 2, refused.stderr
    assert "Missing argument" in refused.stderr


def test_every_command_and_parameter_has_help():
    commands = [typer.main.get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
    assert {"run", "build"} <= {command.name for command in commands}
    assert [command.name for command in commands if not command.help] == []
    assert [(c.name, p.name) for c in commands for p in c.params if not p.help] == []
