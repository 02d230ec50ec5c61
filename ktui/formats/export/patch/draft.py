"""A patch in the making: the user's files as they are now, and the edits so far."""

import os
from collections.abc import Collection
from pathlib import Path

from ktui.core.problem.source_string import UNPLACED
from ktui.core.schedule import Config, Fields, describe
from ktui.core.study.events import Opened
from ktui.formats.edits import source_has_changed
from ktui.formats.export.patch.c_sources import Sources
from ktui.formats.export.patch.edits import Edit, Span, Unwritable
from ktui.formats.export.patch.python_holders import in_python_file, require_intended
from ktui.formats.export.patch.user_files import UserFile
from ktui.formats.python_strings.finding import SourceString
from ktui.formats.python_strings.held import read_again
from ktui.formats.python_strings.literals import PythonFile


class Draft:
    """The edits that put one schedule into the user's files, and what they leave to the user."""

    def __init__(self, problem: Opened, config: Config, fields: Fields) -> None:
        """Read the sources. Raises Unwritable unless they are as they were tuned."""
        self.problem = problem
        self.config = config
        self.fields = fields
        self.files: dict[str, UserFile] = {}
        self.strings: dict[str, SourceString] = {}
        self.python_files: dict[str, PythonFile] = {}
        texts = {path: self._read(path) for path in problem.program.files}
        self.sources = Sources(problem.program, texts)
        self.edits: list[Edit] = []
        """An edit of a string is placed in the string's own text here."""
        self.stops: list[Edit] = []
        """The #error lines that keep a program from running with a launch that would be wrong."""
        self.cautions: list[str] = []
        """What the user must see to, since the patch cannot."""

    def text_at(self, span: Span) -> str:
        """The present text of a part of a source or of a Python file."""
        if span.path in self.python_files:
            return self.python_files[span.path].text[span.start : span.end]
        return self.sources.files[span.path][span.start : span.end]

    def changed_knobs(self) -> list[str]:
        """The knobs for which the patch changes some text."""
        changed = {edit.knob for edit in self.edits if self.text_at(edit.span) != edit.text}
        return [knob for knob in self.config if knob in changed]

    def edits_by_file(self) -> dict[str, list[Edit]]:
        """All the edits, each placed in a file on the disk."""
        edits = [*self.stops, *self.edits]
        by_file: dict[str, list[Edit]] = {}
        for edit in map(self.on_disk, edits):
            by_file.setdefault(edit.span.path, []).append(edit)
        for path, string in self.strings.items():
            code_edits = [edit for edit in edits if edit.span.path == path]
            file_edits = by_file.get(string.file.path, [])
            require_intended(self.problem.program.strings[path], string, code_edits, file_edits)
        return by_file

    def differing(self, names: Collection[str]) -> list[str]:
        """The knobs among `names` whose values may not be those that the program has today."""
        default = self.problem.default or {}
        changed = self.changed_knobs()
        written = {edit.knob for edit in self.edits}
        differing = []
        for knob, value in self.config.items():
            is_as_today = default.get(knob) == value or knob in written
            if knob in names and (knob in changed or not is_as_today):
                differing.append(knob)
        return differing

    def described(self, knobs: list[str]) -> str:
        """These knobs with their values, as in "BM=64 BN=32"."""
        return describe({knob: self.config[knob] for knob in knobs})

    def on_disk(self, edit: Edit) -> Edit:
        """An edit, placed in the Python file if it is an edit of a string."""
        string = self.strings.get(edit.span.path)
        return in_python_file(string, edit) if string else edit

    def _read(self, path: str) -> str:
        """The present text of one of the program's sources."""
        if os.path.basename(path).startswith(UNPLACED):
            raise Unwritable(
                "ktui found the string of `code` in no file (ktui.source_in names one)"
            )
        held = self.problem.program.strings.get(path)
        file_path = held.wanted.path if held else path
        if not os.path.isfile(file_path):
            raise Unwritable(f"{file_path} is missing")
        if source_has_changed(self.problem.program, path):
            raise Unwritable(
                f"{Path(file_path).name} has changed since it was tuned, perhaps by this very "
                "patch (`ktui run` tunes it as it is now)"
            )
        file = UserFile(file_path, is_python=bool(held))
        self.files[file_path] = file
        if not held:
            return file.text
        self.python_files[file_path] = PythonFile(file_path, file.text)
        self.strings[path] = read_again(held, self.python_files[file_path])
        return self.strings[path].code
