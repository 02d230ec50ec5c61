"""What the kernels that ktui compiles have in common: a source, a function and flags."""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

from msgspec import Struct, structs, to_builtins

from ktui.core.errors import InputError
from ktui.core.problem.kernel_base import KernelBase
from ktui.core.problem.source_string import SourceIn
from ktui.core.schedule import Config, Fields, source_text

IDENTIFIER = re.compile(r"\b([A-Za-z_]\w*)")
TWO_WORDS = re.compile(r"(?:-X|--)[\w-]+ +\S+")
"""An option and its value, such as "-Xptxas -O3", which build scripts often give as one flag."""
NEXT_OPTION = re.compile(r"\s+(?=--?[A-Za-z])")
PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")


class _KeywordOptions(KernelBase, Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The later options of a source kernel.

    They are in a base class so that they can be keyword-only.
    """

    code: str | SourceIn | None = None
    """The source as a string, in place of a file."""
    written_in: str = ""
    """The Python file that passed a plain string as `code`, where its literal is looked for."""
    defines: Sequence[str] | None = None
    """The knobs and shape fields that become macros. None means each knob that is undeclared."""
    overrides: Sequence[str] = ()
    """The knobs and shape fields that replace the source's own macro or constant of that name."""


class SourceKernel(_KeywordOptions, frozen=True):
    """One launch of a function in a source file.

    It is plain data, so a study can rebuild an old revision.
    """

    kind: ClassVar[str]
    source: str = ""
    function: str = ""
    flags: Sequence[str] = ()
    includes: Sequence[str] = ()
    args: Sequence[str] | None = None
    """The arguments that this launch takes, in call order; all but the constants when None."""

    def __post_init__(self) -> None:
        """Accept one string or path in place of a list, and store every list as a tuple."""
        self._check_source()
        flags = self.flags
        if isinstance(flags, str):
            flags = shlex.split(flags)
        includes = self.includes
        if isinstance(includes, str | os.PathLike):
            includes = [includes]
        structs.force_setattr(self, "source", os.fspath(self.source))
        structs.force_setattr(self, "flags", tuple(flags))
        structs.force_setattr(self, "includes", tuple(os.fspath(folder) for folder in includes))

        for option in ("defines", "overrides"):
            names = getattr(self, option)
            if isinstance(names, str):
                names = [names]
            if names is not None:
                structs.force_setattr(self, option, tuple(names))

    def _check_source(self) -> None:
        """Require a function, and either a file or `code`."""
        kind = f"ktui.{type(self).__name__}"
        if not self.function:
            raise InputError(f"{kind} needs `function`, the name of the kernel to tune.")
        if isinstance(self.source, SourceIn) or "\n" in str(self.source):
            raise InputError(f"{kind} takes source that is no file as `code=...`.")
        if self.code is None:
            if not self.source:
                raise InputError(f"{kind} needs a source file, or the source itself as `code`.")
            return
        if not isinstance(self.code, str | SourceIn):
            raise InputError(
                f"`code` must be a string or ktui.source_in(...), not a {type(self.code).__name__}."
            )
        if self.source:
            raise InputError(f"{kind} takes a source file or `code`, and not both.")
        if isinstance(self.code, str) and not self.written_in:
            structs.force_setattr(self, "written_in", _calling_file())

    def expressions(self) -> list[str]:
        """The expressions of knobs and shape fields that give the launch's sizes."""
        return []

    def identity(self) -> dict[str, object]:
        """What its results depend on, by the parts of a revision.

        It has no paths, so that a project can move.
        """
        includes = [os.path.basename(folder) for folder in self.includes]
        placeless = structs.replace(
            self, source=os.path.basename(self.source), includes=includes, flags=()
        )
        return {"flags": self.flags, "launch": to_builtins(placeless)}

    def specialised(self, config: Config, fields: Fields) -> Self:
        """This launch, with a schedule's and a shape's values put into `function` and `flags`."""
        values = {name: source_text(value) for name, value in {**fields, **config}.items()}
        # A kernel may share its name with a numeric field, such as `k`, so those are replaced only
        # inside <...>.
        name_values = {}
        for name, text in values.items():
            if name in config or isinstance(fields[name], str):
                name_values[name] = text

        name, bracket, template_arguments = self.function.partition("<")
        name = _replaced(IDENTIFIER, name, name_values)
        template_arguments = _replaced(IDENTIFIER, template_arguments, values)

        flags = []
        for flag in self.flags:
            flags += [word for word in _words(flag, values) if word]
        return structs.replace(self, function=name + bracket + template_arguments, flags=flags)

    def template_names(self) -> list[str]:
        """The names that `function` mentions, which may be knobs or shape fields."""
        return IDENTIFIER.findall(self.function)

    def flag_names(self) -> list[str]:
        """The names that the flags mention in braces, as in "-O{LEVEL}"."""
        return PLACEHOLDER.findall(" ".join(self.flags))


def _calling_file() -> str:
    """The Python file whose code is making a kernel."""
    frame = sys._getframe()
    own_folder = os.path.dirname(__file__)
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == own_folder:
        frame = frame.f_back
    return os.path.abspath(frame.f_code.co_filename)


def _replaced(pattern: re.Pattern[str], text: str, values: Mapping[str, str]) -> str:
    """`text`, with each name that `pattern` finds replaced by its value, if it has one."""
    return pattern.sub(lambda name: values.get(name[1], name[0]), text)


def _words(flag: str, values: Mapping[str, str]) -> list[str]:
    """The compiler's arguments for one flag, with `values` in place of its placeholders."""
    filled = _replaced(PLACEHOLDER, flag, values)
    if PLACEHOLDER.fullmatch(flag) and filled.startswith("-"):
        # A knob that is a whole flag may hold several options.
        words = []
        for option in NEXT_OPTION.split(filled):
            words += _words(option, {})
        return words
    if TWO_WORDS.fullmatch(flag):
        return [_replaced(PLACEHOLDER, word, values) for word in flag.split()]
    return [filled]
