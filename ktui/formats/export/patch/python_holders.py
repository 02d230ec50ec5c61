"""Edits of the Python files that hold a kernel's source as a string."""

import ast
from itertools import pairwise
from pathlib import Path

from ktui.core.errors import InputError
from ktui.core.problem.source_string import HeldString
from ktui.core.schedule import Value, source_text
from ktui.formats.export.patch.edits import Edit, Span, Unwritable, edited
from ktui.formats.python_strings.finding import SourceString
from ktui.formats.python_strings.held import read_again
from ktui.formats.python_strings.literals import PythonFile
from ktui.formats.python_strings.variables import Assigned, Variables


def variable_edits(string: SourceString, knob: str, value: Value) -> list[Edit]:
    """The edits that set the Python variable through which a knob reaches the string."""
    variables = Variables(string.file.tree)
    edits = []
    for given in string.sources[knob]:
        source = _behind_variables(given, variables)
        if not isinstance(source, ast.Constant | ast.UnaryOp | ast.BinOp):
            raise Unwritable(f"{Path(string.file.path).name} works out {knob} only as it runs")
        edits.append(_python_edit(string.file, source, value, knob))
    return edits


def _behind_variables(node: Assigned | None, variables: Variables) -> Assigned | None:
    """The expression at the end of a chain such as `BLOCK = TILE`, `TILE = 16`."""
    seen = set()
    while isinstance(node, ast.Name | ast.Attribute) and node not in seen:
        seen.add(node)
        node = variables.value_of(node)
    return node


def _python_edit(file: PythonFile, node: ast.expr, value: Value, knob: str) -> Edit:
    """The edit that puts a knob's value in place of a Python expression, keeping its type."""
    start, end, _ = file.origin(node)
    old = node.value if isinstance(node, ast.Constant) else None
    new: Value = value
    if isinstance(old, str):
        new = source_text(value)
    elif isinstance(value, int):
        new = bool(value) if isinstance(old, bool) else int(value)
    text = file.text[start:end] if new == old else repr(new)
    return Edit(Span(file.path, start, end), text, knob)


def in_python_file(string: SourceString, edit: Edit) -> Edit:
    """An edit of a string's code, as an edit of the Python file that builds the string."""
    _, start, end = edit.span
    origins = string.text.origins[start:end]
    if not origins:
        following = string.text.origins[start]
        origins = (following._replace(end=following.start),)
    is_one_run = all(
        first == second or first.end == second.start for first, second in pairwise(origins)
    )
    line_break = origins[0].line_break
    if not is_one_run or ("\n" in edit.text and not line_break):
        place = f"{Path(string.file.path).name}:{string.line_at(start)}"
        raise Unwritable(f"{place} builds its string in a way that leaves no one place to edit")
    span = Span(string.file.path, origins[0].start, origins[-1].end)
    return Edit(span, edit.text.replace("\n", line_break), edit.knob)


def require_intended(
    held: HeldString, string: SourceString, code_edits: list[Edit], file_edits: list[Edit]
) -> None:
    """Read the string from the patched file, and require that it has the edits and no others.

    It has not if a value needs an escape, or if a variable that was set goes into other places too.
    """
    intended = edited(string.code, code_edits)
    try:
        patched_file = PythonFile(string.file.path, edited(string.file.text, file_edits))
        is_intended = read_again(held, patched_file).code == intended
    except InputError:
        is_intended = False
    if not is_intended:
        name = Path(string.file.path).name
        raise Unwritable(f"with these values, {name} would build other code than was tuned")
