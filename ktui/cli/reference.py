"""The reference of commands, as Markdown. `python -m ktui.cli.reference` prints it."""

import inspect

import click

from ktui.cli._examples import EXAMPLES
from ktui.cli.main import COMMANDS, group

SHARED_WITH = "run"
"""The command under which the options of a search are listed. Others refer to it."""
OptionRow = tuple[str, str]
"""An option as it is typed, and its help."""


def reference() -> str:
    lines = [
        "# Commands",
        "",
        "`ktui COMMAND --help` prints the same text. A STUDY is its folder, its name in `ktui ls`, "
        "or the problem file that it tunes.",
    ]
    for title, section in COMMANDS.items():
        lines += ["", f"## {title}"]
        for name in section:
            lines += _entry(name)
    return "\n".join(lines) + "\n"


def _entry(name: str) -> list[str]:
    """A command's usage, description, examples and options."""
    context = _context(name)
    pieces = context.command.collect_usage_pieces(context)
    usage = " ".join(["ktui", name, *(piece for piece in pieces if piece != "[OPTIONS]")])
    description = " ".join(inspect.cleandoc(context.command.help or "").replace("\b", "").split())
    examples = ", ".join(f"`{example}`" for example in EXAMPLES[name])
    lines = ["", f"### ktui {name}", "", f"`{usage}`", "", description]

    options = _options(name)
    shared = [row for row in _options(SHARED_WITH) if row[0] != "--json"]
    if name != SHARED_WITH and set(shared) <= set(options):
        options = [row for row in options if row not in shared]
        lines[-1] += f" It takes the search options of [`ktui {SHARED_WITH}`](#ktui-{SHARED_WITH})."
    lines[-1] += f" For example: {examples}."
    if options:
        lines.append("")
    return lines + [f"- `{typed}` {text}".rstrip() for typed, text in options]


def _context(name: str) -> click.Context:
    command = group.get_command(click.Context(group), name)
    assert command
    return click.Context(command, info_name=name)


def _options(name: str) -> list[OptionRow]:
    context = _context(name)
    options = [each for each in context.command.params if isinstance(each, click.Option)]
    return list(filter(None, (option.get_help_record(context) for option in options)))


if __name__ == "__main__":
    print(reference(), end="")
