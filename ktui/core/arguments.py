"""The markers that say what a kernel does with an argument."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Output:
    """The kernel writes every element. It is poisoned before each check."""

    shape: int | Sequence[int]
    dtype: Any = "float32"


@dataclass(frozen=True)
class InOut:
    """The kernel updates this array in place. It is restored before every launch."""

    array: Any


@dataclass(frozen=True)
class Scratch:
    """Working memory: zeroed before every launch, never checked. Sizes may be expressions of knobs and shape fields."""

    shape: int | str | Sequence[int | str] | Callable[..., Any]
    """A function gets whichever knobs and shape fields it names."""
    dtype: Any = "float32"


@dataclass(frozen=True)
class Constant:
    """The contents of the `__constant__` symbol of the same name. On other devices it is an ordinary input."""

    array: Any
