"""`ktui train`: fit a model on studies or recordings."""

from pathlib import Path

import click
import msgspec

from ktui.cli._options import column_options
from ktui.cli._output import echo, json_option
from ktui.client.options import columns_from
from ktui.client.priors import load_priors
from ktui.core.errors import InputError
from ktui.core.formatting import counted
from ktui.search.offline.model_file import Model, save_model
from ktui.search.offline.train import FOLDS, TOP, train


@click.command()
@click.argument(
    "sources",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path),
    metavar="STUDY_OR_RECORDING...",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="model.json",
    help="The model's file.",
    show_default=True,
)
@click.option(
    "--feature",
    "features",
    multiple=True,
    metavar="EXPRESSION",
    help="An extra model input. Repeatable.",
)
@click.option(
    "--folds",
    type=click.IntRange(0, 100),
    default=FOLDS,
    show_default=True,
    help="0 skips validation.",
)
@click.option(
    "--top",
    type=click.IntRange(1),
    default=TOP,
    show_default=True,
    help="The k of top-k efficiency.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="For the fit and the folds.")
@column_options
@json_option
def command(
    sources: tuple[Path, ...],
    output: Path,
    features: tuple[str, ...],
    folds: int,
    top: int,
    seed: int,
    as_json: bool,
    **options: str | None,
) -> None:
    """Fit a model of speed over knobs and shapes, for `ktui suggest`, and score it on shapes that
    it has not seen.
    """
    if any(output.resolve() == source.resolve() for source in sources):
        raise InputError(
            f"The model would overwrite its own source, {output}. Name another file with -o."
        )
    priors = load_priors(
        sources, lambda text: echo(f"Warning: {text}", err=True), columns_from(options)
    )
    model = train(priors, features, folds, top, seed)
    save_model(model, output)
    if as_json:
        summary = {
            "version": 1,
            "model": str(output),
            "sources": model.sources,
            "features": model.features,
        }
        click.echo(
            msgspec.json.format(msgspec.json.encode(summary | {"validation": model.validation}))
        )
    else:
        echo(*_report(model, output, folds))


def _report(model: Model, output: Path, folds: int) -> list[str]:
    lines = [
        f"{source.name}: {counted(source.trials, 'recorded trial' if source.recorded else 'trial')}"
        f" on {source.device or 'an unnamed device'}"
        for source in model.sources
    ]
    found = model.validation
    if found:
        lines += [
            "",
            f"Efficiency on unseen {found.grouped_by}s ({found.groups} in {found.folds} folds): "
            "best time / pick's",
            f"{'':22}{'mean':>7}{'P10':>7}{'worst':>7}",
        ]
        rows = (
            ("top 1", found.top_1),
            (f"best of top {found.top}", found.top_k),
            ("best single schedule", found.best_single),
        )
        lines += [f"{label:22}{row.mean:7.3f}{row.p10:7.3f}{row.worst:7.3f}" for label, row in rows]
    elif folds > 1:
        lines += ["", "Not validated: that takes two shapes, or two sources."]
    return [*lines, "", f"Wrote {output}, with {counted(len(model.features), 'feature')}."]
