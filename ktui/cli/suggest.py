"""`ktui suggest`: good schedules for a new shape, from a trained model and with no device."""

from pathlib import Path

import click
import msgspec

from ktui.cli._output import column_widths, echo, json_option
from ktui.core.errors import InputError
from ktui.core.formatting import counted, duration
from ktui.core.problem.shape import parse_shape
from ktui.core.schedule import Config, Fields, describe, schedule_id
from ktui.core.space.space import Space
from ktui.core.study.actions import Try
from ktui.search.offline.model_file import Predictor, load_model
from ktui.search.offline.suggest import (
    BUDGET,
    MAX_BUDGET,
    SEED,
    STRATEGIES,
    TOP,
    Suggestion,
    suggest,
)


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option(
    "--shape", metavar="M=512,N=512", help="A field that never varied in training may be left out."
)
@click.option(
    "--top", type=click.IntRange(1), default=TOP, show_default=True, help="Schedules to print."
)
@click.option(
    "--budget",
    type=click.IntRange(1, MAX_BUDGET),
    default=BUDGET,
    show_default=True,
    help="Predictions.",
)
@click.option(
    "--strategy",
    type=click.Choice(STRATEGIES),
    default=STRATEGIES[0],
    show_default=True,
    help="How to search the model.",
)
@click.option("--seed", type=int, default=SEED, show_default=True, help="For that search.")
@click.option(
    "--queue", type=click.Path(), metavar="STUDY", help="Have this study measure them next."
)
@json_option
def command(
    model: Path,
    shape: str | None,
    top: int,
    budget: int,
    strategy: str,
    seed: int,
    queue: str | None,
    as_json: bool,
) -> None:
    """Predict the fastest schedules for a shape, by searching a MODEL from `ktui train`.

    Nothing is measured.
    """
    predictor = load_model(model)
    given = parse_shape(shape).fields if shape else {}
    if queue:
        found, fields = _queued(predictor, given, queue, top, budget, seed, strategy)
    else:
        fields = predictor.complete(given)
        found = suggest(predictor, fields, top, budget, seed, strategy)
    source = predictor.model.sources[0]
    if as_json:
        about = {
            "version": 1,
            "shape": fields,
            "device": source.device,
            "timing": "predicted",
            "suggestions": found,
        }
        click.echo(msgspec.json.format(msgspec.json.encode(about)))
    else:
        where = f" for {describe(fields, ',')}" if fields else ""
        basis = (
            f"{'recorded ' if source.recorded else ''}times on "
            f"{source.device or 'an unnamed device'}"
        )
        echo(f"Predicted{where} from {basis}; not measured.", *_table(found))
    beyond = predictor.beyond(fields)
    if beyond:
        echo(
            f"Warning: the shape lies outside those of training in {', '.join(beyond)}. Measure "
            "it.",
            err=True,
        )
    if queue:
        echo(
            f"Queued {counted(len(found), 'schedule')} in {queue}. Watch with: ktui {queue}",
            err=True,
        )


def _queued(
    predictor: Predictor, given: Fields, path: str, top: int, budget: int, seed: int, strategy: str
) -> tuple[list[Suggestion], Fields]:
    """Suggest schedules that the study allows, and queue them in the study."""
    from ktui.client.selectors import find_shape
    from ktui.client.study import Study

    study = Study(path)
    revision = study.state.revision
    steering = study.state.steering
    knobs = predictor.model.spec.knobs
    for name in sorted(knobs.keys() ^ revision.problem.knobs.keys()):
        has = "model" if name in knobs else "study"
        lacks = "study" if name in knobs else "model"
        raise InputError(
            f"The {has} has the knob {name} and the {lacks} does not. Train on studies of its "
            "kernel."
        )
    key = find_shape(study.state, describe(given, ","))
    theirs = revision.fields[key]
    fields = predictor.complete(
        {name: theirs[name] for name in predictor.model.spec.fields if name in theirs}
    )
    space = Space(revision.problem.knobs, revision.problem.rules, theirs)

    def allowed(config: Config) -> bool:
        return space.why_not(config) is None and not steering.excludes(
            schedule_id(config), config, theirs
        )

    ranked = suggest(predictor, fields, budget, budget, seed, strategy)
    found = [each for each in ranked if allowed(each.config)][:top]
    if not (found):
        raise InputError(
            f"The study {path} allows none of the model's schedules. Compare their knob values "
            "and rules."
        )
    study.steer(Try([each.config for each in found], key))
    return found, fields


def _table(found: list[Suggestion]) -> list[str]:
    columns = {
        "id": [each.id[:8] for each in found],
        "time": [duration(each.predicted_ms) for each in found],
    }
    if found[0].predicted_tflops:
        columns["TFLOP/s"] = [f"{each.predicted_tflops:.3g}" for each in found]
    cells = [[title, *column] for title, column in columns.items()]
    cells += [[name, *(str(each.config[name]) for each in found)] for name in found[0].config]
    rows = list(zip(*cells, strict=True))
    widths = column_widths(rows)
    return ["  ".join(map(str.rjust, row, widths)) for row in rows]
