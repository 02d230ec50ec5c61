"""Problems that are data, not Python: T1 files and recordings."""

from pathlib import Path
from typing import NamedTuple

from ktui.core.problem.problem import Problem
from ktui.core.space.space import Space
from ktui.formats.recordings.detect import first_recording, read_document, recordings_in
from ktui.formats.t1 import problem


class Spaces(NamedTuple):
    """As much of a problem as it takes to count or sample its schedules."""

    name: str
    by_shape: list[Space]
    warnings: list[str]


def read_data_problem(path: str | Path) -> Problem:
    path = Path(path)
    document, whole = read_document(path)
    if problem.is_t1(document):
        return problem.read(document, path)
    return Problem.from_recording(first_recording(recordings_in(document, whole, path), path))


def read_data_spaces(path: str | Path) -> Spaces:
    """This works also for a T1 file whose kernel is missing or cannot be launched."""
    path = Path(path)
    document, whole = read_document(path)
    if problem.is_t1(document):
        name, space, warnings = problem.read_space(document, path)
        return Spaces(name, [space], warnings)
    recording = first_recording(recordings_in(document, whole, path), path)
    return Spaces(recording.name, [Problem.from_recording(recording).space_for()], recording.warnings)
