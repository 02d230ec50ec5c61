"""Results as CSV or TSV: a column for each knob, and one for the time."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from ktui.core.errors import InputError
from ktui.core.recording import Record, Recording
from ktui.core.schedule import Config, Value
from ktui.core.shape import parse_shape
from ktui.formats import records
from ktui.formats.table_columns import Columns, find_columns
from ktui.formats.table_numbers import decimal_marks, read_number

MAX_TITLE_ROWS = 100
_DELIMITERS = "\t;,|"
_PASSED = {"", "ok", "correct", "pass", "passed", "success", "valid", "done", "complete", "completed", "true"}
_NEVER_RAN = {"invalidconfig", "constraints", "pruned", "skipped"}
_SUMMARY = re.compile(r"(grand )?(total|sum|mean|average|median|min|max|best)s?:?", re.IGNORECASE)
_RULER = re.compile(r"[-–—=:()\[\]]+")
"""Under the headings: a drawn line, or a row of units that names none."""
_PLAIN_FAILURE = re.compile(r"fail|err|invalid|false|^no$", re.IGNORECASE)

Row = tuple[int, list[str]]
"""A line number, and the cells that end on that line."""


def read(text: str, path: Path) -> list[Recording]:
    """One recording for each shape and device that the table names."""
    delimiter, (header_line, headings), columns = _find_header(text, path)
    rows = [(line, cells) for line, cells in _rows(text, delimiter, path) if line > header_line]
    if rows and _RULER.fullmatch("".join(rows[0][1])):
        rows = rows[1:]
    if rows and (unit := records.ms_per_unit("".join(rows[0][1][columns.time : columns.time + 1]).strip("()[]"))):
        rows, columns = rows[1:], replace(columns, ms_per_unit=unit)
    filled = [at for at in columns.knobs if columns.is_export or any("".join(cells[at : at + 1]) for _, cells in rows)]
    columns = replace(columns, knobs=filled)
    rows, warnings = _body(rows, headings, columns, path)
    times = [_split_unit(cells[columns.time]) for _, cells in rows]
    mark = _decimal_mark([number for number, _ in times], delimiter, path)
    knobs = {at: _knob_values([cells[at] for _, cells in rows], mark, columns.is_export) for at in columns.knobs}
    if measured := [at for at, values in knobs.items() if not columns.is_export and _looks_measured(values)]:
        listed = ", ".join(headings[at] for at in measured)
        warnings.append(f"These columns of {path.name} were taken as measurements, not as knobs: {listed}.")
    knobs = {at: values for at, values in knobs.items() if at not in measured}
    for at, values in knobs.items():
        words = [(row[0], value) for row, value in zip(rows, values, strict=True) if isinstance(value, str)]
        if not columns.is_export and 0 < len(words) < len(values) / 2:
            line, word = words[0]
            warnings.append(f"The knob {headings[at]} is mostly numbers, but is {word!r:.40} on line {line}.")
    if columns.is_export:  # It prefixes a knob that has the name of one of its own columns.
        headings = [bare if (bare := heading.removeprefix("knob_")) in headings else heading for heading in headings]
    if len(names := [headings[at] for at in knobs]) > len(set(names)):
        raise InputError(f"{path} has two columns named {max(names, key=names.count)}. Rename or remove one.")
    if columns.ms_per_unit is None and not any(unit for _, unit in times):
        warnings.append(f"The column {headings[columns.time]} names no unit, so its times are read as milliseconds.")
    reader = _RowReader(path, columns, mark)
    groups: dict[tuple[str, str], list[Record]] = {}
    for number, row in enumerate(rows):
        if record := reader.record(row, {headings[at]: values[number] for at, values in knobs.items()}):
            groups.setdefault((reader.cell(row, "shape"), reader.cell(row, "device")), []).append(record)
    for row in islice(filter(reader.has_doubtful_status, rows), 1):
        warnings.append(
            f"Line {row[0]} of {path.name} has a time, but its status {reader.cell(row, 'status')!r:.40} is taken as "
            "a failure. Write ok where a schedule passed."
        )
    for timing in sorted({reader.cell(row, "timing") for row in rows} - {""}):
        warnings += records.Origin(timing=timing).warnings(path)
    return [
        records.assemble(
            path, found, device=device, shape=parse_shape(shape).fields if shape else {}, warnings=warnings
        )
        for (shape, device), found in (groups or {("", ""): []}).items()
    ]


def _rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip().strip("\ufeff\u200b\x1a") for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"Cannot read line {reader.line_num} of {path}: {error}. Is a quote left open?") from None


def _find_header(text: str, path: Path) -> tuple[str, Row, Columns]:
    """The widest of the first rows that names a time. A title may mention one too, but is narrower."""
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
            f"{path} is not a recording: it is not JSON, and no row heads both knob columns and a time column. "
            "In a table, name the time column like time_ms, time (us) or median_ms."
        )
    return max(candidates, key=lambda candidate: sum(map(bool, candidate[1][1])))


def _body(rows: list[Row], headings: list[str], columns: Columns, path: Path) -> tuple[list[Row], list[str]]:
    """The rows of results. Rows that are none may only follow them, as notes, totals and a torn last line do."""
    body: list[Row] = []
    strays: list[int] = []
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
            strays.append(line)
        elif strays:
            raise InputError(f"Line {strays[0]} of {path} lacks a knob's value or its time. Fill it in or remove it.")
        else:
            body.append((line, cells + [""] * (len(headings) - len(cells))))
    return body, [
        f"The rows of {path.name} from line {line} on are no results, and are left out." for line in strays[:1]
    ]


def _split_unit(cell: str) -> tuple[str, float | None]:
    match = re.fullmatch(r"(.{0,99}\d)\s*([^\W\d]+)", cell)
    scale = records.ms_per_unit(match[2]) if match else None
    return (match[1], scale) if match and scale else (cell, None)


def _decimal_mark(times: list[str], delimiter: str, path: Path) -> str:
    marks = decimal_marks(times)
    if len(marks) > 1:
        raise InputError(f"{path} has times written both as {marks['.']} and as {marks[',']}. Use one decimal mark.")
    if marks:
        return next(iter(marks))
    doubtful = next((time for time in times if "," in time and read_number(time, ",") is not None), None)
    if doubtful and delimiter != ";":
        raise InputError(
            f"The time {doubtful} in {path} could have a decimal comma or a thousands separator. "
            "Save the file with decimal points and no thousands separators."
        )
    return "," if doubtful else "."


def _knob_values(cells: list[str], mark: str, exact: bool) -> list[Value]:
    values = {cell: _knob_value(cell, mark, exact) for cell in set(cells)}
    # A data frame writes 32 as 32.0 once its column has held a gap.
    if not exact and all(isinstance(v, float) and v.is_integer() and abs(v) < 2**53 for v in values.values()):
        values = {cell: int(value) for cell, value in values.items()}
    return [values[cell] for cell in cells]


def _knob_value(cell: str, mark: str, exact: bool) -> Value:
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if (number := read_number(cell, mark)) is not None and not (exact and str(number) != cell.replace(mark, ".")):
        return records.knob_value(number)
    return _unguarded(cell)


def _unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running text as a formula."""
    return cell[1:] if re.match(r"'[-=+@]", cell) else cell


def _looks_measured(values: list[Value]) -> bool:
    """A knob's values repeat from row to row; a measurement's fractions hardly ever do."""
    fractions = {value for value in values if isinstance(value, float) and not value.is_integer()}
    return len(values) >= 8 and len(fractions) > 0.7 * len(values)


@dataclass(frozen=True)
class _RowReader:
    path: Path
    columns: Columns
    decimal_mark: str

    def cell(self, row: Row, role: str) -> str:
        return _unguarded(row[1][self.columns.roles[role]]) if role in self.columns.roles else ""

    def passed(self, row: Row) -> bool:
        status = self.cell(row, "status")
        return records.plain_word(status) in _PASSED or read_number(status, self.decimal_mark) is not None

    def has_doubtful_status(self, row: Row) -> bool:
        """Whether a timed row counts as failed only because its status is an unknown word."""
        status = self.cell(row, "status")
        if self.passed(row) or status.lower() in _NEVER_RAN or _PLAIN_FAILURE.search(status):
            return False
        timed = read_number(_split_unit(row[1][self.columns.time])[0], self.decimal_mark)
        return bool(timed) and records.failure_status(status) == "launch_error"

    def record(self, row: Row, config: Config) -> Record | None:
        line, cells = row
        text, unit = _split_unit(cells[self.columns.time])
        status, reason, time = self.cell(row, "status"), self.cell(row, "reason"), read_number(text, self.decimal_mark)
        if {status.lower(), text.lower(), reason.lower()} & _NEVER_RAN:
            return None
        compile_ms = records.duration_ms(read_number(self.cell(row, "compile"), self.decimal_mark), 1.0)
        passed = self.passed(row)
        # With no status, "error 700" is a failure; beside "ok", "about 700" is a time that needs mending.
        if passed and time is None and re.search(r"\d" if status else r"^[-+<>~]?\s*[.,]?\d", text):
            raise InputError(f"Cannot read the time {text!r:.40} on line {line} of {self.path}. Write a plain number.")
        if not passed or time is None:
            word = (text or reason) if passed else status
            return Record(
                config,
                records.failure_status(word),
                reason=reason or word or "no time was recorded",
                compile_ms=compile_ms,
            )
        samples = None
        if (listed := self.cell(row, "samples")).startswith("["):
            with suppress(ValueError, RecursionError):
                samples = json.loads(listed)
        return records.timed(config, time, samples, unit or self.columns.ms_per_unit or 1.0, compile_ms)
