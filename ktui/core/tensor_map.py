"""The marker for a TMA descriptor."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class TensorMap:
    """A `CUtensorMap` of the argument named `array`, passed by value."""

    array: str
    box: Sequence[int | str]

    def expressions(self) -> list[str]:
        """Those of its fields that are expressions of knobs and shape fields."""
        return [str(size) for size in self.box]
