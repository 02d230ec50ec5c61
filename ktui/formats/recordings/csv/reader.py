"""Reading recorded results from CSV or TSV, with a column for each knob and one for the time."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from ktui.core.errors import InputError
from ktui.core.problem.recording import Record, Recording
from ktui.core.problem.shape import parse_shape
from ktui.core.schedule import Config, Fields, Value
from ktui.core.states import Status
from ktui.core.versions import refuse_newer
from ktui.formats.export import trials_csv
from ktui.formats.recordings import common
from ktui.formats.recordings.common import build_recording
from ktui.formats.recordings.csv.columns import Columns
from ktui.formats.recordings.csv.knob_columns import describe_guess, without_measurements
from ktui.formats.recordings.csv.layout import UNUSED, Row, Table, find_table
from ktui.formats.recordings.csv.numbers import decimal_marks, read_number
from ktui.formats.recordings.csv.verdicts import failure_of

_PASSED = {"", "ok", "correct", "pass", "passed", "success", "valid", "done", "complete", "completed", "true"}
_NEVER_RAN = {"invalidconfig", "constraints", "pruned", "skipped"}
_YES = {"yes", "true"}
_PLAIN_FAILURE = re.compile(r"fail|err|invalid|false|^no$", re.IGNORECASE)


def read_csv(text: str, path: Path, knobs: Sequence[str] = ()) -> list[Recording]:
    return read_table(find_table(text, path, knobs), path)


def read_table(table: Table, path: Path) -> list[Recording]:
    """One recording for each shape and device that the table names."""
    if "version" in table.columns.roles:
        for version in set(table.column(table.columns.roles["version"])):
            refuse_newer(path, version, trials_csv.VERSION)
    warnings = list(table.warnings)
    reader = _RowReader(path, table.columns, _decimal_mark(table, path, warnings), table.row_word, table.headings)
    sizes = {at: _knob_values(table.column(at), reader.decimal_mark, False) for at in table.columns.sizes}
    knobs = _knobs(table, sizes, reader.decimal_mark, path, warnings)
    groups: dict[tuple[str, str, tuple[Value, ...]], list[Record]] = {}
    for number, row in enumerate(table.rows):
        if record := reader.record(row, {name: values[number] for name, values in knobs.items()}):
            key = reader.cell(row, "shape"), reader.cell(row, "device"), tuple(each[number] for each in sizes.values())
            groups.setdefault(key, []).append(record)
    warnings += _ambiguity_warnings(table, reader, path)
    return [
        build_recording(path, found, device=device, shape=_shape(table, shape, size), warnings=warnings)
        for (shape, device, size), found in (groups or {("", "", ()): []}).items()
    ]


def _shape(table: Table, text: str, sizes: Sequence[Value]) -> Fields:
    names = (common.identifier(table.headings[at]) for at in table.columns.sizes)
    return parse_shape(text).fields if text else dict(zip(names, sizes, strict=False))


def _knobs(
    table: Table, sizes: dict[int, list[Value]], mark: str, path: Path, warnings: list[str]
) -> dict[str, list[Value]]:
    """Each knob's value in every row."""
    knobs, exact = dict[str, list[Value]](), table.columns.is_export
    columns = {at: _knob_values(table.column(at), mark, exact) for at in table.columns.knobs}
    if table.is_guess:
        kept = without_measurements(sizes | columns, table.columns.time)  # Sizes tell rows apart too.
        columns = {at: values for at, values in columns.items() if at in kept} or columns
        warnings += describe_guess(table.headings, table.columns, list(columns), path)
    for at, values in columns.items():
        name, numbered = table.headings[at], zip(table.rows, values, strict=True)
        words = [(line, value) for (line, _), value in numbered if isinstance(value, str) and value != UNUSED]
        if exact:  # An export prefixes a knob that has the name of one of its own columns.
            name = bare if (bare := name.removeprefix("knob_")) in table.headings else name
        elif 0 < len(words) < len(values) / 2:
            line, word = words[0]
            warnings.append(f"The knob {name} is mostly numbers, but is {word!r:.40} on {table.row_word} {line}.")
        if name in knobs:
            raise InputError(f"{path} has two columns named {name}. Rename or remove one.")
        knobs[name] = values
    return knobs


def _ambiguity_warnings(table: Table, reader: "_RowReader", path: Path) -> Iterator[str]:
    time = table.columns.time
    named = table.columns.ms_per_unit or "unit" in table.columns.roles
    if not named and not any(_split_unit(cell)[1] for cell in table.column(time)):
        yield f"The column {table.headings[time]} names no unit, so its times are read as milliseconds."
    if row := next(filter(reader.has_unknown_status, table.rows), None):
        yield (
            f"{table.row_word.title()} {row[0]} of {path.name} has a time, but its status "
            f"{reader.cell(row, 'status')!r:.40} is taken as a failure. Write ok where a schedule passed."
        )
    codes = {reader.cell(row, "status") for row in table.rows}
    if len(codes) > 1 and "0" in codes and all(re.fullmatch(r"-?\d{1,3}", code) for code in codes):
        yield f"The statuses in {path.name} are numbers, and all count as passed. Head them `passed` or `exit code`."
    for timing in sorted({reader.cell(row, "timing") for row in table.rows} - {""}):
        yield from common.Provenance(timing=timing).warnings(path)


def _split_unit(cell: str) -> tuple[str, float | None]:
    match = re.fullmatch(r"(.{0,99}\d)\s*([^\W\d]+)", cell)
    scale = common.ms_per_unit(match[2]) if match else None
    return (match[1], scale) if match and scale else (cell, None)


def _decimal_mark(table: Table, path: Path, warnings: list[str]) -> str:
    """The file's decimal mark, judged from the times or else, between semicolons, from the knobs."""
    times = [_split_unit(cell)[0] for at in (table.columns.time, *table.columns.runs) for cell in table.column(at)]
    marks = decimal_marks(times)
    if len(marks) > 1:
        raise InputError(f"{path} has times written both as {marks['.']} and as {marks[',']}. Use one decimal mark.")
    if not marks and table.delimiter == ";":
        marks = decimal_marks(cell for at in table.columns.knobs for cell in set(table.column(at)))
    if len(marks) == 1:
        return next(iter(marks))
    ambiguous = next((time for time in times if read_number(time, ",") != read_number(time, ".")), "")
    if "," in ambiguous and table.delimiter != ";":
        raise InputError(
            f"The time {ambiguous} in {path} could have a decimal comma or a thousands separator. "
            "Save the file with decimal points and no thousands separators."
        )
    if "." in ambiguous and table.delimiter == ";":
        warnings.append(f"The time {ambiguous} in {path.name} is read with a decimal point, not as thousands.")
    return "," if "," in ambiguous else "."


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
        return common.knob_value(number)
    return _unescaped(cell)


def _unescaped(cell: str) -> str:
    """The cell without the apostrophe that keeps a spreadsheet from running text as a formula."""
    return cell[1:] if re.match(r"'[-=+@]", cell) else cell


@dataclass(frozen=True)
class _RowReader:
    path: Path
    columns: Columns
    decimal_mark: str
    row_word: str
    headings: list[str]

    def cell(self, row: Row, role: str) -> str:
        return _unescaped(row[1][self.columns.roles[role]]) if role in self.columns.roles else ""

    def passed(self, row: Row) -> bool:
        status = self.cell(row, "status")
        return common.normalize_word(status) in _PASSED or read_number(status, self.decimal_mark) is not None

    def has_unknown_status(self, row: Row) -> bool:
        """Whether a timed row counts as failed only because its status is an unknown word."""
        status = self.cell(row, "status")
        if self.passed(row) or status.lower() in _NEVER_RAN or _PLAIN_FAILURE.search(status):
            return False
        timed = read_number(_split_unit(row[1][self.columns.time])[0], self.decimal_mark)
        return bool(timed) and common.failure_status(status) == Status.LAUNCH_ERROR

    def record(self, row: Row, config: Config) -> Record | None:
        line, cells = row
        runs = [at for at in self.columns.runs if cells[at]]
        by_runs = self.columns.time in self.columns.runs
        # One run that failed fails the schedule, as one repeated row does.
        failed = [at for at in runs if not common.is_time(self._ms(cells, at))]
        text, unit = _split_unit(cells[(failed or runs)[0] if by_runs and runs else self.columns.time])
        status, reason, time = self.cell(row, "status"), self.cell(row, "reason"), read_number(text, self.decimal_mark)
        if {status.lower(), text.lower(), reason.lower()} & _NEVER_RAN or self.cell(row, "skipped").lower() in _YES:
            return None
        compile_ms = common.duration_ms(read_number(self.cell(row, "compile"), self.decimal_mark), 1.0)
        passed = self.passed(row)
        for at in (at for at, failing in self.columns.verdicts.items() if passed and cells[at] in failing):
            said = f"{self.headings[at]} is {cells[at]:.200}"
            return Record(config, failure_of(self.headings[at], cells[at]), reason=said, compile_ms=compile_ms)
        # With no status, "error 700" is a failure; beside "ok", "about 700" is a time that needs fixing.
        if passed and time is None and re.search(r"\d" if status else r"^[-+<>~]?\s*[.,]?\d", text):
            where = f"{self.row_word} {line} of {self.path}"
            raise InputError(f"Cannot read the time {text!r:.40} on {where}. Write a plain number.")
        if not passed or time is None:
            word = (text or reason) if passed else status
            reason = reason or word or "no time was recorded"
            return Record(config, common.failure_status(word), reason=reason, compile_ms=compile_ms)
        if named := self.cell(row, "unit"):
            unit = unit or self.columns.ms_per_unit or common.required_unit(named, self.path)
        scale, samples = unit or self.columns.ms_per_unit or 1.0, None
        if runs and not failed:
            samples_ms = [self._ms(cells, at) for at in runs]
            return common.timed_record(
                config, median(samples_ms) if by_runs else time * scale, samples_ms, 1, compile_ms
            )
        if (listed := self.cell(row, "samples")).startswith("["):
            with suppress(ValueError, RecursionError):
                samples = json.loads(listed)
        return common.timed_record(config, time, samples, scale, compile_ms)

    def _ms(self, cells: list[str], at: int) -> float:
        """The sample in one of the columns of runs; 0 if it is none."""
        text, unit = _split_unit(cells[at])
        time = read_number(text, self.decimal_mark)
        scale = unit or self.columns.runs[at] or self.columns.ms_per_unit or 1.0
        return common.duration_ms(time, scale)
