"""Noticing edits to a study's source files, and compiling its sources for display."""

from pathlib import Path

from ktui.core.errors import InputError
from ktui.core.schedule import Config, Fields
from ktui.core.study.events import Opened


def watched_files(opened: Opened) -> dict[str, str]:
    """The revision's stored copy of each file that the user may edit, by path."""
    reference = opened.program.reference.files if opened.program.reference else {}
    return opened.program.files | reference | ({opened.path: opened.problem_text} if opened.problem_text else {})


def changed_files(opened: Opened) -> list[str]:
    from ktui.bench.loading.problem_source import read_python
    from ktui.devices.source.read_sources import read_source

    def differs(path: str, text: str) -> bool:
        try:
            return text != (read_python(Path(path)) if path == opened.path else read_source(path))
        except InputError:
            return False  # Editors remove a file for a moment as they save it.

    return [path for path, text in watched_files(opened).items() if differs(path, text)]


def listings(opened: Opened, config: Config, fields: Fields) -> dict[str, str]:
    """A schedule's generated source and compiler output, by title. This may take as long as a compile."""
    from ktui.bench.compile_pool import open_compiler

    return open_compiler(opened.program, opened.device).listings(config, fields)
