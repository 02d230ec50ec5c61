"""Deciding which of a table's columns are knobs, from the user's word or else from the cells, and saying so."""

import re
from collections.abc import Sequence
from pathlib import Path

from ktui.core.errors import InputError, did_you_mean
from ktui.core.formatting import listing
from ktui.core.schedule import Value
from ktui.formats.recordings.common import identifier
from ktui.formats.recordings.csv.columns import Columns, plain_name
from ktui.formats.recordings.csv.numbers import read_number

ENOUGH_ROWS = 8
MOSTLY = 0.7
LARGEST_TILE = 256
_SIZE = re.compile(
    r"[mnk]|(?:(?:problem|matrix|array|vector|input|data) )?size(?: [xyz])?|(?:n|num) ?elements|elements|seq ?len"
)


def named_columns(names: Sequence[str], headings: Sequence[str], time: int, path: Path) -> list[int]:
    """The positions of the columns that the user named, each by its heading or by that as an identifier."""
    places = {spelling: at for at, heading in enumerate(headings) for spelling in (identifier(heading), heading)}
    for name in names:
        if name not in places:
            raise InputError(f"--knobs names {name}, which is no column of {path}. {did_you_mean(name, headings)}")
        if places[name] == time:
            raise InputError(f"--knobs names {name}, which holds the times of {path}. Leave it out.")
    return sorted({places[name] for name in names})


def size_columns(cells: dict[int, set[str]], headings: Sequence[str]) -> list[int]:
    """Those of these columns that give the problem's size. N may be a tile too, so one must be too large for that."""
    named = {at: column - {""} for at, column in cells.items() if _SIZE.fullmatch(plain_name(headings[at]))}
    sizes = {at: [_largest_side(cell) for cell in column] for at, column in named.items()}
    sizes = {at: column for at, column in sizes.items() if any(column)}
    return list(sizes) if any(max(column) > LARGEST_TILE for column in sizes.values()) else []


def _largest_side(cell: str) -> float:
    """A size such as 1e6 or 512x64, with either decimal mark; 0 for any other text."""
    return max(read_number(side.strip(), mark) or 0 for side in cell.split("x") for mark in ".,")


def without_measurements(values: dict[int, list[Value]], time: int) -> dict[int, list[Value]]:
    """The columns, by position, less those that look measured. A knob's values repeat, and a measurement's do not."""
    kept = {at: cells for at, cells in values.items() if len(cells) < ENOUGH_ROWS or not _varies(cells, (float,))}
    before = [cells for at, cells in kept.items() if at < time]
    # Whole numbers, or a few rows, are weaker evidence. They count after the time, where the knobs before it suffice.
    for at in [at for at in kept if at > time and before]:
        cells = kept[at]
        if _varies(cells, (float, int) if len(cells) >= ENOUGH_ROWS else (float,)):
            others = [other for place, other in kept.items() if place != at]
            if len(set(zip(*others, strict=True))) == len(set(zip(*others, cells, strict=True))):
                del kept[at]
    return kept


def describe_guess(headings: Sequence[str], columns: Columns, knobs: Sequence[int], path: Path) -> list[str]:
    """A warning that says how the columns were taken, unless there was no choice."""
    times = [headings[at] for at in columns.runs] if columns.time in columns.runs else [headings[columns.time]]
    used = {*knobs, columns.time, *columns.runs, *columns.roles.values(), *columns.sizes, *columns.verdicts}
    ignored = [heading for at, heading in enumerate(headings) if heading and at not in used]
    verdicts = [at for at in columns.verdicts if at not in columns.roles.values()]
    if len(knobs) < 2 and not (ignored or columns.runs or columns.sizes or verdicts):
        return []
    parts = {
        "the knobs are taken to be": listing([headings[at] for at in knobs], 40),
        "the shape is": listing([headings[at] for at in columns.sizes]),
        "times are from": listing(times),
        "pass or fail is from": listing([headings[at] for at in verdicts]),
        "ignored:": listing(ignored),
    }
    taken = "; ".join(f"{what} {names}" for what, names in parts.items() if names)
    return [f"In {path.name}, {taken}. --knobs A,B names other knobs."]


def _varies(cells: list[Value], types: tuple[type, ...]) -> bool:
    """Whether nearly every cell is a number of its own: a fraction, unless `types` has int."""
    numbers = {v for v in cells if type(v) in types and (int in types or not float(v).is_integer())}
    return len(numbers) > max(MOSTLY * len(cells), 1)
