"""What a patch must know of C-like sources: where a name is set, and what depends on it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ktui.core.name_lookup import Place, code_only, declarations, definitions, scopes
from ktui.core.problem.kernel import IDENTIFIER, Cuda
from ktui.core.problem.program import Program
from ktui.core.problem.source_string import at_python_lines
from ktui.core.schedule import Value, source_text
from ktui.formats.export.patch.edits import Edit, Span

DEVICE_MARK = re.compile(r"__global__|__device__|__kernel|DEVICE|KERNEL")
FLOAT_LITERAL = re.compile(r"-?(?:\d*\.\d*|\d+(?=[eE]))(?:[eE][-+]?\d+)?([fF]?)")
INTEGER_LITERAL = re.compile(r"(-?\d+)[uUlL]*")
BRACKET_OR_SEPARATOR = re.compile(r"[()\[\]{},;]")
TEMPLATE_MARK = re.compile(r"[()\[\]{},;]|<<|<|(?<!-)>")


@dataclass(frozen=True)
class Sources:
    """A program, and the present text of each of its sources and headers."""

    program: Program
    files: dict[str, str]

    @classmethod
    def of_text(cls, text: str) -> "Sources":
        """Sources of one piece of code, whose path is empty."""
        return cls(Program(), {"": text})

    def code(self, span: Span) -> str:
        return code_only(self.files[span.path])[span.start : span.end]

    def place(self, span: Span) -> str:
        """The file and line of a span, as the user knows them."""
        place = Place.at(span.path, self.files[span.path], span.start)
        return at_python_lines(str(place), self.program.strings)

    def mentions(self, pattern: str) -> Iterator[Span]:
        for path, text in self.files.items():
            for found in re.finditer(pattern, code_only(text)):
                yield Span(path, *found.span())

    def trimmed(self, span: Span) -> Span:
        """A span without the spaces and comments at its ends."""
        code = self.code(span)
        start = span.start + len(code) - len(code.lstrip())
        return Span(span.path, start, start + len(code.strip()))

    def values_of(self, name: str) -> list[Span]:
        """The value of each macro, constant, alias or template parameter of this name."""
        found = definitions(name, self.files)
        return [self.trimmed(Span(each.place.path, each.start, each.end)) for each in found]

    def values_seen_from(self, name: str, use: Span) -> list[Span]:
        """The values that a name may have at `use`: its function's own, or else the global ones."""
        text = self.files[use.path]
        code = code_only(text)
        assignment = rf"(?<![\w.]){name}(?:\.[xyz])?\s*=(?!=)"
        construction = rf"(?:\w\s+|,\s*){name}\s*(?=[({{])"
        setting = re.compile(f"{assignment}|{construction}")
        own = []
        for found in setting.finditer(code, _function_start(text, use.start), use.start):
            own.append(self.arguments(use.path, found.end())[0])
        if own:
            return own
        return [span for span in self.values_of(name) if not self.function_around(span)]

    def arguments(self, path: str, start: int, in_template: bool = False) -> list[Span]:
        """The items of the list that begins at `start`, up to its closing bracket or a `;`."""
        code = code_only(self.files[path])
        marks = TEMPLATE_MARK if in_template else BRACKET_OR_SEPARATOR
        items = []
        depth = 0
        for mark in marks.finditer(code, start):
            if mark[0] in ("(", "[", "{", "<"):
                depth += 1
            elif depth > 0 and mark[0] in (")", "]", "}", ">"):
                depth -= 1
            elif depth == 0 and mark[0] != "<<":
                items.append(self.trimmed(Span(path, start, mark.start())))
                if mark[0] != ",":
                    return items
                start = mark.end()
        return [*items, self.trimmed(Span(path, start, len(code)))]

    def dependencies(self, expression: Span) -> list[tuple[str, Span]]:
        """Each name that an expression depends on, however indirectly, with each of its values.

        A name with no value in the sources comes with the span that uses it.
        """
        found = []
        waiting = [expression]
        for span in waiting:  # The loop also visits the spans that it appends.
            for name in dict.fromkeys(IDENTIFIER.findall(self.code(span))):
                values = self.values_seen_from(name, span)
                found += [(name, value) for value in values or [span]]
                waiting += [value for value in values if value not in waiting]
        return found

    def function_around(self, span: Span) -> str:
        """The head of the function that holds a span. Empty outside all functions."""
        for head in scopes(self.files[span.path], span.start):
            if _is_function_head(head):
                return head
        return ""

    def is_for_host_only(self, name: str, value: Span) -> bool:
        """Whether no tuned code can see this value of a name, so that setting it changes none."""
        if not isinstance(self.program.launches[0], Cuda):
            return False
        function = self.function_around(value)
        if function:
            return not DEVICE_MARK.search(function)
        # These take in template parameters of the same name, and the name's own definition.
        places = [*declarations(name, self.files)]
        places += [definition.place for definition in definitions(name, self.files)]
        declared_at = {(place.path, place.position) for place in places}
        for use in self.mentions(rf"\b{name}\b"):
            function = self.function_around(use)
            if not function and (use.path, use.start) not in declared_at:
                return False
            if DEVICE_MARK.search(function) and not has_parameter(function, name):
                return False
        return True

    def edit(self, span: Span, value: Value, knob: str) -> Edit:
        """The edit that puts a knob's value in place of the source's own, in the same style."""
        old = self.files[span.path][span.start : span.end]
        is_bracketed_number = re.fullmatch(r"\(\s*[-\w.]+\s*\)", old)
        if is_bracketed_number and not isinstance(value, str):
            inside = self.trimmed(Span(span.path, span.start + 1, span.end - 1))
            return self.edit(inside, value, knob)
        return Edit(span, _in_the_style_of(old, value), knob)


def has_parameter(head: str, name: str) -> bool:
    """Whether a function's head declares a parameter, or a template parameter, of this name."""
    return bool(re.search(rf"\w\s+{name}\b", head))


def _in_the_style_of(old: str, value: Value) -> str:
    """A value as source text, with the type that it had while it was tuned in place of `old`."""
    text = source_text(value)
    if not old:
        return f" {text}"  # As for `#define NAME`.
    if old in ("true", "false") and text in ("0", "1"):
        return "true" if text == "1" else "false"
    integer = INTEGER_LITERAL.fullmatch(old)
    if integer and integer[1] == text:
        return old
    real = FLOAT_LITERAL.fullmatch(old)
    if not real:
        return text
    suffix = real[1]
    if isinstance(value, str):
        return f"(({'float' if suffix else 'double'})({text}))"
    if float(old.removesuffix(suffix)) == value:
        return old
    return f"{float(value)!r}{suffix}"


def _is_function_head(head: str) -> bool:
    return ")" in head and not re.search(r"\b(?:struct|class)\s[^(),<>]*$", head)


def _function_start(text: str, position: int) -> int:
    """Where the body of the function around `position` opens. Outside any, `position` itself."""
    opened = []
    for brace in re.compile("[{}]").finditer(code_only(text), 0, position):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            opened.pop()
    for start, head in zip(opened, scopes(text, position), strict=True):
        if _is_function_head(head):
            return start
    return position
