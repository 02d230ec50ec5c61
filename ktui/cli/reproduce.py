"""`ktui reproduce`."""

import click

from ktui.client.selectors import find_by_id, find_shape
from ktui.client.study import Study
from ktui.core.errors import InputError, KtuiError
from ktui.core.formatting import plain
from ktui.core.schedule import describe


@click.command("reproduce")
@click.argument("study", type=click.Path())
@click.argument("which")
@click.option("--shape", metavar="M=512,N=512", help="Default: the first.")
@click.option("--device", help="Default: the one that the search used.")
@click.option("--no-check", is_flag=True, help="Only launch it, as a profiler wants: nothing else runs on the device.")
def command(study: str, which: str, shape: str | None, device: str | None, no_check: bool) -> None:
    """Build schedule WHICH from the study's copy of the source, launch it once and check it.

    It runs in this very process and with no deadline, so that gdb, compute-sanitizer or ncu can be put in front.
    """
    from ktui.client.reproduce import reproduce

    state = Study(study).state
    if (config := find_by_id(state, which)) is None:
        raise InputError(f"{which!r} is not a schedule's id, the start of one, `best` or `default`.")
    fields = state.revision.fields[find_shape(state, shape)]
    searched_on = state.settings.device.partition(",")[0].strip().lower()
    device = device or (searched_on if searched_on not in ("", "all") else "0")
    if failure := reproduce(state, config, fields, device, check=not no_check):
        raise KtuiError(f"{describe(config)}: {failure.status}: {failure.reason}\n{failure.log}".strip())
    click.echo(plain(f"{describe(config)}: {'launched' if no_check else 'ok'}"))
