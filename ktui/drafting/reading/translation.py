"""Translates a launch's host expressions into expressions of knobs and shape fields."""

import ast
import copy
import re
from collections.abc import Callable

from ktui.drafting.draft import Draft
from ktui.drafting.reading.host_expressions import number_in
from ktui.drafting.reading.launch_sites import Lookup

ROUNDS_UP = re.compile(r"(?i)c(?:eil)?_?div|div\w*(?:up|ceil)|updiv")
"""The usual names of a function that divides and rounds up."""
CAST = re.compile(r"(?:(?:np|numpy|cp|cupy)\.)?(?:u?int(?:\d+|c|p|\d+_t)?|float\d*|double|size_t)")
OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.LShift, ast.RShift)
MAX_STEPS = 100

NewVariable = Callable[[str, int | float | None], str]
"""Adds a knob or a shape field, given the host's name for it and any value. Returns its name."""


class Untranslatable(Exception):
    """An expression holds more than arithmetic."""


class Translator:
    """Follows the host's variables until it reaches numbers, knobs or shape fields."""

    def __init__(self, draft: Draft, lookup: Lookup) -> None:
        self._draft = draft
        self._lookup = lookup
        self._aliases: dict[str, str] = {}
        """The shape field that each host expression is passed as, by the expression's text."""
        self._steps = 0

    def alias(self, node: ast.expr, name: str) -> None:
        """Note that a host expression, and each variable that it copies, is this shape field."""
        for each in self.copies(node):
            if number_in(each) is None:
                self._aliases.setdefault(ast.unparse(each), name)

    def copies(self, node: ast.expr) -> list[ast.expr]:
        """An expression without its casts, then what it is a plain copy of, and so on."""
        chain = [without_casts(node)]
        while isinstance(chain[-1], ast.Name) and len(chain) < MAX_STEPS:
            definition = self._lookup(chain[-1].id)
            if definition is None:
                break
            chain.append(without_casts(definition))
        return chain

    def known_name(self, node: ast.expr) -> str:
        """The knob or the shape field that an expression is. Empty if it is none."""
        text = ast.unparse(node)
        if text in self._draft.variables and text not in self._aliases:
            return text
        return self._aliases.get(text, "")

    def axes(self, node: ast.expr) -> list[ast.expr]:
        """The one to three sizes in a dim3, a tuple or a plain number."""
        value = self.copies(node)[-1]
        if isinstance(value, ast.Tuple | ast.List):
            return value.elts
        if isinstance(value, ast.Call) and ast.unparse(value.func) == "dim3":
            return value.args
        return [node]

    def translate(self, node: ast.expr, new_variable: NewVariable) -> str:
        """The text of an expression in ktui's language. Raises Untranslatable."""
        self._steps = 0
        return ast.unparse(self._translated(node, new_variable))

    def _translated(self, node: ast.expr, new_variable: NewVariable) -> ast.expr:
        self._steps += 1
        if self._steps > MAX_STEPS:  # A variable may be defined by its own earlier value.
            raise Untranslatable
        node = without_casts(node)
        name = self.known_name(node)
        if name:
            return ast.Name(name)
        match node:
            case ast.Constant(value=int() | float() as number) if number % 1 == 0:
                return ast.Constant(int(number))
            case ast.Name():
                return self._variable(node, new_variable)
            case ast.UnaryOp(
                ast.USub(), ast.BinOp(ast.UnaryOp(ast.USub(), size), ast.FloorDiv(), by)
            ):
                # Python's idiom, -(-size // by).
                return self._call(_call_of("cdiv", size, by), new_variable)
            case ast.BinOp(left=left, op=operator, right=right):
                first = self._translated(left, new_variable)
                second = self._translated(right, new_variable)
                return _operation(first, operator, second)
            case ast.Attribute(value=ast.Name() as sizes, attr="x" | "y" | "z" as axis):
                return self._axis(sizes, "xyz".index(axis), new_variable)
            case ast.Subscript(value=ast.Name() as sizes, slice=ast.Constant(value=int() as index)):
                return self._axis(sizes, index, new_variable)
            case ast.Subscript(slice=ast.Constant(value=str() as key)) if self._is_variable(key):
                # An entry of the dictionary that also fills in the source's string.
                return ast.Name(key)
            case ast.Call() if not is_property(node):
                return self._call(node, new_variable)
            case ast.Call() | ast.Attribute() | ast.Subscript():
                return self._new(node, None, new_variable)
        raise Untranslatable

    def _is_variable(self, name: str) -> bool:
        return name in self._draft.variables

    def _variable(self, node: ast.Name, new_variable: NewVariable) -> ast.expr:
        if not node.id.isidentifier():
            raise Untranslatable
        definition = self._lookup(node.id)
        if definition is None:
            return self._new(node, None, new_variable)
        definition = without_casts(definition)
        number = number_in(definition)
        if number is not None:
            return self._new(node, number, new_variable)
        if is_property(definition) and not self.known_name(definition):
            return self._new(node, None, new_variable)
        return self._translated(definition, new_variable)

    def _new(self, node: ast.expr, value: float | None, new_variable: NewVariable) -> ast.expr:
        name = new_variable(ast.unparse(node), value)
        self.alias(node, name)
        return ast.Name(name)

    def _axis(self, sizes: ast.Name, index: int, new_variable: NewVariable) -> ast.expr:
        axes = self.axes(sizes)
        if axes == [sizes] or index >= len(axes):
            raise Untranslatable
        return self._translated(axes[index], new_variable)

    def _call(self, call: ast.Call, new_variable: NewVariable) -> ast.expr:
        function = ast.unparse(call.func).rpartition(".")[2]
        macro = self._lookup(function)
        if isinstance(macro, ast.Lambda):
            return self._translated(_expanded(macro, call.args), new_variable)
        arguments = [self._translated(argument, new_variable) for argument in call.args]
        match function, arguments:
            case "ceil" | "ceilf", [ast.BinOp(left=left, op=ast.FloorDiv(), right=right)]:
                return _call_of("cdiv", left, right)
            case "min" | "max" | "MIN" | "MAX", [left, right]:
                return _call_of(function.lower(), left, right)
            case _, [left, right] if ROUNDS_UP.search(function):
                return _call_of("cdiv", left, right)
        raise Untranslatable


def without_casts(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Call) and len(node.args) == 1:
        if not CAST.fullmatch(ast.unparse(node.func)):
            break
        node = node.args[0]
    return node


def is_property(node: ast.expr) -> bool:
    """Whether an expression asks an object for a number, as `x.size(0)` and `len(x)` do."""
    match node:
        case ast.Attribute(attr=name):
            return name not in ("x", "y", "z")
        case ast.Subscript(value=value):
            return not isinstance(value, ast.Name)
        case ast.Call(func=ast.Name(id="len" | "atoi" | "atol")):
            return True
        case ast.Call(func=ast.Attribute(), args=arguments):
            return all(number_in(argument) is not None for argument in arguments)
    return False


def _expanded(macro: ast.Lambda, arguments: list[ast.expr]) -> ast.expr:
    """A macro's body, with these arguments in place of its parameters."""
    names = [parameter.arg for parameter in macro.args.args]
    given = dict(zip(names, arguments, strict=False))

    class Substitution(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return given.get(node.id, node)

    body: ast.expr = Substitution().visit(copy.deepcopy(macro.body))
    return body


def _operation(left: ast.expr, operator: ast.operator, right: ast.expr) -> ast.expr:
    """A binary operation on whole numbers. The idioms for rounding up become `cdiv`."""
    if isinstance(operator, ast.Div):
        operator = ast.FloorDiv()
    if not isinstance(operator, OPERATORS):
        raise Untranslatable
    operation = ast.BinOp(left, operator, right)
    match operation:
        case ast.BinOp(op=ast.FloorDiv()):
            dividend = _without_rounding_term(left, right)
            if dividend:
                return _call_of("cdiv", dividend, right)
        case ast.BinOp(op=ast.Add(), right=ast.Constant(value=1)):
            return _rounded_up(left) or operation
        case ast.BinOp(op=ast.Add(), left=ast.Constant(value=1)):
            return _rounded_up(right) or operation
    return operation


def _without_rounding_term(dividend: ast.expr, divisor: ast.expr) -> ast.expr | None:
    """The `n` of a dividend `n + divisor - 1`. None for any other dividend."""
    match dividend:
        case ast.BinOp(ast.BinOp(size, ast.Add(), term), ast.Sub(), ast.Constant(value=1)):
            return size if ast.dump(term) == ast.dump(divisor) else None
        case ast.BinOp(size, ast.Add(), ast.BinOp(term, ast.Sub(), ast.Constant(value=1))):
            return size if ast.dump(term) == ast.dump(divisor) else None
        case ast.BinOp(size, ast.Add(), ast.Constant(value=int() as number)):
            return size if number + 1 == number_in(divisor) else None
    return None


def _rounded_up(quotient: ast.expr) -> ast.expr | None:
    """`cdiv(n, d)` for the `(n - 1) // d` to which 1 is added. None for any other expression."""
    match quotient:
        case ast.BinOp(ast.BinOp(size, ast.Sub(), ast.Constant(value=1)), ast.FloorDiv(), divisor):
            return _call_of("cdiv", size, divisor)
    return None


def _call_of(function: str, left: ast.expr, right: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function), [left, right], [])
