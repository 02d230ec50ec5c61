"""Working out the string that a Python expression builds, without running any of the file.

It follows variables, sums, f-strings, `%`, `format`, `Template`, `replace` and `join`. A value
that only running the file would give is reported as missing.
"""

import ast
import itertools
import operator
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ktui.core.schedule import Value
from ktui.formats.python_strings.literals import Origin, PythonFile, Text, joined
from ktui.formats.python_strings.variables import Assigned, Variables

PERCENT_FIELD = re.compile(
    r"%(?:%|(?:\((?P<key>[^)]*)\))?(?P<spec>[-#0 +]*\d{0,3}(?:\.\d{1,3})?[a-zA-Z]))"
)
FORMAT_FIELD = re.compile(r"\{\{|\}\}|\{(?P<key>\w*)(?:!s)?(?::(?P<spec>[^{}]{0,6}))?\}")
DOLLAR_FIELD = re.compile(r"\$(?:\$|(\{)?(?P<key>[A-Za-z_]\w*)(?(1)\}))")
RENDERED_FIELD = re.compile(r"(?:(\$\{)|\{\{)\s*(?P<key>[A-Za-z_]\w*)\s*(?(1)\}|\}\})")
"""A plain variable in a Mako or Jinja template."""
TEMPLATE_FIELDS = {
    "format": FORMAT_FIELD,
    "format_map": FORMAT_FIELD,
    "substitute": DOLLAR_FIELD,
    "safe_substitute": DOLLAR_FIELD,
    "render": RENDERED_FIELD,
}
ARITHMETIC: dict[type[ast.operator], tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.FloorDiv: ("/", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.Pow: ("", operator.pow),
    ast.Div: ("", operator.truediv),
}
"""Each operator's spelling in C, if C has it, and its function."""
MAX_EXPONENT = 64
MAX_NUMBER = 2**128


class Scalar(NamedTuple):
    """A number, or an expression in C that stands for a value which is tuned or missing."""

    value: Value
    origin: Origin
    is_symbol: bool = False


class Unknown(Exception):
    """Only running the file would give this value."""


Result = Text | Scalar


class Evaluation:
    """The evaluation of one string, with a record of all that it used."""

    def __init__(
        self,
        file: PythonFile,
        variables: Variables,
        given: Mapping[str, Value],
        symbols: Mapping[str, str],
    ) -> None:
        """`given` has values for some names. `symbols` has a C macro to stand for others."""
        self._file = file
        self._variables = variables
        self._given = given
        self._symbols = symbols
        self._begun: set[ast.AST] = set()
        self.results: dict[ast.AST, Result] = {}
        self.sources: dict[str, list[Assigned | None]] = {}
        """Each name that was used, with the expressions that the file gives it."""
        self.numbers: dict[str, Value] = {}
        """The names that the file sets straight to a number."""
        self.missing: list[str] = []

    def text(self, node: Assigned) -> Text:
        """The string that `node` builds. A list counts as its lines, as in `load_inline`."""
        items = self._items(node)
        if items is not None:
            return self._join(Text.at("\n", self._origin(node)), items)
        result = self._evaluate(node)
        if isinstance(result, Scalar):
            raise Unknown
        return result

    def _evaluate(self, node: Assigned) -> Result:
        if node in self.results:
            return self.results[node]
        if node in self._begun:  # It has failed before, or it depends on itself.
            raise Unknown
        self._begun.add(node)
        self.results[node] = self._result_of(node)
        return self.results[node]

    def _result_of(self, node: Assigned) -> Result:
        match node:
            case ast.Constant(value=str() as value) if self._file.is_in_field(node):
                return Text.at(value, self._origin(node))
            case ast.JoinedStr() if self._file.is_in_field(node):
                raise Unknown
            case ast.Constant(value=str()) | ast.JoinedStr():
                return self._literal(node)
            case ast.Constant(value=int() | float() as number):
                return Scalar(number, self._origin(node))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return Scalar(-number, self._origin(node))
            case ast.Name(id=name) | ast.Attribute(attr=name):
                return self._named(name, self._variables.value_of(node), node)
            case ast.BinOp(left=left, op=sign, right=right):
                return self._operation(left, sign, right, node)
            case ast.AugAssign(target=left, op=sign, value=right):
                return self._operation(left, sign, right, node)
            case ast.IfExp():
                return self._branch(node)
            case ast.Call():
                return self._call(node)
        raise Unknown

    def _branch(self, choice: ast.IfExp) -> Result:
        """The value of `a if flag else b`, where the flag is a plain number or truth value."""
        flag = self._unnamed(choice.test)
        if isinstance(flag, Text) or isinstance(flag.value, str):
            raise Unknown
        return self._evaluate(choice.body if flag.value else choice.orelse)

    def _resolved(self, node: Assigned) -> Assigned:
        """The expression behind a variable. Any other expression stays."""
        return self._variables.value_of(node) or node

    def _named(self, name: str, source: Assigned | None, use: Assigned) -> Result:
        """The value of a variable or a template's field, which the file sets to `source`."""
        origin = self._origin(use)
        self.sources.setdefault(name, []).append(source)
        if name in self._symbols:
            return Scalar(self._symbols[name], origin, is_symbol=True)
        if name in self._given:
            return Scalar(self._given[name], origin)
        try:
            if source is None:
                raise Unknown
            result = self._evaluate(source)
        except Unknown:
            if name not in self.missing:
                self.missing.append(name)
            return Scalar(name, origin, is_symbol=True)
        if isinstance(result, Scalar) and not _names_in(source):
            self.numbers[name] = result.value
        return result

    def _unnamed(self, node: ast.expr) -> Result:
        """The value of an expression. If that is missing, the expression's text is its name."""
        try:
            return self._evaluate(node)
        except Unknown:
            return self._named(ast.unparse(node), None, node)

    def _keyed(self, key: str, source: ast.expr) -> Result:
        """The value of a template's field. A variable of the field's own name goes first."""
        if key in _names_in(source):
            return self._unnamed(source)
        return self._named(key, source, source)

    def _literal(self, node: ast.Constant | ast.JoinedStr) -> Text:
        fields = []
        if isinstance(node, ast.JoinedStr):
            fields = [each for each in node.values if isinstance(each, ast.FormattedValue)]
        texts = []
        for part in self._file.literal_parts(node):
            if isinstance(part, Text):
                texts.append(part)
            else:
                texts.append(self._f_string_field(fields.pop(0), part))
        return joined(texts)

    def _f_string_field(self, field: ast.FormattedValue, origin: Origin) -> Text:
        if field.conversion not in (-1, ord("s")):
            raise Unknown
        spec = ""
        if isinstance(field.format_spec, ast.JoinedStr):
            spec = ast.unparse(field.format_spec)[2:-1]
        self._file.place_field(field, origin)
        return _as_text(self._unnamed(field.value), spec, format)

    def _operation(
        self, left: ast.expr, sign: ast.operator, right: ast.expr, node: Assigned
    ) -> Result:
        first = self._unnamed(left)
        if isinstance(first, Text) and isinstance(sign, ast.Mod):
            return self._percent(first, right)
        second = self._unnamed(right)
        if isinstance(first, Scalar) and isinstance(second, Scalar):
            return _calculated(first, sign, second, self._origin(node))
        if isinstance(sign, ast.Add):
            return joined([_as_text(first), _as_text(second)])
        raise Unknown

    def _percent(self, template: Text, argument: ast.expr) -> Text:
        values = self._resolved(argument)
        if isinstance(values, ast.Tuple):
            return self._filled(template, PERCENT_FIELD, values.elts, [])
        return self._filled(template, PERCENT_FIELD, [argument], [ast.keyword(None, argument)])

    def _call(self, call: ast.Call) -> Result:
        function = ast.unparse(call.func).rpartition(".")[2]
        if function in ("str", "Template") and len(call.args) == 1:
            return _as_text(self._unnamed(call.args[0]))
        if function == "dedent" and len(call.args) == 1:
            return _dedented(self.text(call.args[0]))
        if function == "int" and len(call.args) == 1:
            return _whole_number(self._evaluate(call.args[0]))
        if not isinstance(call.func, ast.Attribute):
            raise Unknown

        if function in TEMPLATE_FIELDS:
            keywords = list(call.keywords)
            if function != "format":
                keywords += [ast.keyword(None, mapping) for mapping in call.args]
            template = self.text(call.func.value)
            return self._filled(template, TEMPLATE_FIELDS[function], call.args, keywords)
        if function == "replace" and len(call.args) == 2:
            return self._replaced(self.text(call.func.value), *call.args)
        if function == "join" and len(call.args) == 1:
            return self._join(self.text(call.func.value), self._items(call.args[0]))
        if function in ("strip", "lstrip", "rstrip") and not call.args:
            text = self.text(call.func.value)
            stripped = getattr(text.value, function)()
            start = text.value.index(stripped)
            return text.part(start, start + len(stripped))
        raise Unknown

    def _items(self, node: Assigned) -> list[ast.expr] | None:
        """The items of a list or a tuple. None for anything else."""
        sequence = self._resolved(node)
        if isinstance(sequence, ast.List | ast.Tuple):
            return sequence.elts
        return None

    def _join(self, separator: Text, items: list[ast.expr] | None) -> Text:
        if items is None:
            raise Unknown
        texts = []
        for item in items:
            texts += [separator, _as_text(self._unnamed(item))]
        return joined(texts[1:])

    def _replaced(self, text: Text, old: ast.expr, new: ast.expr) -> Text:
        marker = self.text(old).value
        name = marker.strip("$%@{}<>") or marker
        pattern = re.compile(re.escape(marker))
        return _substituted(text, pattern, lambda _: _as_text(self._keyed(name, new)))

    def _filled(
        self,
        template: Text,
        pattern: re.Pattern[str],
        positional: list[ast.expr],
        keywords: list[ast.keyword],
    ) -> Text:
        """A template with a value in place of each field that `pattern` finds."""
        positions = itertools.count()
        formatter = _percent_format if pattern is PERCENT_FIELD else format

        def fill(field: re.Match[str]) -> Text:
            if field[0] in ("%%", "$$", "{{", "}}"):
                whole = template.origins[field.start()]
                whole = whole._replace(end=template.origins[field.end() - 1].end)
                return Text.at(field[0][0], whole)
            key = field["key"] or str(next(positions))
            if not key.isdigit():
                result = self._keyword(key, keywords)
            elif int(key) < len(positional):
                result = self._unnamed(positional[int(key)])
            else:
                raise Unknown
            return _as_text(result, field.groupdict().get("spec") or "", formatter)

        return _substituted(template, pattern, fill)

    def _keyword(self, key: str, keywords: list[ast.keyword]) -> Result:
        """The value for `key` among a call's keywords. One with no name is a `**mapping`."""
        if not keywords:
            raise Unknown
        for keyword in keywords:
            if keyword.arg == key:
                return self._keyed(key, keyword.value)
        for keyword in reversed(keywords):
            if keyword.arg is not None:
                continue
            mapping = self._resolved(keyword.value)
            if ast.unparse(mapping) in ("locals()", "globals()", "vars()"):
                return self._named(key, self._variables.assigned(key, mapping), mapping)
            entries = _entries(mapping)
            if entries:
                return self._keyword(key, entries)
        return self._named(key, None, keywords[-1].value)

    def _origin(self, node: Assigned) -> Origin:
        if isinstance(node, ast.AugAssign):
            return self._file.origin(node.value)
        return self._file.origin(node)


def _entries(mapping: Assigned) -> list[ast.keyword]:
    """The entries of `{...}` or `dict(...)`. Empty for anything else."""
    if isinstance(mapping, ast.Call) and ast.unparse(mapping.func) == "dict":
        return mapping.keywords
    entries = []
    if isinstance(mapping, ast.Dict):
        for key, value in zip(mapping.keys, mapping.values, strict=True):
            if key is None:
                entries.append(ast.keyword(None, value))
            elif isinstance(key, ast.Constant):
                entries.append(ast.keyword(str(key.value), value))
    return entries


def _names_in(node: ast.AST) -> set[str]:
    """The variables and attributes that an expression names."""
    names = set()
    for each in ast.walk(node):
        if isinstance(each, ast.Name):
            names.add(each.id)
        elif isinstance(each, ast.Attribute):
            names.add(each.attr)
    return names


def _calculated(first: Scalar, sign: ast.operator, second: Scalar, origin: Origin) -> Scalar:
    """The result of arithmetic. With a symbol in it, that is an expression in C."""
    if type(sign) not in ARITHMETIC:
        raise Unknown
    in_c, function = ARITHMETIC[type(sign)]
    is_text = isinstance(first.value, str) or isinstance(second.value, str)
    if is_text and not in_c:
        raise Unknown
    if is_text:
        return Scalar(f"({first.value} {in_c} {second.value})", origin, is_symbol=True)
    if isinstance(sign, ast.Pow | ast.LShift) and float(second.value) > MAX_EXPONENT:
        raise Unknown
    try:
        number = function(first.value, second.value)
    except (ArithmeticError, TypeError, ValueError):
        raise Unknown from None
    if abs(number) > MAX_NUMBER:
        raise Unknown
    return Scalar(number, origin)


def _whole_number(result: Result) -> Scalar:
    if isinstance(result, Text) or isinstance(result.value, str):
        raise Unknown
    return result._replace(value=int(result.value))


def _percent_format(value: Value, spec: str) -> str:
    return f"%{spec}" % value


def _as_text(
    result: Result, spec: str = "", formatter: Callable[[Value, str], str] = format
) -> Text:
    """A value as Python puts it into a string. A symbol, or given text, goes in as it is."""
    if isinstance(result, Text):
        if spec not in ("", "s"):
            raise Unknown
        return result
    if isinstance(result.value, str):
        return Text.at(result.value, result.origin)
    try:
        return Text.at(formatter(result.value, spec), result.origin)
    except (ArithmeticError, TypeError, ValueError):
        raise Unknown from None


def _substituted(
    text: Text, pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], Text]
) -> Text:
    """As `pattern.sub`, for text with origins."""
    parts = []
    copied_to = 0
    for found in pattern.finditer(text.value):
        parts += [text.part(copied_to, found.start()), replacement(found)]
        copied_to = found.end()
    return joined([*parts, text.part(copied_to)])


def _dedented(text: Text) -> Text:
    """As `textwrap.dedent`, which only ever takes the start off a line."""
    old_lines = text.value.split("\n")
    new_lines = textwrap.dedent(text.value).split("\n")
    parts = []
    start = 0
    for old, new in zip(old_lines, new_lines, strict=True):
        end = start + len(old)
        parts.append(text.part(end - len(new), end + 1))
        start = end + 1
    return joined(parts)
