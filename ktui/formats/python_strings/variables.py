"""Finding the one assignment that gives a Python variable its value at some place."""

import ast
from collections import defaultdict
from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCOPES = (*FUNCTIONS, ast.ClassDef, ast.Module)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
CHANGING_METHODS = {"append", "extend", "insert", "update", "pop", "remove", "clear", "setdefault"}
Assigned = ast.expr | ast.AugAssign


class Variables:
    """The places where a file binds or changes each name.

    Where control flow decides between several of them, no value is given.
    """

    def __init__(self, tree: ast.Module) -> None:
        self.parents: dict[ast.AST, ast.AST] = {}
        for parent in ast.walk(tree):
            for child in ast.iter_child_nodes(parent):
                self.parents[child] = parent

        self._bindings: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self._attributes: dict[str, list[ast.AST]] = defaultdict(list)
        self._shared: set[str] = set()
        """The names that a function declares `global` or `nonlocal`, and so may change."""
        for node in self.parents:
            self._note(node)

    def value_of(self, node: ast.AST) -> Assigned | None:
        """The expression that a variable, or an attribute of `self`, certainly holds."""
        match node:
            case ast.Name(id=name):
                return self.assigned(name, node)
            case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name):
                return self._assigned_attribute(name)
        return None

    def assigned(self, name: str, use: ast.AST) -> Assigned | None:
        """The expression that the variable `name` holds at `use`. None unless that is certain."""
        if name in self._shared:
            return None
        own_scope = self._scope(use)
        for scope in self.ancestors(use):
            is_hidden = isinstance(scope, ast.ClassDef) and scope is not own_scope
            bindings = self._bindings.get((scope, name))
            if not bindings or is_hidden:
                continue
            if scope is not own_scope and len(bindings) == 1:
                return self._value(bindings[0])
            # A function may be called before or after any binding that follows it.
            if scope is not own_scope and not all(self._precedes(each, use) for each in bindings):
                return None
            return self._latest(bindings, use)
        return None

    def _assigned_attribute(self, name: str) -> Assigned | None:
        """The expression of the file's only assignment to an attribute of this name."""
        bindings = self._attributes.get(name, [])
        if len(bindings) != 1:
            return None
        return self._value(bindings[0])

    def is_extended_later(self, name: str, node: ast.AST) -> bool:
        """Whether a `name += ...` follows `node` in the same scope."""
        for binding in self._bindings.get((self._scope(node), name), ()):
            is_extension = isinstance(self.parents[binding], ast.AugAssign)
            if is_extension and _start(binding) >= _end(node):
                return True
        return False

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Global | ast.Nonlocal):
            self._shared.update(node.names)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            self._attributes[node.attr].append(node)
        name = _bound_name(node)
        if name:
            scope = self._scope(node)
            self._bindings[scope, name].append(node)
            if isinstance(scope, ast.ClassDef):
                self._attributes[name].append(node)

    def _latest(self, bindings: list[ast.AST], use: ast.AST) -> Assigned | None:
        """The value of the last binding before `use`, if every path to `use` ends with it."""
        earlier = [binding for binding in bindings if self._precedes(binding, use)]
        if not earlier:
            return None
        latest = max(earlier, key=_start)
        around_use = {use, *self.ancestors(use)}
        if around_use.isdisjoint(self._block(self._statement(latest))):
            return None
        for loop in around_use.difference(self.ancestors(latest)):
            if isinstance(loop, LOOPS) and any(loop in self.ancestors(b) for b in bindings):
                return None
        return self._value(latest)

    def _value(self, binding: ast.AST) -> Assigned | None:
        """The expression that a plain assignment gives to its target `binding`."""
        parent = self.parents[binding]
        if not isinstance(binding, ast.Name | ast.Attribute):
            return None
        if isinstance(parent, ast.AugAssign):
            return parent
        if isinstance(parent, ast.Assign | ast.AnnAssign):
            return parent.value
        if isinstance(parent, ast.Tuple):
            values = self._unpacked(parent)
            if len(values) == len(parent.elts):
                return values[parent.elts.index(binding)]
        return None

    def _unpacked(self, targets: ast.Tuple) -> list[ast.expr]:
        """The values in an assignment such as `BM, BN = 64, 32`."""
        statement = self.parents[targets]
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Tuple):
            return statement.value.elts
        return []

    def _precedes(self, binding: ast.AST, use: ast.AST) -> bool:
        """Whether `binding` has taken effect at `use`, in the order of the text."""
        statement = self._statement(binding)
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            return _end(statement) <= _start(self._statement(use))
        return _start(binding) <= _end(use)

    def _block(self, statement: ast.AST) -> list[ast.AST]:
        """The statements of the block that holds `statement`."""
        for _, field in ast.iter_fields(self.parents[statement]):
            if isinstance(field, list) and statement in field:
                return field
        return []

    def _statement(self, node: ast.AST) -> ast.AST:
        while not isinstance(node, ast.stmt):
            node = self.parents[node]
        return node

    def _scope(self, node: ast.AST) -> ast.AST:
        return next(each for each in self.ancestors(node) if isinstance(each, SCOPES))

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node


def _bound_name(node: ast.AST) -> str:
    """The variable that `node` binds, or whose list or dictionary it changes. Empty if none."""
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return name
        case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store() | ast.Del()):
            return name
        case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method)):
            return name if method in CHANGING_METHODS else ""
        case ast.alias():
            return node.asname or node.name
    return ""


def _start(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def _end(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)
