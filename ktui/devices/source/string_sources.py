"""Taking a launch's `code` into a program, as if it were a file beside the Python file."""

import contextlib
import os
import re
from pathlib import Path

from msgspec import structs

from ktui.core.errors import InputError
from ktui.core.name_lookup import code_only, unqualified
from ktui.core.problem.kernel import SourceLaunch
from ktui.core.problem.problem import Problem
from ktui.core.problem.source_string import UNPLACED, VALUE_MACRO, HeldString, SourceIn
from ktui.formats.files import full_path
from ktui.formats.python_strings.finding import SourceString, all_strings, chosen_string, read_file
from ktui.formats.python_strings.held import value_macros


class StringSources:
    """The strings of a program's launches, each under a made-up path such as `model.py#code`."""

    def __init__(self, problem: Problem) -> None:
        self._folder = problem.folder or Path.cwd()
        self._symbols = value_macros([*problem.knobs, *problem.sizes[0].fields])
        self.texts: dict[str, str] = {}
        self.places: dict[str, HeldString] = {}
        """Where each lies. A string that was built at run time lies nowhere."""

    def take(self, launch: SourceLaunch) -> SourceLaunch:
        """Read a launch's `code`, and return the launch with the made-up path as its `source`."""
        function = unqualified(launch.function)
        if isinstance(launch.code, SourceIn):
            return self._take_from_file(launch, launch.code, function)

        assert launch.code is not None
        wanted = _place_of(launch.code, launch.written_in, function)
        if wanted is None:
            path = self._add(full_path(self._folder / UNPLACED), launch.code)
            return structs.replace(launch, source=path, code=None, written_in="")
        return self._take_from_file(launch, wanted, function)

    def _take_from_file(
        self, launch: SourceLaunch, wanted: SourceIn, function: str
    ) -> SourceLaunch:
        python_path = full_path(self._folder / os.path.expanduser(wanted.path))
        # In a string that the problem file has already filled in, the values are final.
        symbols = self._symbols if isinstance(launch.code, SourceIn) else {}
        string = chosen_string(read_file(python_path), wanted, function, symbols)
        tuned = [name for name in symbols if name in string.sources]
        for name in tuned:
            _require_whole_word(string, name)

        path = self._add(f"{python_path}#{string.name or 'code'}", string.code)
        wanted = structs.replace(wanted, path=python_path)
        self.places[path] = HeldString(wanted, function, string.lines, tuned)
        overrides = list(dict.fromkeys([*launch.overrides, *tuned]))
        return structs.replace(launch, source=path, code=None, written_in="", overrides=overrides)

    def _add(self, path: str, code: str) -> str:
        """Store `code` under `path`, or under a longer one if other code has that."""
        while self.texts.setdefault(path, code) != code:
            path += "_"
        return path


def _place_of(code: str, calling_file: str, function: str) -> SourceIn | None:
    """Where the file that made a launch holds its `code`. None if it does not, as in a notebook."""
    with contextlib.suppress(InputError):
        file = read_file(calling_file)
        for string in all_strings(file, {}, {}):
            if string.code != code:
                continue
            # A name still finds the string after the lines above it have changed.
            for wanted in (
                SourceIn(calling_file, string.name),
                SourceIn(calling_file, line=string.line),
            ):
                with contextlib.suppress(InputError):
                    if chosen_string(file, wanted, function, {}).code == code:
                        return wanted
    return None


def _require_whole_word(string: SourceString, name: str) -> None:
    """Refuse a tuned value that is part of a longer word, as in `float%d`: no macro can be."""
    macro = re.escape(VALUE_MACRO + name)
    for found in re.finditer(macro, code_only(string.code)):
        origins = string.text.origins
        start, end = found.span()
        follows_word = re.fullmatch(r"[\w.]", string.code[start - 1 : start])
        # The macro of a longer name starts alike, but all its characters have one origin.
        is_longer_name = end < len(origins) and origins[end] == origins[start]
        precedes_word = re.fullmatch(r"[\w.]", string.code[end : end + 1]) and not is_longer_name
        if follows_word or precedes_word:
            raise InputError(
                f"{Path(string.file.path).name}:{string.line_at(start)} makes {name} a part of a "
                "longer word, where ktui cannot vary it. Give the knob or shape field another "
                f"name, so that {name} keeps one value."
            )
