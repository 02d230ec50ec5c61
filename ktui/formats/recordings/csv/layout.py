"""Finding the table in a CSV or TSV file, among its titles, separator lines, totals and notes."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from ktui.core.errors import InputError
from ktui.formats.recordings.common import ms_per_unit
from ktui.formats.recordings.csv.columns import Columns, find_columns

MAX_TITLE_ROWS = 100
_DELIMITERS = "\t;,|"
_SUMMARY = re.compile(r"(grand )?(total|sum|mean|average|median|min|max|best)s?:?", re.IGNORECASE)
_SEPARATOR_ROW = re.compile(r"[-–—=:()\[\]]+")
"""A row to skip under the headings: a drawn line, or a row of units that names none."""

Row = tuple[int, list[str]]
"""A line number, and the cells that end on that line."""


@dataclass(frozen=True)
class Table:
    delimiter: str
    headings: list[str]
    columns: Columns
    rows: list[Row]
    """The result rows, each as wide as the headings."""
    warnings: list[str]

    def column(self, at: int) -> list[str]:
        return [cells[at] for _, cells in self.rows]


def find_table(text: str, path: Path) -> Table:
    delimiter, (header_line, headings), columns = _find_header(text, path)
    rows = [(line, cells) for line, cells in _rows(text, delimiter, path) if line > header_line]
    if rows and _SEPARATOR_ROW.fullmatch("".join(rows[0][1])):
        rows = rows[1:]
    if rows and (unit := ms_per_unit(_cell(rows[0], columns.time).strip("()[]"))):
        rows, columns = rows[1:], replace(columns, ms_per_unit=unit)
    if not columns.is_export:
        columns = replace(columns, knobs=[at for at in columns.knobs if any(_cell(row, at) for row in rows)])
    return Table(delimiter, headings, columns, *_body(rows, headings, columns, path))


def _cell(row: Row, at: int) -> str:
    return row[1][at] if at < len(row[1]) else ""


def _rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip().strip("\ufeff\u200b\x1a") for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"Cannot read line {reader.line_num} of {path}: {error}. Is a quote left open?") from None


def _find_header(text: str, path: Path) -> tuple[str, Row, Columns]:
    """The delimiter, header row and columns. The header is the widest early row that names a time; a title may too."""
    candidates = []
    for delimiter in _DELIMITERS:
        with suppress(InputError):
            for line, cells in islice(_rows(text[:1_000_000], delimiter, path), MAX_TITLE_ROWS):
                cells[0] = cells[0].lstrip("# ")
                if (columns := find_columns(cells)) and columns.knobs and not cells[columns.time][0].isdigit():
                    candidates.append((delimiter, (line, cells), columns))
                    if sum(map(bool, cells)) > 2:
                        break
    if not candidates:
        raise InputError(
            f"{path} is not a recording: it is not JSON, and no header row names both knobs and a time. "
            "In a table, name the time column like time_ms, time (us) or median_ms."
        )
    return max(candidates, key=lambda candidate: sum(map(bool, candidate[1][1])))


def _body(rows: list[Row], headings: list[str], columns: Columns, path: Path) -> tuple[list[Row], list[str]]:
    """The result rows, and warnings. Other rows, such as notes, totals or a cut-off line, may only follow them."""
    body: list[Row] = []
    skipped: list[int] = []
    needed = max([columns.time, *columns.knobs]) + 1
    for line, cells in rows:
        if cells == headings or (cells[0].startswith("#") and len(cells) != len(headings)):
            continue
        if any(cells[len(headings) :]):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} cells under {len(headings)} headings. "
                "Put quotes around any value that holds the separator."
            )
        whole = len(cells) >= needed and (columns.is_export or all(cells[at] for at in columns.knobs))
        is_total = bool(body) and _SUMMARY.fullmatch(cells[0]) and body[-1][1][0][:1].isdigit()
        if not whole or is_total:
            skipped.append(line)
        elif skipped:
            raise InputError(f"Line {skipped[0]} of {path} lacks a knob's value or its time. Fill it in or remove it.")
        else:
            body.append((line, cells + [""] * (len(headings) - len(cells))))
    return body, [f"The rows of {path.name} from line {n} on are left out: they are not results." for n in skipped[:1]]
