"""Checking a steering action against the study before it is stored, and finding the schedules that a user means."""

import math
import re

from msgspec import structs

from ktui.core import actions as a
from ktui.core.errors import InputError, did_you_mean
from ktui.core.expression import parse
from ktui.core.expression_syntax import MAX_LENGTH
from ktui.core.problem import complete
from ktui.core.revision import Candidate
from ktui.core.schedule import Config, Value, describe, parse_value, schedule_id
from ktui.core.settings import Settings
from ktui.core.shape import parse_shape
from ktui.core.steering import hold_rule
from ktui.core.study import StudyState

MAX_RACED = 64
MAX_PINS = 256


def vet(state: StudyState, action: a.Action) -> a.Action:
    """The action as it is to be stored. Raises InputError for one that cannot be carried out."""
    revision = state.revision
    knobs = revision.problem.knobs
    match action:
        case a.Pin(configs, on) | a.Exclude(configs, on):
            tried = {id for candidates in revision.by_shape.values() for id in candidates}
            configs = [c if not on or schedule_id(c) in tried else complete(c, knobs, "The schedule") for c in configs]
            if on and isinstance(action, a.Pin) and len(configs) + len(state.steering.pins) > MAX_PINS:
                raise InputError(f"That would make more than {MAX_PINS} pins, the limit: each runs in every final.")
            return structs.replace(action, configs=configs)
        case a.ExcludeRule(rule, True):
            _condition(rule, [*knobs, *revision.problem.shapes[0].fields])
        case a.Hold(knob, values):
            if knob not in knobs:
                raise InputError(f"There is no knob {knob}. {did_you_mean(knob, knobs)}")
            return a.Hold(knob, _holdable(knob, values, knobs[knob]))
        case a.Retime(ids, shape):
            if not 0 < len(ids) <= MAX_RACED:
                raise InputError(f"That is {len(ids):,} schedules; re-time from 1 to {MAX_RACED} at once.")
            for id in ids:
                if (candidate := revision.get(find_shape(state, shape), id)) is None:
                    raise InputError(f"{id[:8]} has not been tried yet, so there is nothing to re-time.")
                if not candidate.ok or state.is_excluded(candidate):
                    why = "is excluded" if candidate.ok else f"failed ({candidate.reason})"
                    raise InputError(f"{id[:8]} {why}, so it is not timed again.")
            return a.Retime(list(dict.fromkeys(ids)), find_shape(state, shape))
        case a.Try(configs, shape):
            shape = find_shape(state, shape)
            return a.Try([_triable(state, config, shape) for config in configs], shape)
        case a.AddBudget(trials, seconds):
            if min(trials, seconds) < 0 or not 0 < trials + seconds < 1e12 or math.isnan(seconds):
                raise InputError("Add a positive number of trials, or a positive time.")
        case a.SetStrategy(strategy):
            Settings(strategy=strategy)
        case a.Undo() if not state.actions:
            raise InputError("There is nothing to undo.")
    return action


def find_shape(state: StudyState, given: str | None) -> str:
    """The key of the shape that the user names, by all of its fields or by enough of them; the first by default."""
    if not given or given in state.shapes:
        return given or state.shapes[0]
    wanted = parse_shape(given).fields.items()
    found = [shape.key for shape in state.revision.problem.shapes if wanted <= shape.fields.items()]
    if len(found) != 1:
        count = "several" if found else "none"
        raise InputError(
            f"{given} matches {count} of the study's shapes: {'; '.join(state.shapes[:12]) or 'it has none'}."
        )
    return found[0]


def find_by_id(state: StudyState, which: str) -> Config | None:
    """The schedule with this id or prefix, or called "best" or "default". None if `which` is an expression instead."""
    problem, text = state.revision.problem, which.strip().lower()
    if which in problem.knobs:
        return None
    if text in ("best", "default"):
        best = state.best(state.shapes[0])
        if config := (problem.default if text == "default" else best and best.config):
            return config
        raise InputError(f"The study has no {text} schedule.")
    if not re.fullmatch("[0-9a-f]+", text):
        return None
    known = state.steering.pins | state.steering.excluded | {c.id: c.config for c in state.revision.trials}
    found = [id for id in known if id.startswith(text)]
    if len(found) > 1:
        raise InputError(
            f"{which} is the start of {len(found)} ids, such as {found[0]} and {found[1]}. Give more of it."
        )
    if not found:
        raise InputError(f"No schedule's id starts with {which}. `ktui export STUDY --format csv` lists them.")
    return known[found[0]]


def select(state: StudyState, which: str) -> list[Candidate]:
    """The trials that an id, a prefix or an expression stands for, on all of today's shapes."""
    revision = state.revision
    trials = [candidate for shape in state.shapes for candidate in revision.by_shape[shape].values()]
    if config := find_by_id(state, which):
        found = [candidate for candidate in trials if candidate.config == config]
    else:
        _condition(which, [*revision.problem.knobs, *revision.problem.shapes[0].fields])
        found = [c for c in trials if parse(which).holds({**revision.fields[c.shape], **c.config})]
    if not found:
        raise InputError(f"No schedule tried so far matches {which!r}. `ktui try` measures a new one.")
    return found


def held_values(state: StudyState, knob: str, text: str) -> list[Value]:
    """The values that `8`, `4,8` or `4..16` stands for. Either end of a range may be left out."""
    knobs = state.revision.problem.knobs
    if knob not in knobs:
        raise InputError(f"There is no knob {knob}. {did_you_mean(knob, knobs)}")
    if ".." not in text:
        return [parse_value(word) for word in text.split(",") if word.strip()]
    low, high = (
        parse_value(end) if end.strip() else limit
        for end, limit in zip(text.split("..", 1), (-math.inf, math.inf), strict=True)
    )
    if isinstance(low, str) or isinstance(high, str):
        raise InputError(f"Cannot read the range {text!r}. Write it like 4..16.")
    if not (values := [value for value in knobs[knob] if not isinstance(value, str) and low <= value <= high]):
        raise InputError(f"{knob} has no value in {text}; it has {', '.join(map(str, knobs[knob][:20]))}.")
    return list(values)


def _condition(text: str, known: list[str]) -> None:
    parse(text).check_names(known, what="expression")
    if not parse(text).is_condition:
        raise InputError(f"{text!r} is not a condition. Compare it with something, as in '{text} == 1'.")


def _holdable(knob: str, given: list[Value], values: list[Value]) -> list[Value]:
    spelt = {value: value for value in values}
    held = [spelt[v] if v in spelt else complete({knob: v}, {knob: values}, "The hold")[knob] for v in given]
    if len(hold_rule(knob, held, values)) > MAX_LENGTH:
        raise InputError(f"That lists {len(held):,} values of {knob}, too many for a hold. Give them as a range.")
    return held


def _triable(state: StudyState, given: Config, shape: str) -> Config:
    revision = state.revision
    config, fields = complete(given, revision.problem.knobs, "The schedule"), revision.fields[shape]
    for rule in revision.problem.rules:
        if not parse(rule).holds({**fields, **config}):
            raise InputError(f"{describe(config)} breaks the rule {rule!r}.")
    if state.steering.excludes(schedule_id(config), config, fields):
        raise InputError(f"{describe(config)} is excluded. Lift the exclusion first.")
    return config
