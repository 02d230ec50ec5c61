"""Schedules and shapes, which are plain dictionaries, with their ids and text forms."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence

from ktui.core.errors import InputError

Value = bool | int | float | str
Config = dict[str, Value]
"""A schedule: one value for each knob."""
Fields = dict[str, Value]
"""A shape: one problem size, with any other fields that `args` takes."""


def schedule_id(config: Mapping[str, Value]) -> str:
    """A hash of a schedule that does not depend on the order of its knobs."""
    text = json.dumps(dict(config), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def with_integers_restored(config: Config, id: str) -> Config:
    """The schedule with 32 for 32.0, if its id shows that some program saved integers as floats."""
    whole = dict(config)
    for name, value in config.items():
        if isinstance(value, float) and value.is_integer():
            whole[name] = int(value)
    return whole if schedule_id(whole) == id else config


def with_values_of(
    configs: Sequence[Config], knobs: Mapping[str, Sequence[Value]]
) -> dict[str, list[Value]]:
    """Each knob's values, followed by those that only `configs` have."""
    combined = {}
    for name, values in knobs.items():
        used = [config[name] for config in configs if name in config]
        combined[name] = list(dict.fromkeys([*values, *used]))
    return combined


def describe(values: Mapping[str, Value], separator: str = " ") -> str:
    return separator.join(f"{name}={value}" for name, value in values.items())


def differences(config: Config, other: Config) -> Config:
    """The knob values of a schedule that another schedule does not share."""
    return {knob: value for knob, value in config.items() if other.get(knob) != value}


def shape_key(fields: Mapping[str, Value]) -> str:
    """The text that identifies a shape in a study, whatever order its fields were given in."""
    return describe(dict(sorted(fields.items())), ",")


def source_text(value: Value) -> str:
    """A value as it is written in source code."""
    return str(int(value) if isinstance(value, bool) else value)


def defines(config: Mapping[str, Value]) -> str:
    """The `#define` lines through which a schedule reaches source code."""
    return "".join(f"#define {name} {source_text(value)}\n" for name, value in config.items())


def parse_value(text: str) -> Value:
    """A value typed on a command line: a number or truth value if it reads as one, else text."""
    text = text.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not any(character.isdigit() for character in text):
        return text  # `float` would accept "inf" and "nan".
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text


def plain_value(value: object, what: str) -> Value:
    """`value` as a Python scalar, since users' lists often hold NumPy's."""
    plain = value
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        plain = value.item()
    if isinstance(plain, float) and not math.isfinite(plain):
        raise InputError(f"{what} is {plain}; use a finite number.")
    if isinstance(plain, int) and not -(2**63) <= plain < 2**63:
        raise InputError(f"{what} does not fit in 64 bits; use a smaller number.")
    if not isinstance(plain, Value):
        raise InputError(f"{what} is {value!r}; use a number, a string or a truth value.")
    return plain
