"""A captured kernel's space: the author's values, and those that its front end proposes."""

from typing import NamedTuple

from ktui.capture.records import SavedKernel
from ktui.core.formatting import listing
from ktui.core.problem.autotuned import FREE_OPTIONS, given_field
from ktui.core.schedule import Value
from ktui.frontends import frontend_for
from ktui.frontends.protocol import KnobUse

PLAIN_STEPS = 2
"""How many values are tried on each side of a plain launch's own, which nothing has tuned."""


class KnobValues(NamedTuple):
    values: list[Value]
    added: list[int]
    """Those of them that the author did not list."""


def space_of(kernel: SavedKernel) -> dict[str, KnobValues]:
    configs = kernel.configs
    space = {}
    for knob in configs[0]:
        authors = list(dict.fromkeys(config[knob] for config in configs))
        added = sorted(set(_proposals(kernel, knob, authors)).difference(authors))
        # Numbers first, since they cannot be compared with text.
        values = sorted([*authors, *added], key=lambda value: (isinstance(value, str), value))
        space[knob] = KnobValues(values, added)
    return space


def rules_of(kernel: SavedKernel) -> list[str]:
    """Rules that keep each key of a plain kernel from the tile sizes that only suit its others."""
    if not kernel.plain:
        return []
    rules = []
    for knob in kernel.configs[0]:
        authors = list(dict.fromkeys(config[knob] for config in kernel.configs))
        if knob in FREE_OPTIONS or len(authors) == 1:
            continue
        largest = max(map(int, authors))
        nearby = _proposals(kernel, knob, [largest])
        if all(value < largest for value in nearby):
            rules.append(f"{knob} <= {given_field(knob)}")
        if not nearby:
            rules.append(f"{knob} >= {given_field(knob)}")
    return rules


def _proposals(kernel: SavedKernel, knob: str, authors: list[Value]) -> list[int]:
    """The front end's values for a knob of whole numbers, if ktui's configs can reach any key."""
    numbers = [value for value in authors if type(value) is int]
    if len(numbers) < len(authors):
        return []
    if all(launches[0].authors_only for launches in kernel.shapes):
        return []
    frontend = frontend_for(kernel.frontend)
    use = KnobUse(
        name=knob,
        values=numbers,
        is_in_grid=knob in kernel.in_grid,
        has_output_per_tile=bool(_per_tile_outputs(kernel, knob)),
    )
    if not kernel.plain:
        return frontend.propose(use, kernel.traits)
    proposals = []
    for number in numbers:  # Each is the only value of some key.
        proposals += frontend.propose(
            use._replace(values=[number], steps=PLAIN_STEPS), kernel.traits
        )
    return proposals


def offered_values(kernel: SavedKernel) -> dict[str, list[Value]]:
    """Each knob's values that ktui has written into the problem file, in this capture or before."""
    offered = dict(kernel.offered)
    for knob, (values, _) in space_of(kernel).items():
        earlier = offered.get(knob, [])
        offered[knob] = list(dict.fromkeys([*earlier, *values]))
    return offered


def _per_tile_outputs(kernel: SavedKernel, knob: str) -> set[str]:
    """The outputs that may have a slot for each tile of this size, such as partial sums.

    Those are the ones that program instances store to without spanning the tile.
    """
    if knob not in kernel.traits.tiles:
        return set()
    outputs: set[str] = set()
    for launch in kernel.launches:
        if knob in launch.in_grid:
            for block in launch.outputs:
                outputs.update(view.name for view in block.views)
    spanned = kernel.traits.spanned
    return {name for name in outputs if name in spanned and knob not in spanned[name]}


def why_results_differ(kernel: SavedKernel) -> str:
    """What in the source could make sound configs disagree. This explains, and decides nothing."""
    traits = kernel.traits
    varied = [knob for knob, (values, _) in space_of(kernel).items() if len(values) > 1]
    causes = []
    per_tile = sorted({name for knob in varied for name in _per_tile_outputs(kernel, knob)})
    if per_tile:
        causes.append(
            f"{listing(per_tile)} may hold a value for each tile, and so differ with the tile "
            "size. If so, name it in the problem file, as in ktui.Captured(..., "
            f"scratch={per_tile[:1]}), and the rest is compared."
        )
    if traits.draws_random:
        causes.append(
            "The kernel draws random numbers, and which element gets which may depend on the "
            "tile size."
        )
    lone_tiles = traits.tiles - traits.looped - kernel.in_grid
    unmatched = [knob for knob in varied if knob in lone_tiles]
    if unmatched:
        causes.append(
            f"The grid does not change with {listing(unmatched)}, so a smaller tile may leave "
            "work undone."
        )
    return " ".join(causes)
