"""The commands that steer a study from a script. Each returns once it has taken effect."""

import shlex
from pathlib import Path
from typing import Any

import click

from ktui.cli._options import parse_knobs
from ktui.cli._output import echo, json_option
from ktui.cli._program_run import open_program
from ktui.cli._status import json_document, result, status
from ktui.cli._summary import labelled_time
from ktui.client.program import TunedProgram, is_capture
from ktui.client.selectors import (
    find_by_id,
    find_shape,
    held_values,
    knob_values,
    select,
    typed_condition,
)
from ktui.client.study import Study
from ktui.client.validate_action import validate_action
from ktui.core.errors import InputError, KtuiError
from ktui.core.formatting import counted, listing
from ktui.core.problem.problem import complete
from ktui.core.schedule import Config, describe, parse_value, schedule_id
from ktui.core.states import Phase, Status
from ktui.core.study import actions as a
from ktui.core.study.candidate import Candidate
from ktui.core.study.settings import STRATEGIES, parse_duration
from ktui.core.study.state import StudyState
from ktui.core.study.wording import verdict_text

study_argument = click.argument(
    "study", type=click.Path(), callback=lambda context, _, path: path and Study(path)
)


def _open_target(context: click.Context, parameter: object, path: str) -> Study | TunedProgram:
    return open_program(Path(path)) if is_capture(path) else Study(path)


target_argument = click.argument(
    "study", metavar="STUDY|DIR", type=click.Path(), callback=_open_target
)
off_option = click.option("--off", is_flag=True, help="Lift it instead.")


@click.command()
@study_argument
@click.argument("which")
@off_option
def pin(study: Study, which: str, off: bool) -> None:
    """Pin WHICH: an id, the start of one, `best`, or an expression that schedules already tried
    match.
    """
    config = find_by_id(study.state, which)
    if config:
        configs = [config]
    else:
        by_id = {candidate.id: candidate.config for candidate in select(study.state, which)}
        configs = list(by_id.values())
    verb = "Unpinned" if off else "Pinned"
    _steer(study, a.Pin(configs, not off), f"{verb} {_describe_all(configs)}.")


@click.command()
@study_argument
@click.argument("which")
@off_option
def exclude(study: Study, which: str, off: bool) -> None:
    """Exclude WHICH: an id, the start of one, `best`, or an expression, which also bars schedules
    not yet tried.
    """
    verb = "No longer excluding" if off else "Excluded"
    config = find_by_id(study.state, which)
    if config:
        _steer(study, a.Exclude([config], not off), f"{verb} {_describe_all([config])}.")
        return
    rule = typed_condition(study.state, which)
    if off and rule not in study.state.steering.rules:
        raise InputError(
            f"{which!r} is not excluded. These are: {study.state.steering.rules or 'none'}."
        )
    _steer(study, a.ExcludeRule(rule, not off), f"{verb} every schedule with {rule}.")


@click.command()
@click.argument("study", type=click.Path())
@click.argument("which")
@click.option("--shape", metavar="M=512,N=512", help="Default: every shape that it was tried on.")
@json_option
def retime(study: str, which: str, shape: str | None, as_json: bool) -> None:
    """Take more samples of WHICH, interleaved with the best, and say how they compare.

    A failure is tried again.
    """
    with json_document(as_json) as document:
        opened = Study(study)
        candidates = _retime(opened, which, shape)
        if as_json:
            document |= status(opened)
            document["results"] = [result(each, opened.state.revision) for each in candidates]
        else:
            echo(*(_retime_line(opened.state, candidate) for candidate in candidates))


def _retime_line(state: StudyState, candidate: Candidate) -> str:
    standing = candidate.standing
    if not candidate.ok or standing is None:
        return f"{candidate.id[:8]}: {candidate.status}: {candidate.reason}"
    versus = standing.versus
    time = labelled_time(state, standing.median_ms)
    ratio = f"{versus.ratio:.3f}x the best's time ({versus.low:.3f} to {versus.high:.3f})"
    return f"{candidate.id[:8]}: {time}; {verdict_text(versus)}, {ratio}"


def _outcome(state: StudyState, trial: Candidate) -> str:
    """A trial's time, or why it failed."""
    if trial.ok:
        return labelled_time(state, trial.median_ms)
    return f"{trial.status}: {trial.reason}"


def _retime(study: Study, which: str, shape: str | None) -> list[Candidate]:
    """Race the matching schedules, one shape after another, and return their new results."""
    state = study.state
    chosen = [c for c in select(state, which) if not shape or c.shape == find_shape(state, shape)]
    # An expression may match excluded schedules too; naming only such schedules gets the engine's
    # explanation.
    allowed = [
        c
        for c in chosen
        if not state.is_excluded(c) and (c.ok or state.revision.in_space(c.config, c.shape))
    ]
    chosen = allowed or chosen
    if not chosen:
        raise InputError(f"{which} has not been tried on {shape}.")
    for key in dict.fromkeys(candidate.shape for candidate in chosen):
        _request_and_wait(
            study, a.Retime([candidate.id for candidate in chosen if candidate.shape == key], key)
        )
    _wait_for_exit(study)
    return [state.revision.by_shape[c.shape][c.id] for c in chosen]


@click.command("try")
@click.argument("study", type=click.Path())
@click.argument("knobs", nargs=-1, required=True, metavar="KNOB=VALUE...")
@click.option("--shape", metavar="M=512,N=512", help="Default: the first.")
@json_option
def try_(study: str, knobs: tuple[str, ...], shape: str | None, as_json: bool) -> None:
    """Measure a schedule next. A knob that is left out takes the best schedule's value."""
    with json_document(as_json) as document:
        opened = Study(study)
        line, outcome = _try(opened, knobs, shape)
        if as_json:
            document |= status(opened) | {"results": [outcome]}
        else:
            echo(line)


def _try(study: Study, knobs: tuple[str, ...], shape: str | None) -> tuple[str, dict[str, Any]]:
    """Measure a schedule, and return the outcome as a line and for JSON."""
    state = study.state
    key = find_shape(state, shape)
    best = state.best(key)
    start = best.config if best else state.revision.problem.default
    config = complete((start or {}) | parse_knobs(knobs), state.revision.values, "The schedule")
    id = schedule_id(config)
    earlier = state.revision.get(key, id)
    had_failed = earlier is not None and not earlier.ok
    _request_and_wait(study, a.Try([config], key))
    _wait_for_exit(study)
    trial = state.revision.get(key, id)
    pruned = state.revision.pruned.get((key, id))
    if trial:
        outcome = _outcome(state, trial)
        if had_failed:
            outcome += " (as stored; `ktui retime` tries it again)"
        details = result(trial, state.revision)
    elif pruned:
        outcome = f"pruned: {pruned.reason}"
        schedule = {"id": id, "config": config, "shape": state.revision.fields[key]}
        details = schedule | {"status": Status.PRUNED, "reason": pruned.reason, "median_ms": None}
    else:
        raise KtuiError("The try was taken back before it ran.")
    return f"{id} {describe(config)}: {outcome}", details


@click.command()
@study_argument
@click.argument("knob")
@click.argument("values", default="")
def hold(study: Study, knob: str, values: str) -> None:
    """Search only these VALUES of KNOB: `8`, `4,8` or `4..16`.

    With none, search all of them again.
    """
    held = held_values(study.state, knob, values)
    _steer(
        study,
        a.Hold(knob, held),
        f"Holding {knob} at {', '.join(map(str, held))}." if held else f"{knob} is free.",
    )


# So that a value may be negative.
@click.command(context_settings={"ignore_unknown_options": True})
@study_argument
@click.argument("knob")
@click.argument("values", nargs=-1, required=True, metavar="VALUE...")
def widen(study: Study, knob: str, values: tuple[str, ...]) -> None:
    """Add VALUEs to KNOB, and try the best schedule with each.

    The problem file is left as it is.
    """
    state = study.state
    takes_text = any(isinstance(value, str) for value in knob_values(state, knob))
    words = []
    for given in values:
        if given.startswith("--"):
            raise click.NoSuchOption(given)
        if takes_text:
            words.append(given)
        else:
            words += [word for word in given.split(",") if word.strip()]
    action = validate_action(state, a.Widen(knob, list(map(parse_value, words))))
    assert isinstance(action, a.Widen)
    _steer(study, action, f"Added {listing(action.values)} to {knob}.")
    for shape, config in action.trials:
        trial = state.revision.get(shape, schedule_id(config))
        if trial:
            where = f" at {state.revision.shape_names[shape]}" if len(state.shapes) > 1 else ""
            echo(f"{trial.id[:8]} {describe(config)}{where}: {_outcome(state, trial)}")


@click.command()
@study_argument
@click.argument("knobs", nargs=-1, required=True, metavar="KNOB...")
@click.option("--off", is_flag=True, help="Take the approval back.")
def approve(study: Study, knobs: tuple[str, ...], off: bool) -> None:
    """Say that a captured kernel is right with any value that the space has for these KNOBs.

    Until then, a config with other values than the author's is only a proposal. This returns once
    the final has been run again.
    """
    _steer(
        study,
        a.Approve(list(knobs), not off),
        f"{'No longer approving' if off else 'Approved'} {listing(knobs)}.",
    )
    state = study.state
    if study.engine and state.stopped is None and not _is_searching(study):
        study.wait()
    for shape in state.shapes:
        winner = state.winner(shape)
        if winner and state.final(shape):
            echo(
                f"Winner at {state.revision.shape_names[shape]}: {winner.id[:8]} "
                f"{describe(winner.config)}"
            )
        elif study.engine:
            echo("The search is still running; its final will take this into account.")
            break
        elif not state.finished:
            echo(
                "The search has not had its final. To go on to it: ktui run "
                f"{shlex.quote(str(study.folder))}"
            )
            break


def _is_searching(study: Study) -> bool:
    activity = next(study.watch(), None)
    return activity is not None and activity.phase in (Phase.SEARCHING, Phase.PAUSED)


@click.command()
@target_argument
@click.option("--off", is_flag=True, help="Go on searching.")
def pause(study: Study | TunedProgram, off: bool) -> None:
    """Pause the search and its clock. Tries and re-times still run."""
    if isinstance(study, TunedProgram):
        study.steer(a.Pause(not off))
        echo("Searching." if off else "Paused.")
        return
    if not off:
        done = "Paused."
    elif study.engine:
        done = "Searching."
    else:
        done = "No longer paused."
    _steer(study, a.Pause(not off), done)


@click.command()
@target_argument
@click.option("--trials", type=int, default=0, metavar="N", help="Trials to add.")
@click.option("--time", default="0", metavar="5m", help="Time to add.")
def extend(study: Study | TunedProgram, trials: int, time: str) -> None:
    """Add to the budget. A study that had ended goes on, in the background."""
    seconds = parse_duration(time)
    if isinstance(study, Study):
        _steer(study, a.AddBudget(trials, seconds), "Extended.")
        return
    if trials or not seconds:
        raise InputError("A program's budget is one of time. Add to it with --time, such as 5m.")
    study.add_time(seconds)
    echo("Extended.")


@click.command()
@study_argument
@click.argument("name", type=click.Choice(STRATEGIES))
def strategy(study: Study, name: str) -> None:
    """Change the strategy from the next trial on."""
    _steer(study, a.SetStrategy(name), f"The strategy is {name}.")


@click.command()
@study_argument
def undo(study: Study) -> None:
    """Take back the latest steering action that is still in force."""
    _steer(study, a.Undo(), "Undone.")


@click.command()
@target_argument
@click.option("--final", is_flag=True, help="Run the final first, and count the study as finished.")
def stop(study: Study | TunedProgram, final: bool) -> None:
    """End the search and free its device. The command that started it resumes it."""
    if final and isinstance(study, TunedProgram):
        study.steer(a.Finish())
        study.wait()
    elif final and isinstance(study, Study):
        if study.state.steering.paused:
            study.steer(a.Pause(on=False))
        study.steer(a.Finish())
        study.wait()
        if not study.state.finished:
            why = study.state.stopped.message if study.state.stopped else ""
            raise KtuiError(f"The final did not finish. {why or 'Run the same command again.'}")
    running = study.engine is not None
    study.stop()
    if final:
        echo("Finished.")
    elif running:
        echo("Stopped.")
    else:
        echo("It was not running.")


def _steer(study: Study, action: a.Action, done: str) -> None:
    """Store an action, run the final again if the action has outdated it, and print `done`."""
    study.steer(action)
    try:
        study.refresh()
        if study.reconsider():
            if study.state.widened:
                done += " The search goes on, in the background."
            else:
                study.wait()
    except KtuiError as error:
        echo(f"ktui: that is stored, but the final could not run again. {error}", err=True)
    echo(done)


def _request_and_wait(study: Study, action: a.Retime | a.Try) -> None:
    position = study.steer(action)
    study.wait(position)
    if position in study.state.requests:
        why = study.state.stopped.message if study.state.stopped else ""
        raise KtuiError(
            f"The engine ended first; the request runs when the study is resumed. {why}"
        )


def _wait_for_exit(study: Study) -> None:
    """Wait for the end of an engine that was started only for this request.

    The next command should find no engine.
    """
    if study.state.started and study.state.started.requests_only:
        study.wait()


def _describe_all(configs: list[Config]) -> str:
    first = f"{schedule_id(configs[0])} {describe(configs[0])}"
    return first if len(configs) == 1 else counted(len(configs), "schedule")
