"""Guesses what no trial run shows about a draft's arrays."""

from ktui.drafting.draft import (
    Draft,
    Role,
    evaluate,
    names_in,
    product_text,
)

FEWEST_INDICES = 8
LARGEST_INDEX_LIMIT = 2**15 - 1
"""The largest value that fits every integer type that is wider than a byte."""


def choose_index_limit(draft: Draft) -> None:
    """Draw integer inputs below one of the smaller sizes, so that they are safe as indices."""
    values = draft.values
    sizes = [name for name in draft.data_sizes if evaluate(name, values) >= FEWEST_INDICES]
    if not sizes:
        return
    smallest = min(sizes, key=lambda name: evaluate(name, values))
    has_short_array = any(array.dtype.endswith("int16") for array in draft.arrays)
    draft.index_limit = f"min({smallest}, {LARGEST_INDEX_LIMIT})" if has_short_array else smallest


def guess_arrays(draft: Draft) -> None:
    """Give each array that no trial run has measured one element for each point of the grid."""
    factors = []
    for axis in draft.geometry.grid:
        factors += [name for name in names_in(axis) if name in draft.fields]
    threads = [str(evaluate(side, draft.values)) for side in draft.geometry.block]
    size = product_text(factors or draft.data_sizes[:2] or threads)
    for array in draft.arrays:
        if not array.expression:
            array.expression = size
            array.guess = array.guess or "size, and whether it is read or written"
    # A check sees the unwritten values of an Output, but not those of an InOut.
    if not draft.warnings and all(array.role != Role.OUTPUT for array in draft.arrays):
        draft.warnings.append("The draft has never run. Check that it covers all of the work.")


def mark_integer_inputs(draft: Draft) -> None:
    """Mark each array of integers that the kernel reads, as random ones may make no sense."""
    for array in draft.arrays:
        if array.is_integer and array.role != Role.OUTPUT:
            array.guess = f"its values; {array.guess}"
