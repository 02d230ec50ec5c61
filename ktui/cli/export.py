"""`ktui export`."""

import click

from ktui.core.errors import InputError
from ktui.engine.client import Study
from ktui.engine.vetting import find_shape
from ktui.formats.exports import FORMATS, export
from ktui.formats.text import write_whole


@click.command("export")
@click.argument("study", type=click.Path())
@click.option("--format", type=click.Choice(list(FORMATS)), default="winners", show_default=True)
@click.option("-o", "--output", type=click.Path(), metavar="FILE", help="Default: standard output.")
@click.option("--shape", metavar="M=512,N=512", help="For the formats that hold one shape.")
@click.option("--revision", type=int, metavar="N", help="Default: the current one.")
def command(study: str, format: str, output: str | None, shape: str | None, revision: int | None) -> None:
    """Write a study's winners or trials. This works while the search runs."""
    state = Study(study).state
    if revision is not None:
        if revision not in state.revisions:
            raise InputError(f"The study has no revision {revision}; it has 1 to {len(state.revisions)}.")
        state = state.at_revision(revision)
    text = export(state, format, find_shape(state, shape) if shape else None)
    if output in (None, "-"):
        click.echo(text.encode(errors="replace"), nl=False)
    else:
        write_whole(str(output), text)
