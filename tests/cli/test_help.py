"""The help texts, from which the reference of the commands is generated."""

import typer

from accelbench_provider.cli.app import app


def test_every_command_and_parameter_has_help():
    commands = [typer.main.get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
    assert {"run", "build"} <= {command.name for command in commands}
    assert [command.name for command in commands if not command.help] == []
    assert [(c.name, p.name) for c in commands for p in c.params if not p.help] == []
