"""Reading a winners file and picking a schedule for a shape, without importing the UI or the search."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ktui.core.errors import InputError, did_you_mean
from ktui.core.expression import parse
from ktui.core.schedule import Config, Fields, Value, describe, plain_value
from ktui.core.versions import refuse_newer
from ktui.formats.files import read_json

VERSION = 1


class Winner(Struct, frozen=True):
    shape: Fields
    config: Config
    median_ms: float
    verified: str = "none"
    id: str = ""
    failed_shapes: list[Fields] = []
    """The shapes on which this schedule failed, or was pruned."""

    def __post_init__(self) -> None:
        for name, value in self.shape.items():
            plain_value(value, f"The shape's {name}")


class Pick(Struct, frozen=True):
    config: Config
    shape: Fields
    """The shape that this schedule won on."""
    exact: bool
    """False if `shape` is only the nearest to the one asked for."""
    median_ms: float
    id: str
    distance: float = 0.0


class Winners(Struct, frozen=True):
    winners: list[Winner]
    rules: list[str] = []
    excluded_rules: list[str] = []
    timing_source: str = ""
    device: dict[str, Any] = {}
    warnings: list[str] = []
    triton: dict[str, str] = {}
    """For a captured kernel: its name and the digest of its code."""

    def config(self, /, **shape: Any) -> Config:
        """The schedule for a shape. `pick` also says where it came from."""
        return dict(self.pick(**shape).config)

    def pick(self, /, **shape: Any) -> Pick:
        """The winner on this shape; or else on the nearest one, by ratio of sizes, whose schedule the rules allow here.

        Fields that are text, such as a dtype, must match. A field may be left out where all the winners agree on it.
        """
        if not self.winners:
            raise InputError("The winners file holds no winner.")
        first = self.winners[0].shape
        for name in shape.keys() - first.keys():
            raise InputError(f"The winners' shapes have no field {name}. {did_you_mean(name, first)}")
        for name in first.keys() - shape.keys():
            if any(winner.shape.get(name) != first[name] for winner in self.winners):
                raise InputError(f"The winners differ in {name}, so give its value too.")
        fields = first | {name: plain_value(value, name) for name, value in shape.items()}
        for pick in self.ranked(fields):
            return pick
        raise InputError(
            f"No winner suits {describe(fields)}: each breaks a rule, failed there or has other text fields. Tune it."
        )

    def ranked(self, fields: Fields) -> Iterator[Pick]:
        """The winners that may be used on a shape, the nearest first."""
        for winner in sorted(self.winners, key=lambda winner: _distance(winner.shape, fields)):
            if math.isfinite(distance := _distance(winner.shape, fields)) and self._suits(winner, fields):
                yield Pick(winner.config, winner.shape, winner.shape == fields, winner.median_ms, winner.id, distance)

    def _suits(self, winner: Winner, fields: Fields) -> bool:
        values = fields | winner.config
        return (
            fields not in winner.failed_shapes
            and all(parse(rule).holds(values) for rule in self.rules)
            and not any(parse(rule).holds(values) for rule in self.excluded_rules)
        )


def load_winners(path: str | os.PathLike[str]) -> Winners:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. For a study, write its winners with `ktui export STUDY -o FILE`.")
    document = read_json(Path(path))
    refuse_newer(path, document.get("version") if isinstance(document, dict) else None, VERSION)
    try:
        return msgspec.convert(document, Winners)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not a winners file ({error}). `ktui export STUDY -o FILE` writes one.") from None


def _distance(tuned: Mapping[str, Value], wanted: Mapping[str, Value]) -> float:
    total = 0.0
    for name, value in wanted.items():
        other = tuned.get(name, "")
        if isinstance(value, str | bool) or isinstance(other, str | bool):
            total += 0.0 if value == other else math.inf
        else:
            total += (_log_size(value) - _log_size(other)) ** 2
    return total


def _log_size(size: float) -> float:
    """A signed logarithm that is defined for zero and negative sizes. The C header has the same one."""
    return math.copysign(math.log1p(abs(size)), size)
