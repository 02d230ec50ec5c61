"""Reading a winners file and picking a shape's schedule, without importing the app or NumPy."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from ktui.core.errors import InputError, did_you_mean
from ktui.core.expression import parse
from ktui.core.schedule import Config, Fields, Value, describe, plain_value, with_integers_restored
from ktui.core.versions import refuse_newer
from ktui.formats.files import read_json

VERSION = 1
TUNED_FORMAT = "ktui-tuned"
"""The `format` of a `tuned.json`, which holds the winners of several kernels."""


class Winner(Struct, frozen=True):
    """The best schedule on one shape."""

    shape: Fields
    config: Config
    median_ms: float
    verified: str = "none"
    id: str = ""
    failed_shapes: list[Fields] = []
    """The shapes on which this schedule failed, or was pruned."""
    authors_best: Config | None = None
    """For a captured kernel: the fastest of the author's configs that may be used."""
    constants: list[Fields] = []
    """For a config that ktui proposed: the constexprs of the launches that it was checked on."""

    def __post_init__(self) -> None:
        for name, value in self.shape.items():
            plain_value(value, f"The shape's {name}")


class LeftKey(Struct, frozen=True):
    """A key of a captured kernel that has no winner."""

    shape: Fields
    reason: str
    configs_disagree: bool = False


class Check(Struct, frozen=True, omit_defaults=True):
    """How a captured kernel's results were compared."""

    rtol: float | dict[str, float] | None = None
    atol: float | dict[str, float] | None = None
    scratch: list[str] = []


class Pick(Struct, frozen=True):
    """The schedule that `Winners.pick` chose for a shape, and where it came from."""

    config: Config
    shape: Fields
    """The shape that this schedule won on."""
    exact: bool
    """False if `shape` is only the nearest to the one asked for."""
    median_ms: float
    id: str
    distance: float = 0.0
    """How far `shape` is from the one asked for: the sum of the squared log ratios of sizes."""


class Winners(Struct, frozen=True):
    """The contents of a winners file. `ktui.load_winners` reads one, and has an example."""

    winners: list[Winner]
    rules: list[str] = []
    excluded_rules: list[str] = []
    timing_source: str = ""
    device: dict[str, Any] = {}
    warnings: list[str] = []
    triton: dict[str, str] = {}
    """For a captured kernel: its name, its compiler, and the digests of its code and autotuner."""
    left_to_triton: list[LeftKey] = []
    ruled_out: list[Config] = []
    """The author's configs that only a key on which they won may get."""
    check: Check = Check()
    authors_trials: int | None = None
    """For an earlier release's file: the most trials that the author's configs can have had."""

    def config(self, /, **shape: Any) -> Config:
        """Return the schedule for a shape. `pick` also says where the schedule came from."""
        return dict(self.pick(**shape).config)

    def pick(self, /, **shape: Any) -> Pick:
        """Pick the winner of this shape, or else of the nearest one whose schedule is allowed here.

        Nearness goes by the ratio of sizes. Fields that are text, such as a dtype, must match.
        A field may be left out where all the winners agree on it.
        """
        if not self.winners:
            raise InputError("The winners file holds no winner.")
        fields = self._completed(shape)
        nearest = next(self.ranked(fields), None)
        if nearest is None:
            raise InputError(
                f"No winner suits {describe(fields)}: each breaks a rule, failed there or has "
                "other text fields. Tune it."
            )
        return nearest

    def _completed(self, shape: dict[str, Any]) -> Fields:
        """Check the fields that a caller gave, and add those on which all the winners agree."""
        fields = dict(self.winners[0].shape)
        for name in shape:
            if name not in fields:
                raise InputError(
                    f"The winners' shapes have no field {name}. {did_you_mean(name, fields)}"
                )
        for name, value in fields.items():
            if name in shape:
                fields[name] = plain_value(shape[name], name)
            elif any(winner.shape.get(name) != value for winner in self.winners):
                raise InputError(f"The winners differ in {name}, so give its value too.")
        return fields

    def ranked(self, fields: Fields) -> Iterator[Pick]:
        """Yield the winners that may be used on a shape, the nearest first."""
        for winner in sorted(self.winners, key=lambda winner: shape_distance(winner.shape, fields)):
            distance = shape_distance(winner.shape, fields)
            if math.isinf(distance) or fields in winner.failed_shapes:
                continue
            if self.allows(winner.config, fields):
                yield Pick(
                    config=winner.config,
                    shape=winner.shape,
                    exact=winner.shape == fields,
                    median_ms=winner.median_ms,
                    id=winner.id,
                    distance=distance,
                )

    def allows(self, config: Config, fields: Fields) -> bool:
        """Return whether the rules and the user's exclusions let a schedule run on a shape."""
        values = fields | config
        if any(parse(rule).holds(values) for rule in self.excluded_rules):
            return False
        return all(parse(rule).holds(values) for rule in self.rules)


def load_winners(path: str | os.PathLike[str]) -> Winners:
    """Read the file that `ktui export STUDY -o FILE` writes, to look up schedules by shape.

    Raises `ktui.InputError` if the file is missing or is no winners file. A shape that was not
    tuned gets the winner of the nearest shape:

    >>> import json, pathlib, ktui
    >>> small = {"shape": {"N": 256}, "config": {"BLOCK": 32}, "median_ms": 0.01}
    >>> large = {"shape": {"N": 4096}, "config": {"BLOCK": 128}, "median_ms": 0.2}
    >>> _ = pathlib.Path("winners.json").write_text(json.dumps({"winners": [small, large]}))
    >>> winners = ktui.load_winners("winners.json")
    >>> winners.config(N=256)
    {'BLOCK': 32}
    >>> pick = winners.pick(N=3000)
    >>> pick.config, pick.shape, pick.exact
    ({'BLOCK': 128}, {'N': 4096}, False)
    """
    if os.path.isdir(path):
        raise InputError(
            f"{path} is a folder. For a study, write its winners with `ktui export STUDY -o FILE`."
        )
    document = read_json(Path(path))
    if isinstance(document, dict) and document.get("format") == TUNED_FORMAT:
        raise InputError(
            f"{path} holds the winners of a whole program, which are for ktui.apply. For one "
            "kernel's, use `ktui export KERNEL.py -o FILE`."
        )
    return winners_in(document, path)


def winners_in(document: Any, path: object) -> Winners:
    """The winners in the parsed JSON of a winners file. Errors name `path`."""
    if isinstance(document, dict):
        refuse_newer(path, document.get("version"), VERSION)
    try:
        return _converted(document)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{path} is not a winners file ({error}). `ktui export STUDY -o FILE` writes one."
        ) from None


def _converted(document: Any) -> Winners:
    winners = msgspec.convert(document, Winners)
    entries = []
    for winner in winners.winners:
        config = with_integers_restored(winner.config, winner.id)
        entries.append(structs.replace(winner, config=config))
    winners = structs.replace(winners, winners=entries)
    if winners.triton and "left_to_triton" not in document:
        return _migrated(winners, msgspec.convert(document, _EarlierFile))
    return winners


class _Schedule(Struct):
    config: Config


class _KnownBest(Struct):
    best_known: _Schedule | None = None


class _Search(Struct):
    trials: int
    pruned: int = 0


class _EarlierFile(Struct):
    """What a captured kernel's file without `left_to_triton` says of the author's configs."""

    winners: list[_KnownBest]
    excluded: list[_Schedule] = []
    search: _Search | None = None
    stop_reason: str = ""


def _migrated(winners: Winners, stored: _EarlierFile) -> Winners:
    """Fill in what an earlier release's file of a captured kernel lacks.

    Such a file records no checked constexprs, so only the author's configs can be applied from it.
    """
    ruled_out = [excluded.config for excluded in stored.excluded]
    if any(map(_reports_wrong_authors_config, winners.warnings)):
        reason = "the author's configs give different results. Tune it again to see if most agree"
        left = [LeftKey(winner.shape, reason, configs_disagree=True) for winner in winners.winners]
        return structs.replace(winners, left_to_triton=left, ruled_out=ruled_out)
    entries = []
    for winner, known in zip(winners.winners, stored.winners, strict=True):
        authors_best = known.best_known.config if known.best_known else None
        entries.append(structs.replace(winner, authors_best=authors_best))
    trials = None
    if stored.search and stored.stop_reason not in ("settled", "exhausted"):
        # The author's configs were tried before any other.
        trials = stored.search.trials + stored.search.pruned
    return structs.replace(winners, winners=entries, ruled_out=ruled_out, authors_trials=trials)


def _reports_wrong_authors_config(warning: str) -> bool:
    return warning.startswith("The known schedule") and " is wrong" in warning


def shape_distance(tuned: Mapping[str, Value], wanted: Mapping[str, Value]) -> float:
    """Sum the squared log ratios of two shapes' sizes. Unequal text makes the sum infinite."""
    total = 0.0
    for name, value in wanted.items():
        other = tuned.get(name, "")
        if isinstance(value, str | bool) or isinstance(other, str | bool):
            if value != other:
                return math.inf
        else:
            total += (_log_size(value) - _log_size(other)) ** 2
    return total


def _log_size(size: float) -> float:
    """Take a logarithm that also suits zero and negative sizes, as the exported C header does."""
    return math.copysign(math.log1p(abs(size)), size)
