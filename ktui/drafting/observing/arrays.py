"""Learns each array's size and use from trial runs on a small shape.

It measures how far into each array the kernel reaches, and again with each size doubled in turn.
An array that then grows twofold has that size as a factor.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from ktui.drafting.draft import (
    Argument,
    Draft,
    Role,
    Values,
    evaluate,
    product_of,
    product_text,
)
from ktui.drafting.observing.experiments import (
    CAPACITY,
    MARGIN,
    Footprint,
    Launch,
    extents,
    footprints,
)
from ktui.drafting.observing.launches import products
from ktui.drafting.observing.observer import LaunchFailed, Observer

SEEN = "size, from trial runs"
"""The guess on an array about which nothing else is in doubt."""
MOST_WRITTEN = 2**16
"""A trial shape that writes more values than this gives way to a smaller one."""
MOST_WORK = 2**24
"""The largest product of a trial shape's three largest sizes."""
SMALL_SIZES = (256, 32)
MOST_FIELDS = 10
"""The products of this many sizes are tried first as an array's size."""
GROWTH_BOUNDS = (1.4, 2.9, 5.8, 11.6)
"""The most that an array grows when a size doubles, if that is 0, 1, 2 or 3 of its factors."""
FEWEST_IN_SHARE = 16
"""A shorter array may be an exact share of a product by chance."""
WIDEST_HALO = 32
MOST_OVERSIZE = 1024
"""An input's factors are wrong if their product is this many times what the kernel reaches."""


def observe_arrays(observer: Observer, draft: Draft) -> None:
    """Set the size and the role of each array. Raises LaunchFailed if the kernel does not run."""
    launch, written = _trial_launch(observer, draft)
    if not all(footprint.is_finite for footprint in written.values()):
        draft.has_positive_inputs = True
        written = observer.run(footprints, launch)
    if _is_uniform(written) and any(array.is_integer for array in draft.arrays):
        written = _with_zeros_and_ones(observer, launch) or written
    _measure(observer, launch, written)
    if launch.values != draft.values and _are_too_short(observer, draft):
        # The fields depend on one another in a way that the small shape has upset.
        launch = Launch(draft, draft.values)
        _measure(observer, launch, observer.run(footprints, launch))


def _is_uniform(written: dict[str, Footprint]) -> bool:
    return all(footprint.is_uniform for footprint in written.values())


def _with_zeros_and_ones(observer: Observer, launch: Launch) -> dict[str, Footprint] | None:
    """Draw integer inputs as flags, if the results then vary, and return the new footprints."""
    as_flags = replace(launch, draft=replace(launch.draft, index_limit="2"))
    written = observer.run(footprints, as_flags)
    if _is_uniform(written):
        return None
    launch.draft.index_limit = "2"
    return written


def _are_too_short(observer: Observer, draft: Draft) -> bool:
    """Whether the kernel reaches past an array on the user's shape, if that is small enough."""
    sizes = {array.name: [evaluate(array.expression, draft.values)] for array in draft.arrays}
    if any(size > CAPACITY // 4 for (size,) in sizes.values()):
        return False
    return CAPACITY in observer.run(extents, Launch(draft, draft.values), sizes, False).values()


def _measure(observer: Observer, launch: Launch, written: dict[str, Footprint]) -> None:
    """Give each array the size and the role that it has in this launch."""
    draft = launch.draft
    sizes = [evaluate(name, launch.values) for name in draft.size_fields[:MOST_FIELDS]]
    likely = sorted(size for size in products(sizes) | {0, max(sizes, default=0) ** 2})
    likely = [size for size in likely if size < CAPACITY]
    reached = observer.run(extents, launch, {each.name: likely for each in draft.arrays}, True)
    for array in draft.arrays:
        if reached[array.name] == CAPACITY:
            raise LaunchFailed(f"its results vary from run to run, or {array.name} has no end")
        if array.name in written:
            reached[array.name] = max(reached[array.name], written[array.name].extent)

    factors = _factors(observer, launch, reached)
    unmeasured = []
    for array in draft.arrays:
        extent = reached[array.name]
        own_factors = factors[array.name]
        if array.name not in written:
            own_factors = own_factors or _equal_field(launch, extent)
            # An input that seldom changes a result seems to end at a random place.
            if product_of(own_factors, launch.values) > MOST_OVERSIZE * extent:
                unmeasured.append(array)
                own_factors = []
        _describe(array, _size(extent, own_factors, launch.values), written.get(array.name))
    _size_outputs_of_blocks(launch, written)
    _size_as_largest(draft, unmeasured)


def _equal_field(launch: Launch, extent: int) -> list[str]:
    """The first size that equals an extent, if any, as rounding can hide an array's growth."""
    equal = [name for name in launch.draft.size_fields if launch.values[name] == extent]
    return equal[:1]


def _trial_launch(observer: Observer, draft: Draft) -> tuple[Launch, dict[str, Footprint]]:
    """A launch that is small enough to repeat many times, with its footprints."""
    found = None
    failure = LaunchFailed("it writes nothing")
    for values in _trial_shapes(draft):
        launch = Launch(draft, values)
        try:
            written = observer.run(footprints, launch)
        except LaunchFailed as error:
            failure = error
            continue
        if not written:
            continue
        found = (launch, written)
        if max(footprint.extent for footprint in written.values()) <= MOST_WRITTEN:
            break
    if found is None:
        raise failure
    return found


def _trial_shapes(draft: Draft) -> Iterator[Values]:
    """The user's shape if it is small, and otherwise ever smaller ones."""
    sizes = {name: evaluate(name, draft.values) for name in draft.size_fields}
    while _is_large(list(sizes.values())):
        largest = max(sizes, key=lambda name: sizes[name])
        sizes[largest] = _lower_power_of_two(sizes[largest])
    yield draft.values | sizes
    for limit in SMALL_SIZES:
        if any(size > limit for size in sizes.values()):
            yield draft.values | {name: min(size, limit) for name, size in sizes.items()}


def _is_large(sizes: list[int]) -> bool:
    largest = sorted(sizes)[-3:]
    return math.prod(largest) > MOST_WORK or any(size > MOST_WRITTEN for size in largest)


def _lower_power_of_two(size: int) -> int:
    return 1 << ((size - 1).bit_length() - 1)


def _factors(observer: Observer, launch: Launch, reached: dict[str, int]) -> dict[str, list[str]]:
    """The shape fields that are factors of each array's size. One may be listed twice."""
    bounds = {}
    for name, extent in reached.items():
        if extent:
            bounds[name] = [min(int(extent * growth), CAPACITY - 1) for growth in GROWTH_BOUNDS]
    room = min(max(each[-1] for each in bounds.values()) + MARGIN, CAPACITY)
    factors: dict[str, list[str]] = {name: [] for name in reached}
    for field in launch.draft.size_fields:
        doubled = launch.values | {field: 2 * evaluate(field, launch.values)}
        try:
            grown = observer.run(extents, Launch(launch.draft, doubled, room), bounds, False)
        except LaunchFailed:  # The field has a limit, so it is most likely at its real value.
            continue
        for name, extent in grown.items():
            if extent in bounds[name]:
                factors[name] += [field] * bounds[name].index(extent)
    return factors


def _size(extent: int, factors: list[str], values: Values) -> str:
    """The simplest expression in these factors that is at least `extent` at this shape."""
    if not factors:
        return str(extent)
    product = product_of(factors, values)
    if extent <= product:
        is_whole_share = extent < product and product % extent == 0 and extent >= FEWEST_IN_SHARE
        share = f" // {product // extent}" if is_whole_share else ""
        return product_text(factors) + share
    if extent < 1.5 * product:
        padded = _with_halo(extent, factors, values)
        if padded:
            return product_text(padded)
    return product_text([str(math.ceil(extent / product)), *factors])


def _with_halo(extent: int, factors: list[str], values: Values) -> list[str]:
    """The factors with a number added: to one if that gives `extent` exactly, or else to all."""
    for halo in range(1, WIDEST_HALO + 1):
        all_padded = [f"{factor} + {halo}" for factor in factors]
        for index, padded_factor in enumerate(all_padded):
            one_padded = [*factors[:index], padded_factor, *factors[index + 1 :]]
            if product_of(one_padded, values) == extent and _is_distinct(index, factors, values):
                return one_padded
        if product_of(all_padded, values) >= extent:
            return all_padded
    return []


def _is_distinct(index: int, factors: list[str], values: Values) -> bool:
    """Whether no other factor has this one's value, so that a trial run can tell them apart."""
    sizes = [values[factor] for factor in factors]
    return sizes.count(sizes[index]) == 1


def _describe(array: Argument, size: str, footprint: Footprint | None) -> None:
    array.expression = size
    array.guess = array.guess or SEEN
    if footprint is None:
        array.role = Role.INPUT
    elif footprint.is_read_too:
        array.role = Role.UPDATED
    else:
        array.role = Role.OUTPUT


def _size_outputs_of_blocks(launch: Launch, written: dict[str, Footprint]) -> None:
    """Give the size of the grid to each output that gets one value from each block."""
    draft = launch.draft
    grid = draft.geometry.grid
    if not grid:
        return
    blocks = product_of(grid, launch.values)
    for array in draft.results:
        is_per_block = array.role == Role.OUTPUT and written[array.name].extent == blocks
        is_plain_product = "//" not in array.expression and not array.expression.isdigit()
        fits_already = is_plain_product and evaluate(array.expression, launch.values) == blocks
        if is_per_block and not fits_already and grid != ("1",):
            array.expression = product_text(grid)
            if len(draft.results) == 1:
                draft.summed_output = array.name


def _size_as_largest(draft: Draft, unmeasured: list[Argument]) -> None:
    """Give the largest size to the arrays that had little effect, as other inputs may use them."""
    largest = max(draft.arrays, key=lambda array: evaluate(array.expression, draft.values))
    for array in unmeasured:
        array.expression = largest.expression
        array.guess = "size; the array had little or no effect in trial runs"
