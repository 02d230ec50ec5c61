"""Finds where the user's own code launches a kernel: a `<<<...>>>`, or a call in Python."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ktui.core.name_lookup import code_only, global_definitions, unqualified
from ktui.devices.source.top_level_declarations import (
    DEFINE,
    macro_bodies,
    top_level,
)
from ktui.drafting.reading.host_expressions import end_of_item, read_expression, split_list
from ktui.drafting.reading.kernels import KernelSource
from ktui.formats.python_strings.variables import Variables

Lookup = Callable[[str], ast.expr | None]
"""Gives the expression that a name stands for at the launch, or None if that is not known."""
LAUNCH = r"\s*(?:<(?P<template>[^;{}]*?)>)??\s*<\s*<\s*<(?P<sizes>[^;]*?)>\s*>\s*>\s*"
"""What follows a kernel's name in a launch, up to its arguments."""
DIM3_DECLARATION = re.compile(r"\bdim3\s+(\w[^;]*);")


@dataclass
class LaunchSite:
    """A launch's expressions, as the host code has them. What the launch lacks is empty."""

    lookup: Lookup
    grid: ast.expr | None = None
    block: ast.expr | None = None
    shared_bytes: ast.expr | None = None
    arguments: list[ast.expr] = field(default_factory=list)
    template_arguments: list[str] = field(default_factory=list)


def find_launch(kernel: KernelSource) -> LaunchSite:
    """The first launch of a kernel. With none, the result can still look up global constants."""
    site = _cuda_launch(kernel)
    if site is None and kernel.string:
        site = _python_launch(kernel, kernel.string.file.tree)
    return site or LaunchSite(HostScope("", kernel.files).lookup)


class HostScope:
    """The variables of the C++ function around a launch, and the file's macros and constants."""

    def __init__(self, code_before: str, files: dict[str, str]) -> None:
        """`code_before` runs from the start of that function to the launch."""
        self._code = code_before
        self._files = files

    def lookup(self, name: str) -> ast.expr | None:
        """What a name stands for. For a macro with parameters, this is a lambda."""
        if not name.isidentifier():
            return None
        local = self._local(name)
        if local:
            return self._with_axes_assigned(name, read_expression(local))
        values = {found.value for found in global_definitions(name, self._files)}
        if len(values) == 1:
            return read_expression(values.pop())
        return self._macro_with_parameters(name)

    def _local(self, name: str) -> str:
        """The text of a local variable's last value before the launch. Empty if it has none."""
        values = {}
        for found in re.finditer(rf"(?<![\w.>]){name}\s*=(?!=)", self._code):
            values[found.start()] = self._code[found.end() : end_of_item(self._code, found.end())]
        for statement in DIM3_DECLARATION.finditer(self._code):
            for declarator in split_list(statement[1]):
                constructed = re.fullmatch(rf"{name} ?(?:[({{](.*)[)}}])?", declarator)
                if constructed:
                    values[statement.start()] = f"dim3({constructed[1] or 1})"
        return values[max(values)].strip() if values else ""

    def _with_axes_assigned(self, name: str, value: ast.expr) -> ast.expr:
        """A dim3 after statements such as `grid.y = rows;`. Any other value stays as it is."""
        if not isinstance(value, ast.Call) or ast.unparse(value.func) != "dim3":
            return value
        value.args += [ast.Constant(1)] * (3 - len(value.args))
        for axis, text in re.findall(rf"\b{name}\.([xyz])\s*=(?!=)([^;]*);", self._code):
            value.args["xyz".index(axis)] = read_expression(text)
        return value

    def _macro_with_parameters(self, name: str) -> ast.expr | None:
        for text in self._files.values():
            body = dict(DEFINE.findall(code_only(text))).get(name, "")
            found = re.fullmatch(r"\(([\w\s,]*)\)(.*)", body.replace("\\\n", " "))
            if found:
                return read_expression(f"lambda {found[1]}: {found[2]}")
        return None


def _cuda_launch(kernel: KernelSource) -> LaunchSite | None:
    pattern = re.compile(rf"\b{unqualified(kernel.name)}{LAUNCH}\(")
    for text in kernel.files.values():
        code = code_only(text)
        found = pattern.search(code)
        if found:
            return _site_at(found, code, kernel.files)
    return None


def _site_at(launch: re.Match[str], code: str, files: dict[str, str]) -> LaunchSite:
    start = launch.start()
    for declaration in top_level(code, macro_bodies([code])):
        if declaration.start <= launch.start() < declaration.end:
            start = declaration.start
    site = LaunchSite(HostScope(code[start : launch.start()], files).lookup)

    # A launch in a macro's body has a backslash at the end of each line.
    code = code.replace("\\\n", " \n")
    sizes = [read_expression(size) for size in split_list(launch["sizes"].replace("\\\n", " "))]
    if len(sizes) >= 2:
        site.grid = sizes[0]
        site.block = sizes[1]
    if len(sizes) >= 3:
        site.shared_bytes = sizes[2]
    call_end = end_of_item(code, launch.end() - 1)
    arguments = code[launch.end() : call_end].rpartition(")")[0]
    site.arguments = [read_expression(argument) for argument in split_list(arguments)]
    site.template_arguments = split_list(launch["template"] or "")
    return site


def _python_launch(kernel: KernelSource, tree: ast.Module) -> LaunchSite | None:
    """The first call of the kernel through PyCUDA or CuPy."""
    variables = Variables(tree)
    holders = set(_holders(unqualified(kernel.name), tree))
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: call.lineno):
        callee = ast.unparse(call.func).removesuffix(".prepared_call")
        if callee not in holders:
            continue
        site = _site_of_call(call, _python_lookup(variables, call))
        if site:
            return site
    return None


def _holders(name: str, tree: ast.Module) -> Iterator[str]:
    """The expressions that stand for the kernel, such as `f` after `f = m.get_function("k")`."""
    for node in ast.walk(tree):
        if _is_named_in_call(name, node):
            yield ast.unparse(node)
        elif isinstance(node, ast.Assign) and _is_named_in_call(name, node.value):
            yield ast.unparse(node.targets[0])


def _is_named_in_call(name: str, node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    return any(isinstance(each, ast.Constant) and each.value == name for each in arguments)


def _site_of_call(call: ast.Call, lookup: Lookup) -> LaunchSite | None:
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    shared_bytes = keywords.get("shared") or keywords.get("shared_mem")
    if ast.unparse(call.func).endswith(".prepared_call") and len(call.args) >= 2:
        grid, block, *arguments = call.args
        return LaunchSite(lookup, grid, block, keywords.get("shared_size"), arguments)
    if "block" in keywords and "args" not in keywords:  # PyCUDA.
        grid = keywords.get("grid", ast.Constant(1))
        return LaunchSite(lookup, grid, keywords["block"], shared_bytes, call.args)

    # CuPy.
    given = dict(zip(("grid", "block", "args"), call.args, strict=False)) | keywords
    if not {"grid", "block", "args"} <= given.keys():
        return None
    packed = given["args"]
    if isinstance(packed, ast.Name):
        packed = lookup(packed.id) or packed
    arguments = packed.elts if isinstance(packed, ast.Tuple | ast.List) else []
    return LaunchSite(lookup, given["grid"], given["block"], shared_bytes, arguments)


def _python_lookup(variables: Variables, call: ast.Call) -> Lookup:
    def lookup(name: str) -> ast.expr | None:
        value = variables.assigned(name, call)
        return value if isinstance(value, ast.expr) else None

    return lookup
