"""The names under which shapes are shown. A study stores a shape under its key instead."""

from collections import Counter
from collections.abc import Sequence

from ktui.core.problem.shape import Shape
from ktui.core.schedule import Fields, describe

LONGEST_NAME = 48
"""A longer name leaves out the fields that all shapes share."""


def shape_names(shapes: Sequence[Shape]) -> dict[str, str]:
    """Each shape's name by its key, such as "M=512 N=512". No two shapes get the same name."""
    shared = _shared_fields(shapes)
    names = {}
    for shape in shapes:
        fields = _with_short_dtype(shape.fields)
        if len(describe(fields)) > LONGEST_NAME:
            fields = {name: value for name, value in fields.items() if name not in shared}
        names[shape.key] = describe(fields)
    uses = Counter(names.values())
    for shape in shapes:
        if uses[names[shape.key]] > 1:
            names[shape.key] = describe(shape.fields)
    return names


def _shared_fields(shapes: Sequence[Shape]) -> set[str]:
    """The fields that have one value in all of several shapes."""
    if len(shapes) < 2:
        return set()
    shared = set()
    for name, value in shapes[0].fields.items():
        if all(shape.fields.get(name) == value for shape in shapes):
            shared.add(name)
    return shared


def _with_short_dtype(fields: Fields) -> Fields:
    """The fields with each type named once in `dtype`.

    A captured launch lists the type of every tensor argument there, and "none" for an absent one.
    """
    dtype = fields.get("dtype")
    if not isinstance(dtype, str):
        return fields
    types = [name for name in dict.fromkeys(dtype.split("+")) if name != "none"]
    return fields | {"dtype": "+".join(types) or "none"}
