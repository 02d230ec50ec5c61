"""`ktui export`: write a study's winners or trials, or a whole program's `tuned.json`."""

import re
import sys
from pathlib import Path

import click

from ktui.cli._options import at_revision, revision_option
from ktui.cli._output import echo, printable
from ktui.client.program import is_capture
from ktui.client.selectors import find_shape
from ktui.client.study import Study
from ktui.core.errors import InputError
from ktui.formats.export import FORMATS, export_file, format_of_file, refuse_tuned_file
from ktui.formats.files import write_whole
from ktui.formats.tuned.reading import looks_tuned


@click.command("export")
@click.argument("study", metavar="STUDY|DIR", type=click.Path())
@click.option(
    "--format",
    type=click.Choice(list(FORMATS)),
    help="Default: winners, or patch for a FILE that ends in .patch or .diff.",
)
@click.option("-o", "--output", type=click.Path(), metavar="FILE", help="Default: standard output.")
@click.option("--shape", metavar="M=512,N=512", help="For the formats that hold one shape.")
@revision_option
def command(
    study: str, format: str | None, output: str | None, shape: str | None, revision: str | None
) -> None:
    """Write a study's winners or trials. This works while the search runs.

    For the folder of a program's capture, write all its kernels' winners as one file to commit.
    """
    file = None if output in (None, "-") else Path(str(output))
    format = format or format_of_file(output or "")
    if is_capture(study):
        if format != "winners" or shape or revision:
            raise InputError(
                f"{study} holds a whole program. For --format, --shape or --revision, name one "
                "kernel's problem file in it."
            )
        _export_program(Path(study), file)
        return
    state = at_revision(Study(study).state, revision)
    data, cautions = export_file(state, format, find_shape(state, shape) if shape else None)
    if file is None:
        _print(data)
    elif looks_tuned(file):
        raise InputError(
            f"{file} holds the winners of a whole program, which one study's export would replace. "
            "Export the capture's folder, or choose another file."
        )
    else:
        refuse_tuned_file(state, file, format)
        write_whole(file, data)
    for caution in cautions:
        echo(f"ktui: {caution}", err=True)


def _export_program(folder: Path, file: Path | None) -> None:
    from ktui.capture.applying.exporting import export_program, program_text

    if file is None:
        text, lines = program_text(folder)
        _print(text.encode(errors="replace"))
    else:
        exported = export_program(folder, file)
        lines = [*exported.warnings, exported.summary]
    for line in lines:
        echo(f"ktui: {line}", err=True)


def _print(data: bytes) -> None:
    if sys.stdout.isatty():
        lines = re.split("\r?\n", data.decode(errors="replace"))
        data = "\n".join(map(printable, lines)).encode()
    click.echo(data, nl=False)
