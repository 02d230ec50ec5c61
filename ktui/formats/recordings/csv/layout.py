"""Finding the table in a CSV or TSV file, among its titles, separator lines, totals and notes."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from ktui.core.errors import InputError
from ktui.core.formatting import listing
from ktui.formats.recordings.common import ms_per_unit, no_results
from ktui.formats.recordings.csv.benchmark_tools import plain_results
from ktui.formats.recordings.csv.columns import Columns, find_columns, is_rate
from ktui.formats.recordings.csv.knob_columns import named_columns, size_columns
from ktui.formats.recordings.csv.verdicts import failing_cells

MAX_TITLE_ROWS = 100
UNUSED = "none"
"""The value of a knob in the rows of a variant that does not have it."""
_DELIMITERS = "\t;,|"
_SUMMARY = re.compile(r"(grand )?(total|sum|mean|average|median|min|max|best)s?:?", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
"""Unlike "sum" or "max", this is no kernel's name."""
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
    is_guess: bool
    """Neither the user nor the file said which columns are knobs."""
    row_word: str
    """What a row's number counts, for messages: "line" or "result"."""

    def column(self, at: int) -> list[str]:
        return [cells[at] for _, cells in self.rows]


def find_table(text: str, path: Path, knobs: Sequence[str] = ()) -> Table:
    delimiter, (header_line, headings), columns = _find_header(text, path, knobs)
    rows = [(line, cells) for line, cells in _rows(text, delimiter, path) if line > header_line]
    if rows and _SEPARATOR_ROW.fullmatch("".join(rows[0][1])):
        rows = rows[1:]
    if rows and (unit := ms_per_unit(_cell(rows[0], columns.time).strip("()[]"))):
        rows, columns = rows[1:], replace(columns, ms_per_unit=unit)
    return make_table(delimiter, headings, columns, rows, path, knobs)


def make_table(
    delimiter: str,
    headings: list[str],
    columns: Columns,
    rows: list[Row],
    path: Path,
    knobs: Sequence[str],
    row_word: str = "line",
) -> Table:
    """The table of the results among these rows. `knobs` are the columns that the user named, if any."""
    is_guess, warnings = not (knobs or columns.is_export), []
    rows = [row for row in rows if row[1] != headings and not (row[1][0][:1] == "#" and len(row[1]) != len(headings))]
    if (results := plain_results(headings, [cells for _, cells in rows], UNUSED)) is not None:
        headings = list(next(filter(None, results), ()))
        if not (found := find_columns(headings)):
            raise no_results(path)
        columns, rows = found, [(line, list(r.values())) for (line, _), r in zip(rows, results, strict=True) if r]
    guessed = columns.knobs
    if knobs:
        named = named_columns(knobs, headings, columns.time, path)
        roles = {role: at for role, at in columns.roles.items() if at not in named}
        runs = {at: unit for at, unit in columns.runs.items() if at not in named}
        sizes = [at for at in columns.sizes if at not in named]
        columns = replace(columns, knobs=named, roles=roles, runs=runs, sizes=sizes)
    timed = [row for row in rows if _is_timed(row, columns) and not _SUMMARY.fullmatch(row[1][0])]
    if not columns.is_export:
        columns = _judged_by_cells(
            columns, headings, timed, [at for at in guessed if not knobs or at not in named], is_guess
        )
    if is_guess:
        filled = [at for at in columns.knobs if any(_cell(row, at) for row in rows)]
        columns = replace(columns, knobs=[at for at in filled if not _is_outcome(at, columns, rows)])
    if not columns.is_export and (unused := _unused_by_variant(timed, columns)):
        rows = [(line, _with_unused(cells, unused)) for line, cells in rows]
        names = listing([headings[at] for at in sorted({at for _, blank in unused.values() for at in blank})])
        warnings.append(f"Some variants in {path.name} leave {names} blank. There the value is read as {UNUSED}.")
    body, notes = _body(rows, headings, columns, path, row_word)
    return Table(delimiter, headings, columns, body, warnings + notes, is_guess, row_word)


def _judged_by_cells(
    columns: Columns, headings: list[str], timed: list[Row], free: list[int], is_guess: bool
) -> Columns:
    """The columns, with those told apart that hold units, verdicts or sizes. Only the `free` ones may be sizes."""
    roles = dict(columns.roles)
    fixed = {columns.time, *columns.runs, *(at for role, at in roles.items() if role not in ("reason", "unit"))}
    fixed.update(() if is_guess else columns.knobs)
    cells = {at: {_cell(row, at) for row in timed} for at in range(len(headings)) if at not in fixed}
    if "unit" in roles and not any(map(ms_per_unit, cells.get(roles["unit"], ()))):
        free = sorted([*free, roles.pop("unit")])
    verdicts = failing_cells(headings, cells)
    free = [at for at in free if at not in verdicts]
    sizes = columns.sizes or size_columns({at: cells[at] for at in free if at in cells}, headings)
    knobs = [at for at in free if at not in sizes] if is_guess else columns.knobs
    if not knobs:  # A sweep of sizes alone can still be browsed.
        knobs, sizes = sizes, []
    return replace(columns, knobs=knobs, roles=roles, sizes=sizes, verdicts=verdicts)


def _is_timed(row: Row, columns: Columns) -> bool:
    return bool(re.match(r"[.,]?\d", _cell(row, columns.time)))


def _is_outcome(at: int, columns: Columns, rows: list[Row]) -> bool:
    """Whether a column is blank in just the rows of schedules that failed, as only a measurement is."""
    others = [other for other in columns.knobs if other != at]
    results = (row for row in rows if others and _cell(row, others[0]) and len(row[1]) > max(at, columns.time))
    pairs = {(_is_timed(row, columns), bool(_cell(row, at))) for row in results}
    return at > columns.time and pairs == {(True, True), (False, False)}


def _unused_by_variant(rows: list[Row], columns: Columns) -> dict[str, tuple[int, tuple[int, ...]]]:
    """Where a column of names decides which knobs are blank: for each name, that column and those knobs."""
    blanks = [tuple(at for at in columns.knobs if not _cell(row, at)) for row in rows]
    for at in columns.knobs if any(blanks) else ():
        pairs = {(_cell(row, at), blank) for row, blank in zip(rows, blanks, strict=True)}
        if all(name[:1].isalpha() for name, _ in pairs) and len(dict(pairs)) == len(pairs) < len(rows):
            return {name: (at, blank) for name, blank in pairs}
    return {}


def _with_unused(cells: list[str], unused: dict[str, tuple[int, tuple[int, ...]]]) -> list[str]:
    variant, _ = next(iter(unused.values()))
    _, blank = unused.get(_cell((0, cells), variant), (0, ()))
    cells = cells + [""] * (max(blank, default=0) + 1 - len(cells))
    return [cell or UNUSED if at in blank else cell for at, cell in enumerate(cells)]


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


def _find_header(text: str, path: Path, knobs: Sequence[str]) -> tuple[str, Row, Columns]:
    """The delimiter, header row and columns. The header is the widest early row that names a time; a title may too."""
    candidates = []
    for delimiter in _DELIMITERS:
        with suppress(InputError):
            for line, cells in islice(_rows(text[:1_000_000], delimiter, path), MAX_TITLE_ROWS):
                cells[0] = cells[0].lstrip("# ")
                if (
                    (columns := find_columns(cells))
                    and (columns.knobs or knobs)
                    and not cells[columns.time][0].isdigit()
                ):
                    candidates.append((delimiter, (line, cells), columns))
                    if sum(map(bool, cells)) > 2:
                        break
    if not candidates:
        for rate in filter(is_rate, re.split(f"[{_DELIMITERS}]", text.lstrip().partition("\n")[0][:10_000])):
            raise InputError(
                f"{path} has the rate {rate.strip():.40}, but no column of times. ktui replays only times: add a "
                "column such as time_ms."
            )
        raise InputError(
            f"{path} is not a recording: it is not JSON, and no header row names both knobs and a time. "
            "In a table, name the time column like time_ms, time (us) or median_ms."
        )
    return max(candidates, key=lambda candidate: sum(map(bool, candidate[1][1])))


def _body(
    rows: list[Row], headings: list[str], columns: Columns, path: Path, row_word: str
) -> tuple[list[Row], list[str]]:
    """The result rows, and warnings. Other rows, such as notes, totals or a cut-off line, may only follow them."""
    body: list[Row] = []
    skipped: list[Row] = []
    filled = [*columns.knobs, *columns.sizes]
    needed = max([columns.time, *filled]) + 1

    def lacking(row: Row) -> InputError:
        blank = [headings[at] for at in filled if not _cell(row, at)]
        what = f"a knob's value ({listing(blank)})" if blank else "its time"
        remedy = "Fill it in, remove the row, or name the knobs with --knobs"
        return InputError(f"{row_word.title()} {row[0]} of {path} lacks {what}. {remedy}.")

    for line, cells in rows:
        if any(cells[len(headings) :]):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} cells under {len(headings)} headings. "
                "Put quotes around any value that holds the separator."
            )
        whole = len(cells) >= needed and (columns.is_export or all(cells[at] for at in filled))
        is_total = bool(body) and _SUMMARY.fullmatch(cells[0]) and body[-1][1][0][:1].isdigit()
        is_total = is_total or (line == rows[-1][0] and _TOTAL.fullmatch(cells[0]) and not columns.is_export)
        if not whole or is_total:
            skipped.append((line, cells))
        elif skipped:
            raise lacking(skipped[0])
        else:
            body.append((line, cells + [""] * (len(headings) - len(cells))))
    if skipped and not body and _is_timed(skipped[0], columns):
        raise lacking(skipped[0])
    # One such row may have been cut off, or sum the others up. Several are results.
    if len(timed := [row for row in skipped if _is_timed(row, columns) and row[1][0][:1].isdigit()]) > 1:
        raise lacking(timed[0])
    left_out = "on are left out: they are not results"
    return body, [f"The rows of {path.name} from {row_word} {number} {left_out}." for number, _ in skipped[:1]]
