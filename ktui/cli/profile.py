"""`ktui profile`: run Nsight Compute on a study's schedules."""

from typing import Any

import click
import msgspec

from ktui.analysis.profiling.counters import COUNTER_SETS, DEFAULT_SET
from ktui.analysis.profiling.profile import FOLDER, VERSION, Profile, describe, load_profiles
from ktui.analysis.profiling.summary import catalog
from ktui.cli._output import echo, echo_json, json_option
from ktui.client.profile import TIMEOUT_S, profile
from ktui.client.study import Study
from ktui.core.errors import InputError
from ktui.core.study.settings import parse_duration


@click.command("profile")
@click.argument("path", metavar="STUDY", type=click.Path())
@click.argument("which", nargs=-1)
@click.option(
    "--set",
    "counter_set",
    type=click.Choice(list(COUNTER_SETS)),
    default=DEFAULT_SET,
    help="Which counters to collect.",
    show_default=True,
)
@click.option(
    "--shape", metavar="M=512,N=512", help="Default: those that the study's --shape-policy picks."
)
@click.option(
    "--kernel",
    metavar="NAME",
    help="The GPU function to profile, which a Python kernel has to name.",
)
@click.option("--device", help="Default: the one that the search used.")
@click.option(
    "--timeout", default=f"{TIMEOUT_S:g}s", show_default=True, help="For one schedule on one shape."
)
@json_option
def command(path: str, which: tuple[str, ...], timeout: str, as_json: bool, **options: Any) -> int:
    """Run Nsight Compute on schedules, and name their bottlenecks.

    WHICH is an id, the start of one, `default`, or `best`, which is the default. A running search
    is paused meanwhile, and the GPU's clocks are left alone. The exit status is 1 unless every
    profile gave counters.
    """
    timeout_s = parse_duration(timeout)
    if not 0 < timeout_s < 1e9:
        raise InputError(f"--timeout is {timeout}; give a time above zero, such as 5m.")
    study = Study(path)
    earlier = load_profiles(study.folder)

    def show(result: Profile) -> None:
        if as_json:
            return
        lines = describe(result)
        if result.report:
            lines.append(f"  for ncu-ui: {study.folder / FOLDER / result.report}")
        echo(*lines, err=not result.launches)

    results = profile(study, which or ["best"], timeout_s=timeout_s, on_profile=show, **options)
    opportunities = catalog(study.state, earlier + results)
    if as_json:
        listed = [
            msgspec.to_builtins(r) | {"bottlenecks": [b._asdict() for b in r.bottlenecks()]}
            for r in results
        ]
        document = {
            "version": VERSION,
            "profiles": listed,
            "opportunities": [o._asdict() for o in opportunities],
        }
        echo_json(document)
    elif opportunities and len(earlier + results) > 1:
        click.echo("\nOpportunities, over all of this revision's profiles:")
        for entry in opportunities:
            click.echo(
                f"  {entry.tag} (in {entry.occurrences}, of which {entry.winners} win): "
                f"{entry.action}"
            )
    return 0 if all(result.launches for result in results) else 1
