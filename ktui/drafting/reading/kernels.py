"""Finds the kernels of a source file, or of the strings in a Python file, and chooses one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ktui.core.errors import InputError, did_you_mean
from ktui.core.formatting import listing
from ktui.core.name_lookup import DIRECTIVE, code_only, scopes, unqualified
from ktui.core.problem.kernel import IDENTIFIER
from ktui.core.problem.source_string import SourceIn
from ktui.devices.source.read_sources import collect_includes, read_source
from ktui.devices.source.top_level_declarations import (
    ARGUMENTS,
    expanded,
    macro_bodies,
    top_level,
)
from ktui.drafting.files import SOURCE_KINDS
from ktui.drafting.reading.host_expressions import split_list
from ktui.formats.files import full_path
from ktui.formats.python_strings.finding import SourceString, all_strings, source_strings

KERNEL_HEADS = {
    "cuda": re.compile(r"\b__global__\b"),
    "opencl": re.compile(r"\b(?:__)?kernel\b"),
    "c": re.compile(r"\bvoid\s*$"),
}
KERNEL_WORDS = {
    "cuda": "__global__ function",
    "opencl": "__kernel function",
    "c": "void function that takes an array",
}
TEMPLATE_HEAD = re.compile(r"\btemplate\s*<((?:[^<>]|<[^<>]*>)*)>")


@dataclass(frozen=True)
class KernelSource:
    """One kernel's definition, with the text around it."""

    kind: str
    path: Path
    """The user's file, by its full path."""
    name: str
    """With its namespaces."""
    parameters: list[str]
    template_parameters: list[str]
    files: dict[str, str]
    """The text of the source, and then of each of the user's headers that it includes."""
    other_kernels: list[str] = field(default_factory=list)
    string: SourceString | None = None
    """The Python string that holds the source, if one does."""
    python_numbers: dict[str, int] = field(default_factory=dict)
    """The Python variables that put a number into that string. `files` has their names there."""
    string_line: int = 0
    """That string's line, if another string defines a kernel of the same name."""

    @property
    def text(self) -> str:
        """The source, without its headers."""
        return next(iter(self.files.values()))

    @property
    def location(self) -> Path | SourceIn:
        if self.string is None:
            return self.path
        return SourceIn(str(self.path), line=self.string_line)

    def all_code(self) -> str:
        """The source and its headers, without comments."""
        return "\n".join(map(code_only, self.files.values()))

    @cached_property
    def used_code(self) -> str:
        """The kernel's code, with that of each function, constant and macro that it leads to."""
        return expanded(unqualified(self.name), self._bodies)

    def others_that_use(self, name: str) -> list[str]:
        """The file's other kernels whose code leads to a constant of this name."""
        users = []
        for other in self.other_kernels:
            if name in IDENTIFIER.findall(expanded(unqualified(other), self._bodies)):
                users.append(other)
        return users

    @cached_property
    def _bodies(self) -> dict[str, str]:
        """The text of each macro and each declaration at namespace scope, by name."""
        codes = [code_only(text) for text in self.files.values()]
        macros = macro_bodies(codes)
        bodies = dict(macros)
        for code in codes:
            for declaration in top_level(code, macros):
                for name in declaration.names - {"main"}:
                    text = code[declaration.start : declaration.end]
                    bodies[name] = f"{bodies.get(name, '')}\n{text}"
        return bodies


def find_kernel(path: Path, wanted: str, includes: list[str]) -> KernelSource:
    """The file's only kernel, or the one that `wanted` names. Raises InputError otherwise."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. With no source, `ktui init` writes a starter.")
    if path.suffix == ".py":
        kernels = _kernels_in_python(path)
    else:
        kernels = _kernels_in_file(path, includes)
    names = list(dict.fromkeys(kernel.name for kernel in kernels))
    if not wanted and len(names) > 1:
        raise InputError(
            f"{path} has {len(names)} kernels: {listing(names, 40)}. Choose one, as in "
            f"`--kernel {names[0]}`."
        )
    name = wanted.partition("<")[0].strip() or names[0]
    named = [kernel for kernel in kernels if f"::{kernel.name}".endswith(f"::{name}")]
    if not named:
        raise InputError(f"{path} has no kernel named {name}. {did_you_mean(name, names)}")
    neighbours = [each.name for each in kernels if each.string is named[0].string]
    kernel = replace(named[0], other_kernels=[each for each in neighbours if each != named[0].name])
    if kernel.string and any(other.string is not kernel.string for other in named):
        return replace(kernel, string_line=kernel.string.line)
    return kernel


def _kernels_in_file(path: Path, includes: list[str]) -> list[KernelSource]:
    """The kernels of a source file, or if it has none, those of the headers that it includes."""
    source = full_path(path)
    kind = SOURCE_KINDS[path.suffix.lower()]
    if kind == "c" and KERNEL_HEADS["cuda"].search(code_only(read_source(source))):
        kind = "cuda"
    files: dict[str, str] = {}
    collect_includes([source], includes, files)
    for text in files.values():
        kernels = list(_kernels_in(text, kind, Path(source), files))
        if kernels:
            return kernels
    raise InputError(
        f"{path} defines no {KERNEL_WORDS[kind]}. Name the file that does. If a macro writes the "
        "kernel, start from what a plain `ktui init` writes."
    )


def _kernels_in_python(path: Path) -> list[KernelSource]:
    source = Path(full_path(path))
    kernels = []
    for string in source_strings(source):
        numbers = _tunable_numbers(string)
        code = _code_with(string, {name: name for name in numbers})
        kind = "cuda" if KERNEL_HEADS["cuda"].search(code) else "opencl"
        for kernel in _kernels_in(code, kind, source, {str(source): code}):
            kernels.append(replace(kernel, string=string, python_numbers=numbers))
    if not kernels:
        raise InputError(
            f"{path} already exists, and holds no CUDA or OpenCL kernel in a string that can be "
            "read without running it. Name the kernel's own file, or a new file for a starter, as "
            "in `ktui init mine.py`."
        )
    return kernels


def _tunable_numbers(string: SourceString) -> dict[str, int]:
    """The integers that Python puts into a string, but for parts of a word, as in `float%d`."""
    marked = _code_with(string, {name: f"`{name}`" for name in string.numbers})
    numbers = {}
    for name, value in string.numbers.items():
        is_word = f"`{name}`" in marked and not re.search(rf"[\w.]`{name}`|`{name}`[\w.]", marked)
        if is_word and isinstance(value, int):
            numbers[name] = value
    return numbers


def _code_with(string: SourceString, texts: dict[str, str]) -> str:
    """A string's code, with these texts in place of the values of Python's variables."""
    for other in all_strings(string.file, {}, texts):
        if other.node is string.node:
            return other.code
    return string.code


def _kernels_in(text: str, kind: str, path: Path, files: dict[str, str]) -> Iterator[KernelSource]:
    code = code_only(text)
    macros = macro_bodies(map(code_only, files.values()))
    for declaration in top_level(code, macros):
        whole = DIRECTIVE.sub("", code[declaration.start : declaration.end])
        head, brace, _ = whole.partition("{")
        if declaration.kind != "function" or not brace:
            continue
        (name,) = declaration.names
        found = re.search(rf"\b{name}\s*({ARGUMENTS})", head)
        if not found or not _is_kernel(kind, declaration.head, found[1], macros):
            continue
        parameters = [each for each in split_list(found[1][1:-1]) if each != "void"]
        template = TEMPLATE_HEAD.search(head)
        template_parameters = split_list(template[1]) if template else []
        around = " ".join(scopes(text, declaration.start))
        namespaces = re.findall(r"\bnamespace\s+(?!namespace\b)([\w:]+)", around)
        full_name = "::".join([*namespaces, name])
        yield KernelSource(kind, path, full_name, parameters, template_parameters, files)


def _is_kernel(kind: str, head: str, parameters: str, macros: dict[str, str]) -> bool:
    """Whether a function can be tuned. `head` is what stands before its name."""
    if kind == "c":
        takes_array = "*" in parameters or "[" in parameters
        return takes_array and bool(KERNEL_HEADS[kind].search(head))
    return bool(KERNEL_HEADS[kind].search(expanded(head, macros)))


def declared_name(parameter: str) -> str:
    """The name in a parameter's declaration, such as `x` in `const float x[8]` or `int x = 1`."""
    declarator = re.split(r"[=\[]", parameter)[0]
    names: list[str] = IDENTIFIER.findall(declarator)
    return names[-1] if names else ""
