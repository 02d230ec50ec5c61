"""Proposing values for a Triton kernel's knobs: a few below the author's, and a few above.

`num_warps` stays within 1 to 16, and `num_stages` within 1 to 8. A tile size grows only if every
access that uses it is masked. It is left alone if a tensor may hold a value for each tile, as
partial sums and block scales do, since the caller sized that tensor for the author's tiles.
"""

import re

from ktui.frontends.protocol import KnobUse, Traits

MOST_WARPS = 16
MOST_STAGES = 8
LEAST_DOT_TILE = 16
PROGRAM_ORDER = re.compile(r"GROUP_(SIZE_)?M")
"""The usual names of the knob that only orders the tiles of a matrix product."""


def propose(knob: KnobUse, traits: Traits) -> list[int]:
    if knob.name == "num_warps":
        return [warps for warps in _halves(knob) + _doubles(knob) if warps <= MOST_WARPS]
    if knob.name == "num_stages":
        return _stages(knob) if traits.has_loop else []
    if not all(map(_is_power_of_two, knob.values)):
        return []
    if knob.name in traits.tiles:
        return _tile_sizes(knob, traits)
    if PROGRAM_ORDER.fullmatch(knob.name):
        return _halves(knob) + _doubles(knob)
    return []


def _stages(knob: KnobUse) -> list[int]:
    low = min(knob.values)
    high = max(knob.values)
    nearby = [*range(low - knob.steps, low), *range(high + 1, high + 1 + knob.steps)]
    return [stages for stages in nearby if 1 <= stages <= MOST_STAGES]


def _tile_sizes(knob: KnobUse, traits: Traits) -> list[int]:
    """Smaller tiles than the author's and larger ones, where the source allows each."""
    if knob.name in traits.grouping or knob.has_output_per_tile:
        return []  # The caller sized a tensor for the author's tiles.
    if not knob.is_in_grid and knob.name not in traits.looped:
        return []  # Nothing makes up for a smaller tile, so one tile has to hold all the data.
    least = LEAST_DOT_TILE if traits.has_dot else 1
    sizes = [size for size in _halves(knob) if size >= least]
    if knob.name not in traits.unmasked:
        sizes += _doubles(knob)
    return sizes


def _halves(knob: KnobUse) -> list[int]:
    """The author's smallest value, halved once for each step while it stays above zero."""
    halves = [min(knob.values) // 2**step for step in range(knob.steps, 0, -1)]
    return [half for half in halves if half > 0]


def _doubles(knob: KnobUse) -> list[int]:
    """The author's largest value, doubled once for each step."""
    return [max(knob.values) * 2**step for step in range(1, knob.steps + 1)]


def _is_power_of_two(value: int) -> bool:
    return value > 0 and value.bit_count() == 1
