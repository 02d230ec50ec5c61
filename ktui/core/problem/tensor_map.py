"""The `TensorMap` argument marker: a descriptor for CUDA's Tensor Memory Accelerator (TMA)."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ktui.core.errors import InputError
from ktui.core.expression import parse
from ktui.core.schedule import Config, Fields

Sizes = Sequence[int | str]

MODES = {
    "swizzle": (
        "NONE",
        "32B",
        "64B",
        "128B",
        "128B_ATOM_32B",
        "128B_ATOM_32B_FLIP_8B",
        "128B_ATOM_64B",
    ),
    "interleave": ("NONE", "16B", "32B"),
    "l2_promotion": ("NONE", "64B", "128B", "256B"),
    "oob_fill": ("ZERO", "NAN"),
}
"""The choices for each option, in the order of the driver's enums."""
DRIVER_PREFIX = re.compile(r"^CU_TENSOR_MAP_(SWIZZLE|INTERLEAVE|L2_PROMOTION(_L2)?)_")


@dataclass(frozen=True)
class TensorMap:
    """A `CUtensorMap` of the argument named `array`, passed by value. It needs sm_90 or later.

    Sizes are in NumPy's order of axes. Every size and mode may be an expression of knobs and shape
    fields, and ktui encodes the map for each schedule. These arguments suit a kernel
    `gemm(float* C, const __grid_constant__ CUtensorMap map_A)` that loads tiles of BM by BK:

    >>> import numpy as np, ktui
    >>> def args(rng, M, K):
    ...     return {
    ...         "C": ktui.Output((M, M)),
    ...         "A": rng.standard_normal((M, K)).astype(np.float16),
    ...         "map_A": ktui.TensorMap("A", box=("BM", "BK"), swizzle="2 * BK"),
    ...     }
    >>> args(np.random.default_rng(0), M=128, K=64)["map_A"].box
    ('BM', 'BK')

    A mode that the driver lacks is refused at once:

    >>> ktui.TensorMap("A", box=(64, 64), swizzle=48)
    Traceback (most recent call last):
    ktui.core.errors.InputError: The swizzle 48 is not one of a tensor map's: NONE, 32B, 64B, ...

    - `box` is the tile's size along each axis, and `element_strides` the step along each.
    - `swizzle` is None, 32, 64 or 128, or a name such as "128B". From sm_100 it may also be
      "128B_ATOM_32B", "128B_ATOM_32B_FLIP_8B" or "128B_ATOM_64B".
    - `l2_promotion` is None, 64, 128 or 256, and `interleave` is None, 16 or 32.
    - `oob_fill` is "zero" or "nan": what a load gives outside the array.
    - `shape` and `strides` give another view of the array's memory. Strides are in bytes, for each
      axis but the last. To copy a call of `cuTensorMapEncodeTiled`, reverse its three lists.
    - `dtype` gives another element type, and is never an expression. It is a NumPy type,
      "tfloat32", "tfloat32_ftz" or "float32_ftz", or from sm_100 "16u4_align8b", "16u4_align16b" or
      "16u6_align16b".

    The kernel's own coordinates start with the contiguous axis, so they are `{column, row}` for a
    row-major matrix. A kernel that takes fewer arguments than `args` returns gets the maps and not
    their arrays. Im2col maps, and maps passed by pointer or in a struct, cannot be expressed.
    """

    array: str
    box: Sizes
    swizzle: int | str | None = None
    """In bytes (32, 64 or 128), or a name such as "128B" or "128B_ATOM_32B"."""
    _: KW_ONLY
    element_strides: Sizes | None = None
    l2_promotion: int | str | None = None
    oob_fill: str = "zero"
    """What a load gives outside the array: "zero" or "nan"."""
    interleave: int | str | None = None
    shape: Sizes | None = None
    """Another view of the array's memory, with the contiguous axis last."""
    strides: Sizes | None = None
    """Of `shape`, in bytes, for each axis but the last. Without them the view is packed."""
    dtype: Any = None
    """The element type, if it is not the array's: a NumPy type, or a name such as "tfloat32"."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "box", _as_expressions(self.box))
        for name in ("element_strides", "shape", "strides"):
            given = getattr(self, name)
            if given is not None:
                object.__setattr__(self, name, _as_expressions(given))
        if self.strides is not None and len(self.strides) != len(self.shape or ()) - 1:
            raise InputError(
                "A tensor map's `strides` need its `shape`, and one entry for each axis but the "
                "last."
            )
        for option in MODES:
            given = getattr(self, option)
            if not _is_expression(option, given):
                _mode_index(option, given)  # Refuses an unknown mode now, before any tuning.

    def expressions(self) -> list[str]:
        """The map's sizes, and those of its modes that are expressions."""
        texts = []
        for sizes in (self.box, self.element_strides, self.shape, self.strides):
            texts += [str(size) for size in sizes or ()]
        for option in MODES:
            given = getattr(self, option)
            if _is_expression(option, given):
                texts.append(given)
        return texts

    def mode(self, option: str, config: Config, fields: Fields) -> int:
        """The driver's enum value for an option in MODES. Raises InputError if there is none."""
        given = getattr(self, option)
        if _is_expression(option, given):
            given = parse(given).evaluate({**fields, **config})
        return _mode_index(option, given)


def _as_expressions(sizes: object) -> tuple[str, ...]:
    """One size, or a list of sizes, as a tuple of expressions."""
    if isinstance(sizes, list | tuple):
        return tuple(str(size) for size in sizes)
    return (str(sizes),)


def _mode_name(given: object) -> str:
    """A mode as MODES spells it: "128B" for 128, "128b" or "CU_TENSOR_MAP_SWIZZLE_128B"."""
    name = DRIVER_PREFIX.sub("", str(given).upper())
    if name == "0":
        return "NONE"
    if name.isdigit():
        return f"{name}B"
    return name


def _is_expression(option: str, given: object) -> bool:
    """Whether a mode is an expression such as "2 * BK", and not a name or a number."""
    if not isinstance(given, str):
        return False
    return _mode_name(given) not in MODES[option] and not re.fullmatch(r"\d\w*", given)


def _mode_index(option: str, given: object) -> int:
    name = _mode_name(given)
    choices = MODES[option]
    if name == "NONE" or (option, name) == ("swizzle", "16B"):  # Swizzles move 16 bytes at a time.
        return 0
    if name not in choices:
        raise InputError(
            f"The {option} {given!r} is not one of a tensor map's: {', '.join(choices)}."
        )
    return choices.index(name)
