"""Resolving what a user types (ids, expressions, shapes, ranges of values) against a study."""

import math
import re
from collections.abc import Collection

from ktui.core.errors import InputError, did_you_mean
from ktui.core.expression import parse
from ktui.core.expression.typed_condition import as_expression
from ktui.core.problem.shape import parse_shape
from ktui.core.schedule import Config, Value, parse_value
from ktui.core.study.candidate import Candidate
from ktui.core.study.state import StudyState
from ktui.core.study.steering import FINDINGS


def find_shape(state: StudyState, given: str | None) -> str:
    """The key of the shape that the user names by some of its fields. Default: the first."""
    if not given or given in state.shapes:
        return given or state.shapes[0]
    for key in state.shapes:
        if given == state.revision.shape_names[key]:
            return key
    wanted = parse_shape(given).fields.items()
    found = [shape.key for shape in state.revision.problem.shapes if wanted <= shape.fields.items()]
    if len(found) != 1:
        shapes = "; ".join(state.shapes[:12]) or "it has none"
        raise InputError(
            f"{given} matches {'several' if found else 'none'} of the study's shapes: {shapes}."
        )
    return found[0]


def find_by_id(state: StudyState, which: str) -> Config | None:
    """The schedule with this id or prefix, or the one called "best" or "default".

    None if `which` is an expression instead.
    """
    problem = state.revision.problem
    text = which.strip().lower()
    if which in problem.knobs:
        return None
    if text in ("best", "default"):
        best = state.best(state.shapes[0])
        if text == "best" and best and best.config:
            return best.config
        if text == "default" and problem.default:
            return problem.default
        raise InputError(f"The study has no {text} schedule.")
    if not re.fullmatch("[0-9a-f]+", text):
        return None
    known = (
        state.steering.pins
        | state.steering.excluded
        | {c.id: c.config for c in state.revision.trials}
    )
    found = [id for id in known if id.startswith(text)]
    if len(found) > 1:
        raise InputError(
            f"{which} is the start of {len(found)} ids, such as {found[0]} and {found[1]}. Type "
            "more."
        )
    if not found:
        raise InputError(
            f"No schedule's id starts with {which}. `ktui export STUDY --format csv` lists them."
        )
    return known[found[0]]


def typed_condition(state: StudyState, typed: str, names: Collection[str] = FINDINGS) -> str:
    """What a user typed as an expression. `KC=512`, as ktui prints a value, means `KC == 512`."""
    values = state.revision.values
    for shape in state.revision.problem.shapes:
        for name, value in shape.fields.items():
            values.setdefault(name, []).append(value)
    return as_expression(typed, values, names)


def require_id(state: StudyState, which: str) -> Config:
    config = find_by_id(state, which)
    if (config) is None:
        raise InputError(
            f"{which!r} is not a schedule's id, the start of one, `best` or `default`."
        )
    return config


def select(state: StudyState, which: str) -> list[Candidate]:
    """The trials, on all current shapes, that an id, a prefix or an expression stands for."""
    revision = state.revision
    trials = [
        candidate for shape in state.shapes for candidate in revision.by_shape[shape].values()
    ]
    config = find_by_id(state, which)
    if config:
        found = [candidate for candidate in trials if candidate.config == config]
    else:
        condition = typed_condition(state, which)
        require_condition(state, condition)
        holds = parse(condition).holds
        found = [c for c in trials if holds(c.findings | revision.fields[c.shape] | c.config)]
    if not found:
        raise InputError(
            f"No schedule tried so far matches {which!r}. `ktui try` measures a new one."
        )
    return found


def held_values(state: StudyState, knob: str, text: str) -> list[Value]:
    """The values that `8`, `4,8` or `4..16` stands for. Either end of a range may be left out."""
    known = knob_values(state, knob)
    if ".." not in text:
        return [parse_value(word) for word in text.split(",") if word.strip()]
    start, _, end = text.partition("..")
    low = parse_value(start) if start.strip() else -math.inf
    high = parse_value(end) if end.strip() else math.inf
    if isinstance(low, str) or isinstance(high, str):
        raise InputError(f"Cannot read the range {text!r}. Write it like 4..16.")
    values = [value for value in known if not isinstance(value, str) and low <= value <= high]
    if not (values):
        raise InputError(
            f"{knob} has no value in {text}; it has {', '.join(map(str, known[:20]))}."
        )
    return list(values)


def knob_values(state: StudyState, knob: str) -> list[Value]:
    knobs = state.revision.problem.knobs
    if knob not in knobs:
        raise InputError(f"There is no knob {knob}. {did_you_mean(knob, knobs)}")
    return knobs[knob]


def require_condition(state: StudyState, text: str) -> None:
    """Raise InputError unless the text is a condition on the study's knobs, fields or findings."""
    problem = state.revision.problem
    parse(text).check_names(
        [*problem.knobs, *problem.shapes[0].fields, *FINDINGS], what="expression"
    )
    if not parse(text).is_condition:
        raise InputError(
            f"{text!r} is not a condition. Compare it with something, as in '{text} == 1'."
        )
