"""Completes a draft's launch, with guesses for what the source does not show."""

import re

from ktui.drafting.draft import (
    Draft,
    Role,
    product_text,
)
from ktui.drafting.observing.launches import best_launch
from ktui.drafting.observing.observer import Observer
from ktui.drafting.reading.kernels import KernelSource
from ktui.drafting.reading.launch_guesses import (
    BLOCK_INDEX,
    guessed_shared_bytes,
    plausible_launches,
)
from ktui.drafting.reading.source_reader import SourceReader
from ktui.drafting.space import name_block_sizes

READS_GRID_SIZE = re.compile(r"gridDim|get_global_size|get_num_groups")


def complete_launch(reader: SourceReader, observer: Observer | None) -> None:
    """Guess the parts of the launch that the source does not show, and make knobs of its block."""
    draft = reader.draft
    kernel = reader.kernel
    if draft.kind == "c":
        return
    own = draft.geometry
    if not own.grid:
        if not draft.data_sizes and BLOCK_INDEX.search(kernel.used_code):
            reader.new_field("n", None)
        _guess_launch(draft, kernel, observer)
    if not own.shared_bytes and draft.kind == "cuda":
        draft.geometry.shared_bytes = guessed_shared_bytes(draft.geometry.block, kernel)
        if draft.geometry.shared_bytes:
            draft.guesses["shared_bytes"] = "8 bytes for each thread"
    name_block_sizes(draft)
    _size_local_arrays(draft)


def _guess_launch(draft: Draft, kernel: KernelSource, observer: Observer | None) -> None:
    candidates = plausible_launches(draft, kernel)
    doubt = "no launch in the source shows it"
    if not draft.geometry.block:
        draft.guesses["block"] = doubt
    draft.guesses["grid"] = doubt
    draft.geometry = candidates[0]
    _size_local_arrays(draft)
    if observer:
        strides_by_grid = bool(READS_GRID_SIZE.search(kernel.used_code))
        draft.geometry = best_launch(observer, draft, candidates, strides_by_grid) or candidates[0]


def _size_local_arrays(draft: Draft) -> None:
    for argument in draft.arguments:
        if argument.role == Role.LOCAL:
            argument.expression = product_text(draft.geometry.block)
            argument.guess = "size; one value for each work-item"
