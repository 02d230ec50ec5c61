"""Decoding a Python file's string literals, so that each character keeps its place in the file."""

import ast
import bisect
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ktui.core.errors import InputError

MAX_CHARACTERS = 4 * 2**20
OPENING_QUOTE = re.compile(r"""(?:\s|\\\n|#[^\n]*)*+([a-zA-Z]{0,2})('''|\"\"\"|'|")""")
ESCAPE = re.compile(r"""\\(?:[\n\\'"abfnrtv]|[0-7]{1,3}|x\w{2}|u\w{4}|U\w{8}|N\{[^}]*\})""")
RAW_PAIR = re.compile(r"""\\[\\'"]""")
"""In a raw string both characters stay, and the second does not end the string."""


class Origin(NamedTuple):
    """The span of the Python file that gave one character of a string."""

    start: int
    end: int
    line_break: str = ""
    """How a line break is written at this place. Empty where none can be."""


@dataclass(frozen=True)
class Text:
    """A string, with the origin of each character."""

    value: str = ""
    origins: tuple[Origin, ...] = ()

    @classmethod
    def at(cls, value: str, origin: Origin) -> "Text":
        """Text that comes from one place as a whole, as the digits of a number do."""
        return cls(value, (origin,) * len(value))

    def part(self, start: int, end: int | None = None) -> "Text":
        return Text(self.value[start:end], self.origins[start:end])


def joined(texts: Iterable[Text]) -> Text:
    """Concatenate texts. Raises InputError past MAX_CHARACTERS."""
    values = []
    origins: list[Origin] = []
    for text in texts:
        values.append(text.value)
        origins += text.origins
        if len(origins) > MAX_CHARACTERS:
            raise InputError(f"A string has over {MAX_CHARACTERS:,} characters, the limit.")
    return Text("".join(values), tuple(origins))


class PythonFile:
    """A Python file's text and syntax tree, with positions as offsets into the text."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text
        self.tree = _parse(path, text)
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
        self._field_origins: dict[ast.AST, Origin] = {}

    def line_at(self, offset: int) -> int:
        return bisect.bisect_right(self._line_starts, offset)

    def place_field(self, field: ast.FormattedValue, origin: Origin) -> None:
        """Give each node in an f-string's field the span of the whole field.

        Before Python 3.12, such nodes have no reliable positions of their own.
        """
        for node in ast.walk(field):
            self._field_origins[node] = origin

    def is_in_field(self, node: ast.AST) -> bool:
        return node in self._field_origins

    def origin(self, node: ast.expr) -> Origin:
        if self.is_in_field(node):
            return self._field_origins[node]
        start = self._offset(node.lineno, node.col_offset)
        end = self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return Origin(start, end)

    def literal_parts(self, node: ast.Constant | ast.JoinedStr) -> list[Text | Origin]:
        """A literal's runs of text, and between them the span of each field of an f-string."""
        position, end, _ = self.origin(node)
        parts: list[Text | Origin] = []
        # Adjacent literals are one node.
        while position < end:
            opening = OPENING_QUOTE.match(self.text, position)
            assert opening, "Python has parsed a literal here"
            scanner = _LiteralScanner(self.text, opening)
            parts += scanner.scan()
            position = scanner.position
        return parts

    def _offset(self, line: int, utf8_column: int) -> int:
        start = self._line_starts[line - 1]
        before = self.text[start : start + utf8_column].encode()[:utf8_column]
        return start + len(before.decode())


def _parse(path: str, text: str) -> ast.Module:
    try:
        # C source in a plain string often has escapes that Python only warns of.
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError as error:
        raise InputError(
            f"{path}:{error.lineno or 1} is not valid Python 3: {error.msg}. Fix that line, or "
            "put the kernel's source in a file of its own."
        ) from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError(f"{path} cannot be read as Python. Check the path.") from None


class _LiteralScanner:
    """Reads one quoted literal, from its opening quote to its closing one."""

    def __init__(self, text: str, opening: re.Match[str]) -> None:
        prefix = opening[1].lower()
        self.position = opening.end()
        self._text = text
        self._quote = opening[2]
        self._is_raw = "r" in prefix
        self._has_fields = "f" in prefix
        self._line_break = "\\n"
        if len(self._quote) == 3:
            self._line_break = "\n"
        elif self._is_raw:
            self._line_break = ""

    def scan(self) -> list[Text | Origin]:
        parts: list[Text | Origin] = []
        characters: list[str] = []
        origins: list[Origin] = []
        while not self._is_at(self._quote) and self.position < len(self._text):
            start = self.position
            if self._has_fields and self._is_at("{") and not self._is_at("{{"):
                self._skip_field()
                parts.append(Text("".join(characters), tuple(origins)))
                parts.append(Origin(start, self.position))
                characters = []
                origins = []
                continue
            for character in self._next_characters():
                characters.append(character)
                origins.append(Origin(start, self.position, self._line_break))
        self.position += len(self._quote)
        return [*parts, Text("".join(characters), tuple(origins))]

    def _is_at(self, text: str) -> bool:
        return self._text.startswith(text, self.position)

    def _next_characters(self) -> str:
        """Consume one character or escape, and return what it stands for."""
        character = self._text[self.position]
        if self._has_fields and character in "{}":
            self.position += 2
            return character
        pattern = RAW_PAIR if self._is_raw else ESCAPE
        escape = pattern.match(self._text, self.position)
        if not escape:
            self.position += 1
            return character
        self.position = escape.end()
        if self._is_raw:
            return escape[0]
        return escape[0].encode().decode("unicode_escape")

    def _skip_field(self) -> None:
        depth = 0
        for brace in re.compile("[{}]").finditer(self._text, self.position):
            depth += 1 if brace[0] == "{" else -1
            self.position = brace.end()
            if depth == 0:
                return
