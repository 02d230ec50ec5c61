"""The features that the trees learn from, derived from knobs, shapes and rules alone.

A model file stores the names of its features, and opens only while this module gives the same ones.
"""

import ast
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from ktui.core.expression import Expression, parse
from ktui.core.expression.vectorized import as_column, evaluate_columns
from ktui.core.schedule import Fields, Value
from ktui.core.search_protocol import SearchSpec
from ktui.core.space.space import Rows
from ktui.search.observations import Floats
from ktui.search.surrogate.knob_encoding import KnobEncoding, is_size

_MAX_SIZES = 12
"""How many knobs, and how many fields, are combined in pairs: those with the widest ranges."""
_MIN_EXTENTS = 4
"""The values that a field needs to get tile counts. With fewer, the counts only copy the knob."""
_MAX_QUANTITIES = 32


class _Column(NamedTuple):
    """One feature of some schedules."""

    name: str
    values: Floats | float
    """A value for each schedule, or one for all."""


class FeatureSpec(Struct, frozen=True):
    """Everything that determines the feature columns. It is saved with a model."""

    knobs: dict[str, list[Value]]
    fields: dict[str, list[Value]] = {}
    """The values that each field takes in the shapes to learn from."""
    rules: list[str] = []
    features: list[str] = []
    flops: str | None = None
    bytes: str | None = None
    grid: list[str] = []


def feature_spec(
    spec: SearchSpec, knobs: Mapping[str, Sequence[Value]], fields: dict[str, list[Value]]
) -> FeatureSpec:
    """The FeatureSpec of a search's rules and expressions, over the given knobs and fields."""
    knob_lists = {name: list(values) for name, values in knobs.items()}
    return FeatureSpec(
        knob_lists, fields, spec.rules, spec.features, spec.flops, spec.bytes, spec.grid
    )


def field_values(shapes: Sequence[Fields]) -> dict[str, list[Value]]:
    """The distinct values of each field that all of `shapes` have."""
    if not shapes:
        return {}
    distinct_values = {}
    for name in shapes[0]:
        if all(name in shape for shape in shapes):
            values = [shape[name] for shape in shapes]
            distinct_values[name] = list(dict.fromkeys(values))
    return distinct_values


class Features:
    """Computes the features of schedules on a shape.

    An expression that mentions a name which is neither a knob nor a field is left out.
    """

    def __init__(self, spec: FeatureSpec) -> None:
        self.encoding = KnobEncoding(spec.knobs)
        self._sizes = _widest_sizes(spec.knobs)
        """The knobs that could be tile sizes."""
        self._fields = spec.fields
        self._knob_values = {name: as_column(values) for name, values in spec.knobs.items()}
        varied = {name: seen for name, seen in spec.fields.items() if len(seen) >= _MIN_EXTENTS}
        self._extents = _widest_sizes(varied)
        """The fields that tiles could divide."""

        known = {*spec.knobs, *spec.fields}
        self._user_features = _evaluable(spec.features, known)
        self._limited = _evaluable(_limited_quantities(spec.rules), known)[:_MAX_QUANTITIES]
        self._grid = _evaluable(spec.grid, known)
        if len(self._grid) < len(spec.grid):
            self._grid = []
        self._flops_and_bytes = []
        if spec.flops and spec.bytes:
            self._flops_and_bytes = _evaluable([spec.flops, spec.bytes], known)

        no_rows = np.zeros((0, len(spec.knobs)), np.int32)
        any_shape = {name: values[0] for name, values in spec.fields.items()}
        self.names = [column.name for column in self._columns(no_rows, any_shape, units=0)]
        self.context_width = self.context(no_rows, any_shape).shape[1]
        """How many columns `context` gives."""

    def matrix(self, rows: Rows, fields: Fields, units: int) -> Floats:
        """A row of features for each schedule, on a device with `units` multiprocessors.

        What cannot be evaluated is NaN, which trees take as missing.
        """
        return _as_matrix(self._columns(rows, fields, units), len(rows))

    def context(self, rows: Rows, fields: Fields) -> Floats:
        """For each schedule, the shape's fields and the user's features, on a log-like scale.

        These are the Gaussian process's inputs besides the knobs.
        """
        scope = self._scope(rows, fields)
        user_columns = [_evaluate(feature, scope) for feature in self._user_features]
        user_matrix = _as_matrix(user_columns, len(rows))
        shape_matrix = np.tile(self.shape_point(fields), (len(rows), 1))
        return np.column_stack([shape_matrix, np.arcsinh(user_matrix)])

    def shape_point(self, fields: Fields) -> Floats:
        """A shape as a point, so that similar shapes lie close together."""
        return np.array([column.values for column in self._shape_columns(fields)], float)

    def _scope(self, rows: Rows, fields: Fields) -> dict[str, Any]:
        """What expressions may mention: the fields, and an array of values for each knob."""
        scope: dict[str, Any] = dict(fields)
        for axis, (name, values) in enumerate(self._knob_values.items()):
            scope[name] = values[rows[:, axis]]
        return scope

    def _columns(self, rows: Rows, fields: Fields, units: int) -> Iterator[_Column]:
        """Every feature of `rows` on one shape."""
        scope = self._scope(rows, fields)
        for column in self.encoding.columns:
            yield _Column(column.name, column.table[rows[:, column.axis]])
        sizes = {name: scope[name].astype(float) for name in self._sizes}
        for first, second in combinations(sizes, 2):
            yield _Column(f"{first}*{second}", sizes[first] * sizes[second])
            yield _Column(f"{first}/{second}", sizes[first] / sizes[second])
        for expression in [*self._user_features, *self._limited]:
            yield _evaluate(expression, scope)
        yield from self._shape_columns(fields)
        yield from self._tile_columns(sizes, fields)
        yield from self._launch_columns(scope, units)

    def _shape_columns(self, fields: Fields) -> Iterator[_Column]:
        """The fields that differ between shapes: a flag for each label, or a number's logarithm."""
        for name, values in self._fields.items():
            if len(values) == 1:
                continue
            if any(isinstance(value, str) for value in values):
                for value in values:
                    yield _Column(f"{name}=={value!r}", float(fields.get(name) == value))
            else:
                # Like the logarithm for large numbers, but defined at 0 and below too.
                yield _Column(name, float(np.arcsinh(_number(fields.get(name)))))

    def _tile_columns(self, sizes: Mapping[str, Floats], fields: Fields) -> Iterator[_Column]:
        """How many tiles of each size cover each extent, and what share of those is no padding."""
        for field, knob in product(self._extents, sizes):
            extent = _number(fields.get(field))
            tiles = np.maximum(np.ceil(extent / sizes[knob]), 1)
            padded_extent = tiles * sizes[knob]
            yield _Column(f"tiles({field},{knob})", tiles)
            yield _Column(f"useful({field},{knob})", extent / padded_extent)

    def _launch_columns(self, scope: Mapping[str, Any], units: int) -> Iterator[_Column]:
        """The waves of blocks in a launch, how full they are, and the arithmetic intensity."""
        if self._grid:
            blocks = math.prod(_evaluate(axis, scope).values for axis in self._grid)
            waves = blocks / (units or 1)
            whole_waves = np.maximum(np.ceil(waves), 1)
            yield _Column("waves", waves)
            yield _Column("useful(waves)", waves / whole_waves)
        if len(self._flops_and_bytes) == 2:
            flops, bytes_moved = [_evaluate(each, scope).values for each in self._flops_and_bytes]
            yield _Column("intensity", flops / np.maximum(bytes_moved, 1))


def _evaluable(texts: Iterable[str], known_names: set[str]) -> list[Expression]:
    """Parse `texts`, and keep the expressions that mention only `known_names`."""
    expressions = [parse(text) for text in texts]
    return [expression for expression in expressions if expression.names <= known_names]


def _evaluate(expression: Expression, scope: Mapping[str, Any]) -> _Column:
    """An expression's value for each schedule in `scope`, with NaN where it has none."""
    try:
        arguments = {name: scope[name] for name in expression.names}
        values, failed = evaluate_columns(expression.tree, arguments)
        return _Column(expression.text, np.where(failed, np.nan, values).astype(float))
    except (KeyError, TypeError, ValueError, OverflowError):
        # A field is absent, or the result is no number.
        return _Column(expression.text, math.nan)


def _as_matrix(columns: Iterable[_Column], row_count: int) -> Floats:
    """Put `columns` side by side."""
    listed = list(columns)
    transposed = np.empty((len(listed), row_count))
    for index, column in enumerate(listed):
        transposed[index] = column.values
    return transposed.T


def _number(value: Value | None) -> float:
    """A field's value as a finite float, or NaN if it is absent or a string."""
    if value is None or isinstance(value, str):
        return math.nan
    return float(min(value, 1e300))


def _widest_sizes(values_by_name: Mapping[str, Sequence[Value]]) -> list[str]:
    """The names whose values are sizes, those with the largest ratio of most to least first."""
    ratios = {}
    for name, values in values_by_name.items():
        if len(values) > 1 and is_size(values):
            sizes = [int(value) for value in values]
            ratios[name] = max(sizes) / min(sizes)
    return sorted(ratios, key=lambda name: -ratios[name])[:_MAX_SIZES]


def _limited_quantities(rules: Sequence[str]) -> list[str]:
    """The arithmetic on several names that the rules compare, such as `BM * BN` in `BM * BN < 9`.

    What rules limit, such as threads or shared memory, tends to set the speed. A remainder only
    tests divisibility, and is left out.
    """
    sides = []
    for rule in rules:
        for node in ast.walk(parse(rule).tree):
            if isinstance(node, ast.Compare):
                sides += [node.left, *node.comparators]
    quantities = []
    for side in sides:
        if isinstance(side, ast.BinOp) and not isinstance(side.op, ast.Mod):
            text = ast.unparse(side)
            if len(parse(text).names) > 1 and text not in quantities:
                quantities.append(text)
    return quantities
