"""Noticing that the files which a revision was measured with have changed."""

import hashlib
from contextlib import suppress
from pathlib import Path

from ktui.core.dependencies import is_file, is_installed
from ktui.core.errors import InputError
from ktui.core.formatting import listing
from ktui.core.problem.program import Program
from ktui.core.problem.source_string import HeldString
from ktui.core.study.events import Opened
from ktui.formats.dependency_states import MISSING, file_state, path_of, python_state
from ktui.formats.files import read_python, read_text
from ktui.formats.python_strings.finding import read_file
from ktui.formats.python_strings.held import read_again


def watched_files(opened: Opened) -> list[str]:
    """List the paths of all the files that a revision was measured with."""
    holders = [held.wanted.path for held, _ in _strings(opened)]
    return [
        *_sources(opened),
        *holders,
        *_python_files(opened),
        *opened.file_digests,
        *_read_files(opened),
    ]


def changed_files(opened: Opened) -> list[str]:
    """List the watched files that have been edited.

    A file that is missing has not changed: a study can be read where its sources are not.
    """
    # Where a file is of several kinds, the last kind here decides.
    kinds = [
        (opened.file_digests, _digest_differs),
        (_read_files(opened), _state_differs),
        (_sources(opened), _source_differs),
        (_python_files(opened), _python_differs),
    ]
    comparisons = {}
    for stored_by_path, differs in kinds:
        for path, stored in stored_by_path.items():
            comparisons[path] = (differs, stored)

    changed = []
    for path, (differs, stored) in comparisons.items():
        with suppress(InputError, OSError):
            if differs(path, stored):
                changed.append(path)
    for held, stored in _strings(opened):
        if _string_differs(held, stored):
            changed.append(held.wanted.path)
    return [path for path in dict.fromkeys(watched_files(opened)) if path in changed]


def edit_warning(opened: Opened) -> str:
    """Word a warning of the edited files, or return an empty string if there are none."""
    names = [Path(path).name for path in changed_files(opened)]
    if not names:
        return ""
    return (
        f"The source has changed since these results ({listing(names)}). "
        "Tune it again, with the same command as before."
    )


def source_has_changed(program: Program, path: str) -> bool:
    """Whether one of a program's files, or strings, has been edited."""
    if path in program.strings:
        return _string_differs(program.strings[path], program.files[path])
    return _source_differs(path, program.files[path])


def _python_differs(path: str, stored: str) -> bool:
    """Compare Python source with its stored text, apart from comments and layout."""
    text = read_python(Path(path))
    return text != stored and python_state(text) != python_state(stored)


def _source_differs(path: str, stored: str) -> bool:
    return read_text(path, is_source=True) != stored


def _string_differs(held: HeldString, stored: str) -> bool:
    """Compare a string in a Python file with its stored text. The rest of the file may change."""
    if not Path(held.wanted.path).is_file():
        return False
    try:
        return read_again(held, read_file(held.wanted.path)).code != stored
    except InputError:
        return True


def _state_differs(path: str, stored: str) -> bool:
    return file_state(path) not in (stored, MISSING)


def _digest_differs(path: str, stored: str) -> bool:
    if file_state(path) == stored:
        return False
    # Earlier releases stored the SHA-256 of the whole file.
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() != stored


def _read_files(opened: Opened) -> dict[str, str]:
    """Map the user's own files that the problem read to their stored states.

    The files of the system and of packages are left out, as they differ between machines.
    """
    names = [name for name in opened.reads if is_file(name) and not is_installed(name)]
    return {path_of(name, opened.path): opened.reads[name] for name in names}


def _sources(opened: Opened) -> dict[str, str]:
    """Map the sources of the kernel and of its reference to their stored text."""
    sources = {}
    for program in _programs(opened):
        for path, text in program.files.items():
            if path not in program.strings:
                sources[path] = text
    return sources


def _strings(opened: Opened) -> list[tuple[HeldString, str]]:
    """List the sources that are strings in a Python file, each with its stored text."""
    strings = []
    for program in _programs(opened):
        strings += [(held, program.files[path]) for path, held in program.strings.items()]
    return strings


def _programs(opened: Opened) -> list[Program]:
    if opened.program.reference:
        return [opened.program, opened.program.reference]
    return [opened.program]


def _python_files(opened: Opened) -> dict[str, str]:
    """Map the problem file, and a captured kernel's modules, to their stored text."""
    files = {}
    if opened.autotuned:
        files.update(opened.autotuned.files)
    if opened.problem_text:
        files[opened.path] = opened.problem_text
    return files
