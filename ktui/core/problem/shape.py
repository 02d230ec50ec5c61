"""Problem sizes, with their weights, classes and the split into calibration and held-out shapes."""

import math
import random
import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, structs

from ktui.core.errors import InputError
from ktui.core.schedule import Fields, parse_value, plain_value, shape_key

SHAPE_POLICIES = ("first", "representative", "all")


class Shape(Struct, frozen=True, omit_defaults=True):
    """One problem size, and how much it counts when a schedule is scored on several."""

    fields: Fields = {}
    weight: float = 1.0
    label: str = ""
    """The shape's class, such as "skinny"."""
    held_out: bool = False
    """Whether the shape is only used to evaluate the winners, and is never searched."""

    @property
    def key(self) -> str:
        return shape_key(self.fields)

    @property
    def size(self) -> float:
        """The product of the numeric fields, as a rough measure of the work."""
        numbers = [value for value in self.fields.values() if not isinstance(value, str | bool)]
        return math.prod(numbers)


def make_shape(given: Mapping[str, Any] | Shape) -> Shape:
    """A shape from a user's dictionary, in which the keys `weight` and `class` are not fields."""
    if isinstance(given, Shape):
        return given
    if not isinstance(given, Mapping):
        raise InputError(f"A shape must be a dictionary such as {{'N': 1024}}, not {given!r}.")
    fields = {str(name): plain_value(value, f"Shape field {name}") for name, value in given.items()}
    weight = fields.pop("weight", 1.0)
    label = fields.pop("class", "")
    if isinstance(weight, str) or weight <= 0:
        raise InputError(f"A shape's weight must be a positive number, not {weight!r}.")
    return Shape(fields, float(weight), str(label))


def parse_shape(text: str) -> Shape:
    """A shape as typed: `M=512,N=512`, or `M=512 N=512` as ktui prints it."""
    parts = re.split(r",|\s+(?=\w+=)", text)
    pairs = [part.partition("=") for part in parts if part.strip()]
    if not pairs or not all(name.strip() and value.strip() for name, _, value in pairs):
        raise InputError(
            f"Cannot read the shape {text!r}. Write it as NAME=VALUE pairs, such as M=512,N=512."
        )
    return make_shape({name.strip(): parse_value(value) for name, _, value in pairs})


def hold_out(shapes: Sequence[Shape], share: float, seed: int) -> list[Shape]:
    """Mark `share` of each class's shapes as held out.

    If `share` is above 0, a class of two or more holds out at least one shape, but never all.
    """
    held: set[str] = set()
    if share > 0:
        for label, members in _by_class(shapes).items():
            keys = sorted(shape.key for shape in members)
            random.Random(f"{seed}:{label}").shuffle(keys)
            wanted = max(round(len(keys) * share), 1)
            count = min(wanted, len(keys) - 1)
            held.update(keys[:count])
    return [structs.replace(shape, held_out=shape.key in held) for shape in shapes]


def pick_shapes(shapes: Sequence[Shape], policy: str) -> list[Shape]:
    """The shapes that a costly step runs on, by one of SHAPE_POLICIES. None is held out.

    The policy "representative" picks the shape of median size in each class.
    """
    usable = [shape for shape in shapes if not shape.held_out]
    if policy == "first":
        return usable[:1]
    if policy == "representative":
        medians = []
        for members in _by_class(usable).values():
            members.sort(key=lambda shape: shape.size)
            medians.append(members[len(members) // 2])
        return medians
    return usable


def _by_class(shapes: Sequence[Shape]) -> dict[str, list[Shape]]:
    classes: dict[str, list[Shape]] = {}
    for shape in shapes:
        classes.setdefault(shape.label, []).append(shape)
    return classes
