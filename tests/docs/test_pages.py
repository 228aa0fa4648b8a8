"""The manual's commands and links are real, and it stays short."""

import pytest
import typer

from accelbench_provider.cli.app import app
from tests.docs.pages import (
    HAND_WRITTEN,
    MANUAL,
    PAGES,
    anchors,
    command_lines,
    name_of,
    relative_links,
)
from tests.support.needs import ROOT

MAX_WORDS = 15_000
COMMANDS = typer.main.get_command(app)


def unknown_words(arguments):
    """Return the command or the options in a command line that accelbench does not have."""
    command, rest = COMMANDS, list(arguments)
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        name = rest.pop(0)
        if name not in command.commands:
            return [name]
        command = command.commands[name]
    known = {name for option in command.params for name in option.opts + option.secondary_opts}
    given = [word.partition("=")[0] for word in rest if word.startswith("-")]
    return [option for option in given if option not in {*known, "--help"}]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_command_lines_name_real_commands_and_options(page):
    assert [(line, wrong) for line in command_lines(page) if (wrong := unknown_words(line))] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_their_anchors_resolve(page):
    assert [link for link in relative_links(page) if not resolves(page, link)] == []


def test_a_wrong_command_option_link_and_anchor_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `run` task\n\n`accelbench runn` [a](#the-run-task) [b](#run) ![c](gone.png)\n\n"
        "```sh\naccelbench image build --push \\\n  --pull  # not --this\n```\n"
    )
    assert [unknown_words(line) for line in command_lines(page)] == [["--pull"], ["runn"]]
    assert [resolves(page, link) for link in relative_links(page)] == [True, False, False]


def test_the_readme_links_to_every_page():
    links = relative_links(ROOT / "README.md")
    linked = {"README.md", *(link.partition("#")[0] for link in links)}
    assert {name_of(page) for page in MANUAL} - linked == set()


def test_the_hand_written_pages_fit_their_budget():
    assert sum(len(page.read_text().split()) for page in HAND_WRITTEN) <= MAX_WORDS
