"""Collecting captured kernels' winners from files, studies and the folders of captures."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ktui.bench.loading.problem_source import read_problem
from ktui.capture.applying.apply import load_captured, require_captured
from ktui.capture.recording.refusal import NOT_NAMED
from ktui.capture.records import INPUTS
from ktui.core.bulk_load import bulk_load
from ktui.core.errors import InputError, KtuiError
from ktui.core.study.state import StudyState
from ktui.formats.edits import changed_files
from ktui.formats.export.winners import winners_document
from ktui.formats.winners_reader import Winners, winners_in
from ktui.storage.catalog import find_study
from ktui.storage.event_log import read_events
from ktui.storage.program_files import has_record, read_record
from ktui.storage.writer import replay


class ProgramWinners(NamedTuple):
    """What the studies of one capture hold."""

    problems: list[Path]
    files: list[Winners]
    """One for each kernel that has been tuned."""
    notes: list[str]
    """Why each other kernel has none."""


def gather(given: Sequence[Path], note: Callable[[str], None]) -> list[Winners]:
    """Each kernel's winners from files, studies, problem files and the folders of captures."""
    files = []
    for path in given:
        if holds_capture(path):
            program = program_winners(path)
            files += program.files
            for text in program.notes:
                note(text)
        elif path.is_dir() or path.suffix == ".py":
            files.append(_winners_of(_read_state(find_study(path)), path))
        else:
            files += load_captured(path)
    return files


def holds_capture(folder: Path) -> bool:
    return any(folder.glob(f"*{INPUTS}"))


def may_still_launch(folder: Path, name: str) -> bool:
    """Whether a kernel that the latest capture has not saved may still be in the program.

    That is so if `--kernel` left it out, or if the capture was cut short.
    """
    if not has_record(folder):
        return False
    record = read_record(folder)
    if record.was_cut_short:
        return True
    return any(kernel.name == name and kernel.why_not == NOT_NAMED for kernel in record.kernels)


def _problem_files(folder: Path) -> list[Path]:
    """The problem files in a capture's folder, without those of kernels that the program lost."""
    problems = [inputs.with_suffix(".py") for inputs in sorted(folder.glob(f"*{INPUTS}"))]
    if not has_record(folder):
        return problems
    latest = {kernel.problem for kernel in read_record(folder).tunable}
    return [path for path in problems if path.name in latest or may_still_launch(folder, path.stem)]


def program_winners(folder: Path) -> ProgramWinners:
    """Read the studies of the capture in a folder. Raises InputError if there is none."""
    program = ProgramWinners(_problem_files(folder), files=[], notes=[])
    has_studies = False
    for problem in program.problems:
        try:
            study = find_study(problem)
        except InputError:
            command = f"ktui {shlex.quote(str(problem))}"
            program.notes.append(f"{problem.stem} has no winners yet. To tune it: {command}")
            continue
        has_studies = True
        try:
            program.files.append(_winners_of(_read_state(study), problem))
        except KtuiError as error:
            program.notes.append(f"warning: the winners of {problem.stem} are left out. {error}")
    if not has_studies:
        raise InputError(f"No kernel in {folder} has been tuned.")
    return program


def _read_state(study: Path) -> StudyState:
    state = StudyState()
    with bulk_load():
        replay(study, state, read_events(study))
    return state


def _winners_of(state: StudyState, source: Path) -> Winners:
    """A study's winners, under its problem file as that is now. Errors name `source`."""
    opened = state.revision.opened
    if opened.autotuned and opened.path in changed_files(opened):
        _follow_edits(state)
    return require_captured(winners_in(winners_document(state), source), source)


def _follow_edits(state: StudyState) -> None:
    """Give a study's state the space and the rules of its problem file as that is now.

    Its finals no longer count, so only the author's configs can be applied.
    """
    revision = state.revision
    problem, _ = read_problem(Path(revision.opened.path))
    edited = structs.replace(
        revision.opened, knobs=problem.knobs, rules=list(problem.rules), known=problem.known_configs
    )
    state.apply(edited)
    revision.final_trials.clear()
