"""Listing the strings of kernel source in a Python file, and choosing the one that is meant."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ktui.core.errors import InputError, did_you_mean
from ktui.core.formatting import listing
from ktui.core.name_lookup import code_only
from ktui.core.problem.source_string import SourceIn
from ktui.core.schedule import Value
from ktui.formats.files import read_python
from ktui.formats.python_strings.evaluation import Evaluation, Unknown
from ktui.formats.python_strings.literals import PythonFile, Text
from ktui.formats.python_strings.variables import Assigned, Variables

COMPILING_CALLS = {
    "SourceModule": (0, "source"),
    "DynamicSourceModule": (0, "source"),
    "RawKernel": (0, "code"),
    "RawModule": (0, "code"),
    "load_inline": (2, "cuda_sources"),
    "_compile_kernel": (0, "kernel_source"),
    "Program": (1, "src"),
}
"""The calls that compile a string, with the position and the keyword of that argument."""
MESSAGE_CALLS = {"print", "debug", "info", "warning", "warn", "error"}
JINJA_STATEMENT = re.compile(r"\{%-?\s*(?:for|if)\b")
KERNEL_MARK = re.compile(r"\b(?:__global__|__kernel|kernel\s+void)\b")


@dataclass(frozen=True)
class SourceString:
    """One string that a Python file builds, with all that went into it."""

    file: PythonFile
    node: Assigned
    name: str
    """The variable that holds it. Empty for a literal that is passed straight to a call."""
    text: Text
    numbers: dict[str, Value]
    """The Python variables and template fields that put a number into it. Each may be a knob."""
    missing: list[str]
    """The names whose values only running the file would give. The code has the name instead."""
    sources: dict[str, list[Assigned | None]]
    """Each name that went into it, with the expressions that the file gives that name."""
    is_fragment: bool
    """Whether a loop or a branch adds to it, in Python or in a Jinja template."""

    @property
    def code(self) -> str:
        return self.text.value

    @property
    def lines(self) -> list[int]:
        """For each line of the code, the line of the Python file on which it starts."""
        last = len(self.code) - 1
        starts = [0, *(found.end() for found in re.finditer("\n", self.code))]
        return [self.line_at(min(start, last)) for start in starts]

    @property
    def line(self) -> int:
        """The line of the Python file on which its first kernel stands."""
        kernel = KERNEL_MARK.search(self.code)
        return self.line_at(kernel.start() if kernel else 0)

    def line_at(self, position: int) -> int:
        """The line of the Python file that gave this character of the code."""
        origins = self.text.origins
        # A number that was put in may be set far away, so the literal around it gives the line.
        for index in range(position, len(origins)):
            if origins[index].line_break:
                return self.file.line_at(origins[index].start)
            if self.code[index] == "\n":
                break
        return self.file.line_at(origins[position].start)

    def __str__(self) -> str:
        return f"{self.name or 'the string'} at line {self.line}"


def source_strings(
    path: str | Path, values: Mapping[str, Value] | None = None
) -> list[SourceString]:
    """The strings in a Python file that hold a CUDA or OpenCL kernel, in the order of the file.

    The parts of a sum, and a template that the file fills in, are not listed beside the whole.
    `values` gives any that are `missing`.
    """
    strings = all_strings(read_file(path), values or {}, {})
    return [string for string in strings if KERNEL_MARK.search(code_only(string.code))]


def read_file(path: str | Path) -> PythonFile:
    return PythonFile(str(path), read_python(Path(path)))


def all_strings(
    file: PythonFile, values: Mapping[str, Value], symbols: Mapping[str, str]
) -> list[SourceString]:
    """Every whole string that the file builds. `symbols` has a C macro to stand for some names."""
    variables = Variables(file.tree)
    compiled_nodes = list(_compiled_arguments(file.tree))
    compiled: list[SourceString] = []
    others: list[SourceString] = []
    parts: set[ast.AST] = set()
    for node in [*compiled_nodes, *_other_candidates(variables)]:
        if node in parts:
            continue
        evaluation = Evaluation(file, variables, values, symbols)
        string = _evaluated(node, evaluation, file, variables)
        if not string.code:
            continue
        parts.update(evaluation.results.keys() - {node})
        if node in compiled_nodes:
            compiled.append(string)
        else:
            others.append(string)

    distinct = {string.text: string for string in compiled}
    kernels = [string.code for string in compiled if KERNEL_MARK.search(string.code)]
    for string in others:
        # As in a cache's key, which is made from the source that is compiled.
        repeats_compiled = any(code in string.code for code in kernels)
        if string.node not in parts and not repeats_compiled:
            distinct.setdefault(string.text, string)
    return sorted(distinct.values(), key=lambda string: string.line)


def chosen_string(
    file: PythonFile, wanted: SourceIn, function: str, symbols: Mapping[str, str]
) -> SourceString:
    """The one string that `wanted` means and that has `function`, with nothing missing from it."""
    file_name = Path(file.path).name
    strings = all_strings(file, wanted.values, symbols)
    if wanted.name:
        strings = _with_name(strings, wanted.name, file_name)
    if wanted.line:
        strings = [string for string in strings if wanted.line in string.lines]
        if not strings:
            raise InputError(f"Line {wanted.line} of {file_name} is in no string. Correct `line`.")
    if len(strings) != 1 or not (wanted.name or wanted.line):
        strings = _with_function(strings, function)
    if not strings:
        raise InputError(
            f"No string in {file_name} defines {function}. Check `function`, or give "
            "ktui.source_in the name of the string's variable."
        )
    if len(strings) > 1:
        raise InputError(
            f"Several strings in {file_name} define {function}: {listing(strings)}. "
            f"Choose one by its name or line, as in ktui.source_in({file_name!r}, "
            f"line={strings[0].line})."
        )
    _require_whole(strings[0], file_name)
    return strings[0]


def _with_name(strings: list[SourceString], name: str, file_name: str) -> list[SourceString]:
    """The strings that the variable `name` holds, or else those that it is a part of."""
    named = [string for string in strings if string.name == name]
    if not named:
        named = [string for string in strings if name in string.sources]
    if not named:
        kernels = [string.name for string in strings if string.name and "{" in string.code]
        hint = did_you_mean(name, kernels)
        raise InputError(
            f"{file_name} has no string named {name} that can be read without running it. {hint}"
        )
    return named


def _with_function(strings: list[SourceString], function: str) -> list[SourceString]:
    """The strings that define `function`, or failing that, the kernels' that mention it."""
    mention = re.compile(rf"\b{re.escape(function)}\b")
    definition = re.compile(rf"{mention.pattern}\s*\([^;{{}}]*\)\s*\{{")
    defining = [string for string in strings if definition.search(code_only(string.code))]
    if defining:
        return defining
    kernels = [string for string in strings if KERNEL_MARK.search(string.code)]
    return [string for string in kernels if mention.search(string.code)]


def _require_whole(string: SourceString, file_name: str) -> None:
    if string.is_fragment:
        raise InputError(
            f"{file_name} builds {string} with a loop or a branch, which ktui does not run. "
            "Build the string in the problem file and pass it as `code`, or save it to a file."
        )
    if string.missing:
        example = ", ".join(f"{name!r}: ..." for name in string.missing)
        raise InputError(
            f"In {file_name}, {string} takes {listing(string.missing)}, which only running the "
            f"file would give. Add values={{{example}}} to ktui.source_in, or make each a knob or "
            "a shape field."
        )


def _evaluated(
    node: Assigned, evaluation: Evaluation, file: PythonFile, variables: Variables
) -> SourceString:
    """The string that `node` builds. Its code is empty if none can be worked out."""
    try:
        text = evaluation.text(node)
    except Unknown:
        text = Text()
    except RecursionError:
        raise InputError(
            f"{file.path}:{node.lineno} builds a string in too many steps to follow. Save the "
            "kernel's source to a file of its own."
        ) from None
    name = _name_of(node, variables)
    is_extended = not isinstance(node, ast.Name) and variables.is_extended_later(name, node)
    return SourceString(
        file=file,
        node=node,
        name=name,
        text=text,
        numbers=evaluation.numbers,
        missing=evaluation.missing,
        sources=evaluation.sources,
        is_fragment=is_extended or bool(JINJA_STATEMENT.search(text.value)),
    )


def _compiled_arguments(tree: ast.Module) -> Iterator[ast.expr]:
    """The expressions that the file passes to a compiler."""
    for call in ast.walk(tree):
        if not isinstance(call, ast.Call):
            continue
        function = _last_name(call.func)
        if function not in COMPILING_CALLS:
            continue
        position, keyword = COMPILING_CALLS[function]
        yield from call.args[position : position + 1]
        yield from (each.value for each in call.keywords if each.arg == keyword)


def _other_candidates(variables: Variables) -> list[Assigned]:
    """The expressions that may build a string, from the file's end, and then its literals."""
    built: list[Assigned] = []
    literals: list[Assigned] = []
    for node, parent in variables.parents.items():
        if not isinstance(
            node, ast.AugAssign | ast.BinOp | ast.Call | ast.Constant | ast.JoinedStr
        ):
            continue
        is_docstring = isinstance(parent, ast.Expr)
        if is_docstring or any(map(_only_shows_text, variables.ancestors(node))):
            continue
        if isinstance(node, ast.Constant):
            literals.append(node)
        else:
            built.append(node)
    built.sort(key=lambda node: node.lineno, reverse=True)
    return built + literals


def _only_shows_text(node: ast.AST) -> bool:
    """Whether the strings inside `node` are a message, or are the parts of an f-string."""
    if isinstance(node, ast.Call):
        return _last_name(node.func) in MESSAGE_CALLS
    return isinstance(node, ast.JoinedStr | ast.Raise | ast.Assert)


def _name_of(node: ast.AST, variables: Variables) -> str:
    """The variable or the attribute that holds the value of `node`. Empty if none does."""
    parent = variables.parents[node]
    if isinstance(node, ast.AugAssign):
        return _last_name(node.target)
    if isinstance(parent, ast.Assign):
        return _last_name(parent.targets[0])
    if isinstance(parent, ast.AnnAssign):
        return _last_name(parent.target)
    return _last_name(node)


def _last_name(node: ast.AST) -> str:
    """The name of a variable or an attribute. Empty for any other expression."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return ""
