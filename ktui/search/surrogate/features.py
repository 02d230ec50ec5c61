"""The columns that the trees learn from, derived from knobs, shapes and rules with no knowledge of a kernel."""

import ast
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from ktui.core.expression import Expression, parse
from ktui.core.expression.vectorized import as_column, evaluate_columns
from ktui.core.schedule import Fields, Value
from ktui.core.space.space import Rows
from ktui.search.observations import Floats
from ktui.search.surrogate.knob_encoding import Traits, is_size

_MAX_SIZES = 12
"""Knobs and fields that are combined in pairs. Those with the widest range come first."""
_MIN_EXTENTS = 4
"""With fewer values of a field, its tile counts only stand in for the knob, and mislead on the next shape."""
_MAX_QUANTITIES = 32


class FeatureSpec(Struct, frozen=True):
    """All that the columns depend on. It is saved with a model."""

    knobs: dict[str, list[Value]]
    fields: dict[str, list[Value]] = {}
    """The values that each field takes in the shapes to learn from."""
    rules: list[str] = []
    features: list[str] = []
    flops: str | None = None
    bytes: str | None = None
    grid: list[str] = []


def field_values(shapes: Sequence[Fields]) -> dict[str, list[Value]]:
    """The fields that all of `shapes` have."""
    names = [name for name in shapes[0] if all(name in shape for shape in shapes)] if shapes else []
    return {name: list(dict.fromkeys(shape[name] for shape in shapes)) for name in names}


class Column(NamedTuple):
    name: str
    knobs: tuple[str, ...]
    """The knobs that share the credit for what a model learns from it."""
    values: Floats | float


class Features:
    def __init__(self, spec: FeatureSpec) -> None:
        self.spec = spec
        self.traits = Traits(spec.knobs)
        self._names = tuple(spec.knobs)
        self._values = {name: as_column(values) for name, values in spec.knobs.items()}
        self._sizes = _widest(spec.knobs)
        self._extents = _widest({name: seen for name, seen in spec.fields.items() if len(seen) >= _MIN_EXTENTS})
        known = {*spec.knobs, *spec.fields}
        self._own = [feature for feature in map(parse, spec.features) if feature.names <= known]
        self._quantities = [q for q in _quantities(spec.rules) if q.names <= known][:_MAX_QUANTITIES]
        self._grid = list(map(parse, spec.grid)) if all(parse(axis).names <= known for axis in spec.grid) else []
        self._work = [parse(text) for text in (spec.flops, spec.bytes) if text and parse(text).names <= known]
        first = {name: values[0] for name, values in spec.fields.items()}
        columns = list(self._columns(np.zeros((0, len(spec.knobs)), np.int32), first, 0))
        self.names = [column.name for column in columns]
        self._owners = [column.knobs for column in columns]

    def matrix(self, rows: Rows, fields: Fields, units: int) -> Floats:
        """A row for each schedule on one shape. What cannot be evaluated is NaN, which trees take as missing."""
        return _stacked(self._columns(rows, fields, units), len(rows))

    def context(self, rows: Rows, fields: Fields) -> Floats:
        """The few columns beyond the traits that say how far apart two trials are: the shape and the user's own."""
        own = _stacked(self._evaluated(self._own, self._scope(rows, fields)), len(rows))
        return np.column_stack([np.tile(self.shape_place(fields), (len(rows), 1)), np.arcsinh(own)])

    def shape_place(self, fields: Fields) -> Floats:
        return np.array([column.values for column in self._shape_columns(fields)], float)

    def credit(self, gains: Floats) -> dict[str, float]:
        """Each knob's share of the columns' gains."""
        shares = {name: 0.0 for name, values in self.spec.knobs.items() if len(values) > 1}
        for knobs, gain in zip(self._owners, gains, strict=False):
            for knob in knobs:
                shares[knob] += float(gain) / len(knobs)
        total = sum(shares.values())
        return {name: share / total for name, share in shares.items()} if total > 0 else {}

    def _scope(self, rows: Rows, fields: Fields) -> dict[str, Any]:
        return {**fields, **{name: values[rows[:, axis]] for axis, (name, values) in enumerate(self._values.items())}}

    def _columns(self, rows: Rows, fields: Fields, units: int) -> Iterator[Column]:
        scope = self._scope(rows, fields)
        for trait in self.traits.traits:
            yield Column(trait.name, (self._names[trait.axis],), trait.table[rows[:, trait.axis]])
        sizes = {name: scope[name].astype(float) for name in self._sizes}
        for a, b in combinations(sizes, 2):
            yield Column(f"{a}*{b}", (a, b), sizes[a] * sizes[b])
            yield Column(f"{a}/{b}", (a, b), sizes[a] / sizes[b])
        yield from self._evaluated([*self._own, *self._quantities], scope)
        yield from self._shape_columns(fields)
        for field, knob in product(self._extents, sizes):
            extent = _number(fields.get(field))
            tiles = np.maximum(np.ceil(extent / sizes[knob]), 1)
            yield Column(f"tiles({field},{knob})", (knob,), tiles)
            yield Column(f"useful({field},{knob})", (knob,), extent / (tiles * sizes[knob]))
        if self._grid:
            axes = list(self._evaluated(self._grid, scope))
            knobs = tuple(dict.fromkeys(knob for axis in axes for knob in axis.knobs))
            waves = math.prod(axis.values for axis in axes) / (units or 1)
            yield Column("waves", knobs, waves)
            yield Column("useful(waves)", knobs, waves / np.maximum(np.ceil(waves), 1))
        if len(self._work) == 2:
            flops, moved = self._evaluated(self._work, scope)
            yield Column("intensity", flops.knobs + moved.knobs, flops.values / np.maximum(moved.values, 1))

    def _shape_columns(self, fields: Fields) -> Iterator[Column]:
        for name, values in self.spec.fields.items():
            if len(values) == 1:
                continue
            if any(isinstance(value, str) for value in values):
                yield from (Column(f"{name}=={value!r}", (), float(fields.get(name) == value)) for value in values)
            else:
                yield Column(name, (), float(np.arcsinh(_number(fields.get(name)))))

    def _evaluated(self, expressions: Sequence[Expression], scope: Mapping[str, Any]) -> Iterator[Column]:
        for expression in expressions:
            knobs = tuple(name for name in sorted(expression.names) if len(self.spec.knobs.get(name, ())) > 1)
            try:
                values, failed = evaluate_columns(expression.tree, {name: scope[name] for name in expression.names})
                yield Column(expression.text, knobs, np.where(failed, np.nan, values).astype(float))
            except (KeyError, TypeError, ValueError, OverflowError):  # A field is absent, or the result is no number.
                yield Column(expression.text, knobs, math.nan)


def _stacked(columns: Iterator[Column], length: int) -> Floats:
    listed = list(columns)
    matrix = np.empty((len(listed), length))
    for at, column in enumerate(listed):
        matrix[at] = column.values
    return matrix.T


def _number(value: Value | None) -> float:
    return math.nan if value is None or isinstance(value, str) else float(min(value, 1e300))


def _widest(named: Mapping[str, Sequence[Value]]) -> list[str]:
    spans = {n: max(map(int, v)) / min(map(int, v)) for n, v in named.items() if len(v) > 1 and is_size(v)}
    return sorted(spans, key=lambda name: -spans[name])[:_MAX_SIZES]


def _quantities(rules: Sequence[str]) -> list[Expression]:
    """What the rules put limits on, such as threads or bytes of shared memory: the resources that set the speed."""
    comparisons = [node for rule in rules for node in ast.walk(parse(rule).tree) if isinstance(node, ast.Compare)]
    sides = [side for node in comparisons for side in (node.left, *node.comparators) if isinstance(side, ast.BinOp)]
    texts = dict.fromkeys(ast.unparse(side) for side in sides if not isinstance(side.op, ast.Mod))
    return [quantity for quantity in map(parse, texts) if len(quantity.names) > 1]
