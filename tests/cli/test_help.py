"""The help of `ktui` and of each command, and the reference that is made from it."""

import shlex

import click
import pytest
from click.testing import CliRunner

from ktui.cli._examples import EXAMPLES
from ktui.cli.main import MODULES, group
from ktui.cli.reference import reference
from tests.support import ROOT


def help_of(*words):
    return CliRunner().invoke(group, [*words, "--help"], prog_name="ktui").output


@pytest.mark.parametrize("name", MODULES)
def test_every_command_has_examples_that_parse_and_help_for_each_option(name, monkeypatch):
    monkeypatch.setattr("ktui.cli.steer.Study", str)  # The examples' studies do not exist.
    command = group.get_command(None, name)
    assert EXAMPLES[name]
    for example in EXAMPLES[name]:
        program, *words = shlex.split(example)
        assert program == "ktui" and example in help_of(name)
        parsed_name, *words = with_command(words)
        assert parsed_name == name
        command.make_context(name, words)
    assert all(each.help for each in command.params if isinstance(each, click.Option))


def with_command(words):
    """The words as the command receives them, after its name, which some examples leave out."""
    if words[0] in MODULES:
        return words
    return ["tune" if "--" in words else "open", *words]


def test_the_help_leads_with_the_ways_in_and_lists_each_command_once_in_80_columns():
    lines = help_of().splitlines()
    assert "ktui -- python" in "".join(lines[:10]) and max(map(len, lines)) <= 80
    listed = [line.split()[0] for line in lines if line.startswith("  ") and line.split()]
    assert all(listed.count(name) == 1 for name in MODULES)


def test_the_reference_has_every_command_and_lists_a_shared_option_once():
    text = reference()
    assert all(f"### ktui {name}\n" in text for name in MODULES)
    assert text.count("`--compile-timeout") == 1


def test_the_manual_has_the_present_reference():
    page = (ROOT / "docs" / "commands.md").read_text("utf-8")
    assert page == reference(), "run: python -m ktui.cli.reference > docs/commands.md"
