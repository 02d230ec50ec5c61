"""Lists the launches that a kernel may be meant for, where its source does not show one."""

import itertools
import re
from collections.abc import Iterator

from ktui.drafting.draft import Draft, Geometry, Role, names_in, product_of, product_text
from ktui.drafting.reading import names
from ktui.drafting.reading.kernels import KernelSource

USUAL_BLOCKS = {1: (256,), 2: (16, 16), 3: (8, 8, 4)}
"""By the number of a block's axes."""
MOST_THREADS = 1024
MOST_FIELDS = 4
"""How many of the shape's fields a grid is guessed from."""
MOST_TILE_KNOBS = 3
THREAD_INDEX = re.compile(r"threadIdx\s*\.\s*([xyz])|get_(?:local|global)_id\s*\(\s*([012])")
BLOCK_INDEX = re.compile(r"blockIdx\s*\.\s*([xyz])|get_(?:group|global)_id\s*\(\s*([012])")
READS_BLOCK_SIZE = re.compile(r"blockDim|get_local_size|get_global_id")
STRIDES_BY_BLOCK = re.compile(r"\+=\s*(?:blockDim|get_local_size)")
DYNAMIC_SHARED = re.compile(r"\bextern\b[^;]*__shared__")
WIDEST_NUMBER_BYTES = 8


def block_axes(kernel: KernelSource) -> int:
    """How many axes a block must have for the thread indices that the kernel reads."""
    return max(_axes(THREAD_INDEX, kernel.used_code), 1)


def is_side_of_square(name: str, kernel: KernelSource) -> bool:
    """Whether the kernel has an array of `name` by `name` elements, which is a square tile."""
    return bool(re.search(rf"\[\s*{name}\s*(?:\*|\]\s*\[)\s*{name}\b", kernel.used_code))


def plausible_launches(draft: Draft, kernel: KernelSource) -> list[Geometry]:
    """Launches for a kernel, with the likeliest block first and the likeliest grid for each."""
    code = kernel.used_code
    own_block = draft.geometry.block
    blocks = [own_block] if own_block else _blocks(draft, kernel)
    launches = []
    for block in blocks:
        shared_bytes = draft.geometry.shared_bytes or guessed_shared_bytes(block, kernel)
        for grid in dict.fromkeys(_grids(draft, block, _axes(BLOCK_INDEX, code))):
            launches.append(Geometry(block, grid, shared_bytes))
    return launches


def guessed_shared_bytes(block: tuple[str, ...], kernel: KernelSource) -> str:
    """Room for a number for each thread, if the kernel has dynamic shared memory. Else empty."""
    if not DYNAMIC_SHARED.search(kernel.used_code):
        return ""
    return product_text([str(WIDEST_NUMBER_BYTES), *block])


def _axes(index: re.Pattern[str], code: str) -> int:
    """The number of the last axis whose index the code reads, counted from 1. 0 if none."""
    axes = [0]
    for letter, digit in index.findall(code):
        axes.append("xyz".index(letter) + 1 if letter else int(digit) + 1)
    return max(axes)


def _blocks(draft: Draft, kernel: KernelSource) -> list[tuple[str, ...]]:
    """The blocks that the kernel's own constants suggest, or else a usual one."""
    code = kernel.used_code
    axes = block_axes(kernel)
    sides = [name for name in draft.knobs if names.THREAD_COUNT.search(name)]
    if axes > 1 or not READS_BLOCK_SIZE.search(code):
        sides += [name for name in draft.knobs if name not in sides]

    blocks: list[tuple[str, ...]] = []
    along_axes = [_along(axis, sides) for axis in "xyz"[:axes]]
    if all(along_axes):
        blocks.append(tuple(along_axes))
    if axes == 1:
        blocks += [(f"{side} * {side}",) for side in sides if is_side_of_square(side, kernel)]
    blocks += [(side,) * axes for side in sides]
    is_one_block = not BLOCK_INDEX.search(code)
    if is_one_block and not STRIDES_BY_BLOCK.search(code):  # Each element needs its own thread.
        blocks += [(field,) * axes for field in draft.data_sizes[:1]]
    blocks.append(tuple(map(str, USUAL_BLOCKS[axes])))

    values = draft.values
    return [each for each in dict.fromkeys(blocks) if 1 < product_of(each, values) <= MOST_THREADS]


def _along(axis: str, knobs: list[str]) -> str:
    """The first of these knobs whose name ends in an axis, as `block_size_x` does."""
    return next((name for name in knobs if name.lower().endswith(axis)), "")


def _grids(draft: Draft, block: tuple[str, ...], axes: int) -> Iterator[tuple[str, ...]]:
    """Grids that give each element a thread, each tile a block, or each row a block."""
    fields = _fields_for_grid(draft)
    if axes == 0 or not fields:
        yield ("1",)
        return
    sides = [*block, "1", "1"][:axes]
    divisor_sets = [sides, *_tile_divisors(draft, sides), ["1"] * axes]
    if axes > 1:  # Threads along a row, and a block for each row.
        divisor_sets.insert(-1, [sides[0], *["1"] * (axes - 1)])
    for divisors in divisor_sets:
        for sizes in _sizes_for_axes(fields, axes):
            yield tuple(map(_blocks_for, sizes, divisors))


def _fields_for_grid(draft: Draft) -> list[str]:
    """The sizes that may span the grid. Those that the kernel is not passed come first."""
    scalars = [each.expression for each in draft.arguments if each.role == Role.SCALAR]
    passed = names_in(*scalars)
    fields = draft.data_sizes
    others = [name for name in fields if name not in passed]
    return [*others, *(name for name in passed if name in fields)][:MOST_FIELDS]


def _tile_divisors(draft: Draft, sides: list[str]) -> Iterator[list[str]]:
    """For each knob, the elements of a block if the knob is a tile's side or a thread's share."""
    others = [name for name in draft.knobs if name not in sides]
    for tile in _arrangements(others[:MOST_TILE_KNOBS], len(sides)):
        yield list(tile)
        yield [product_text(pair) for pair in zip(sides, tile, strict=True)]


def _sizes_for_axes(fields: list[str], axes: int) -> Iterator[tuple[str, ...]]:
    if axes == 1:
        for count in range(1, len(fields) + 1):
            for factors in itertools.combinations(fields, count):
                yield (product_text(factors),)
        yield (product_text([fields[0], fields[0]]),)
    else:
        yield from _arrangements(fields, axes)


def _arrangements(items: list[str], axes: int) -> Iterator[tuple[str, ...]]:
    """Each way to give every axis an item. Items repeat only if there are too few."""
    if len(items) < axes:
        return itertools.product(items, repeat=axes)
    return itertools.permutations(items, axes)


def _blocks_for(size: str, divisor: str) -> str:
    return size if divisor == "1" else f"cdiv({size}, {divisor})"
