"""Loading a problem from a data file: a T1 file or a recording."""

from pathlib import Path
from typing import NamedTuple

from ktui.core.bulk_load import bulk_load
from ktui.core.problem.problem import Problem
from ktui.core.problem.recording import NO_COLUMNS, Columns
from ktui.core.space.space import Space
from ktui.formats.recordings.detect import first_recording, read_document
from ktui.formats.t1.problem import read_t1_problem, read_t1_space
from ktui.formats.t1.spec import is_t1


class Spaces(NamedTuple):
    """A problem's name and its space on each shape: enough to count or to sample schedules."""

    name: str
    by_shape: list[Space]
    warnings: list[str]


@bulk_load()
def read_data_problem(path: str | Path, columns: Columns = NO_COLUMNS) -> Problem:
    """Read a T1 file as a problem to tune, or a recording as a problem to replay."""
    path = Path(path)
    document, is_whole = read_document(path)
    if is_t1(document):
        return read_t1_problem(document, path)
    return Problem.from_recording(first_recording(document, is_whole, path, columns))


@bulk_load()
def read_data_spaces(path: str | Path, columns: Columns = NO_COLUMNS) -> Spaces:
    """Read a data file's spaces. This works even for a T1 file whose kernel cannot run."""
    path = Path(path)
    document, is_whole = read_document(path)
    if is_t1(document):
        name, space, warnings = read_t1_space(document, path)
        return Spaces(name, [space], warnings)
    recording = first_recording(document, is_whole, path, columns)
    space = Problem.from_recording(recording).space_for()
    return Spaces(recording.name, [space], recording.warnings)
