"""Noticing that the files which a revision was measured with have changed."""

import hashlib
from pathlib import Path

from ktui.core.errors import InputError
from ktui.core.formatting import listing
from ktui.core.study.events import Opened
from ktui.formats.files import read_python, read_text


def watched_files(opened: Opened) -> list[str]:
    return [*_sources(opened), *_python_files(opened), *opened.file_digests]


def changed_files(opened: Opened) -> list[str]:
    """A file that is missing has not changed: a study can be read where its sources are not."""
    sources, python = _sources(opened), _python_files(opened)

    def differs(path: str) -> bool:
        try:
            if path in python:
                return read_python(Path(path)) != python[path]
            if path in sources:
                return read_text(path, is_source=True) != sources[path]
            return file_digest(path) != opened.file_digests[path]
        except (InputError, OSError):
            return False

    return list(filter(differs, dict.fromkeys(watched_files(opened))))


def edit_warning(opened: Opened) -> str:
    names = listing([Path(path).name for path in changed_files(opened)])
    return names and f"The source has changed since these results ({names}). Run it again to tune what is there now."


def file_digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sources(opened: Opened) -> dict[str, str]:
    return opened.program.files | (opened.program.reference.files if opened.program.reference else {})


def _python_files(opened: Opened) -> dict[str, str]:
    captured = opened.autotuned.files if opened.autotuned else {}
    return captured | ({opened.path: opened.problem_text} if opened.problem_text else {})
