"""Reads the host's arithmetic, such as `(n + 255) / 256`, with Python's own parser.

Once casts and suffixes are gone, such arithmetic in C is also Python. Any other expression stays
opaque, and is known only by its text.
"""

import ast
import re
import warnings

TYPE_BYTES = {
    "char": 1,
    "short": 2,
    "half": 2,
    "__half": 2,
    "int": 4,
    "unsigned": 4,
    "unsigned int": 4,
    "uint32_t": 4,
    "int32_t": 4,
    "float": 4,
    "scalar_t": 4,
    "T": 4,
    "double": 8,
    "int64_t": 8,
    "float2": 8,
    "float4": 16,
}
"""A template's type is a float here, as that is what a draft gives it."""
NUMBER_TYPE = r"(?:(?:const|unsigned|int|long|float|double|size_t|uint|u?int\d+_t)\s*)+"
REWRITES = {
    r"\bstd::": "",
    rf"\(\s*{NUMBER_TYPE}\)(?=\s*[\w(])": "",
    r"\bstatic_cast\s*<[^<>]*>": "",
    r"(?<=\w)<[\w\s:*]+>(?=\s*\()": "",
    r"(?<![\w.])(\d+)[uUlL]+\b": r"\1",
    r"(?<![\w.])([\d.]+(?:[eE][-+]?\d+)?)[fF]\b": r"\1",
    r"->|::": ".",
    r"^\{(.*)\}$": r"(\1,)",
    r"\btrue\b": "True",
    r"\bfalse\b": "False",
}
"""Patterns in C, each with its replacement in Python."""
MAX_LENGTH = 1000
TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)<[\w\s:,*]+>")


def read_expression(text: str) -> ast.expr:
    """The syntax tree of a C expression. One that Python cannot read becomes a single name."""
    text = " ".join(text.split())
    python = re.sub(r"sizeof ?\(([\w ]+)\)", _size_of, text)
    for pattern, replacement in REWRITES.items():
        python = re.sub(pattern, replacement, python)
    if len(python) > MAX_LENGTH:
        return ast.Name(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(python.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return ast.Name(text)


def _size_of(found: re.Match[str]) -> str:
    return str(TYPE_BYTES.get(found[1].strip(), found[0]))


def split_list(text: str) -> list[str]:
    """The items of a list of C parameters or arguments."""
    masked = TEMPLATE_ARGUMENTS.sub(lambda found: " " * len(found[0]), text)
    items = []
    start = 0
    while start < len(text):
        end = end_of_item(masked, start)
        items.append(" ".join(text[start:end].split()))
        start = end + 1
    return [item for item in items if item]


def end_of_item(code: str, start: int) -> int:
    """Where the expression that begins at `start` ends: at a comma, a semicolon or a bracket."""
    depth = 0
    for mark in re.compile(r"[()\[\]{},;]").finditer(code, start):
        if mark[0] in "([{":
            depth += 1
        elif depth == 0:
            return mark.start()
        elif mark[0] in ")]}":
            depth -= 1
    return len(code)


def number_in(node: ast.expr | None) -> int | float | None:
    """The value of a literal, or of a product or a shift of literals such as `1 << 20`."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.BinOp(left=left, op=operation, right=right):
            return _calculated(number_in(left), operation, number_in(right))
    return None


def _calculated(left: float | None, operation: ast.operator, right: float | None) -> int | None:
    if not isinstance(left, int) or not isinstance(right, int):
        return None
    if isinstance(operation, ast.Mult):
        return left * right
    if not 0 <= right < 64:
        return None
    if isinstance(operation, ast.LShift):
        return left << right
    if isinstance(operation, ast.Pow) and abs(left) <= 1024:
        return int(left**right)
    return None
