"""Finding the simplest condition that separates failed schedules from passing ones.

Sets of rows are bit masks.
"""

import itertools
import keyword
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from ktui.core.schedule import Value

Row = Mapping[str, Value]
MIN_MEMBERS = 3
MAX_CHANCE = 0.02
"""The highest accepted probability that a pattern fits unrelated failures by chance, over all
patterns tried.
"""
FALSE_MATCH_SHARE = 0.05
"""A pattern may match this many passing rows for each failed one, as long as none of them is
protected.
"""
MAX_LISTED = 4
MAX_VALUE_PAIRS = 400
MAX_TERMS = 3
TERMS_COMBINED = 20
RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
}
"""The relations between two knobs, the narrowest first."""


class Term(NamedTuple):
    """A condition that holds for every failed row."""

    text: str
    names: frozenset[str]
    passing: int
    """The passing rows that it holds for."""
    choices: float
    """How many conditions of its form there are: the more, the easier it is for one to fit by
    chance.
    """


class PatternFinder:
    """Finds conditions that match failed rows, and few `passing` rows.

    A condition never matches one of the first `protected` passing rows.
    """

    def __init__(self, passing: Sequence[Row], protected: int, names: Sequence[str]) -> None:
        self._names = [
            name for name in names if name.isidentifier() and not keyword.iskeyword(name)
        ]
        self._count = len(passing)
        self._all_rows = (1 << len(passing)) - 1
        self._protected = (1 << protected) - 1
        self._rows = {name: _rows_by_value(passing, name) for name in self._names}

    def pattern(self, failed: Sequence[Row]) -> str | None:
        """The simplest condition that holds for all the failed rows. None if none is convincing."""
        if len(failed) < MIN_MEMBERS:
            return None
        rows = {name: _rows_by_value(failed, name) for name in self._names}
        rows = {name: by_value for name, by_value in rows.items() if None not in by_value}
        terms = [term for name in rows for term in self._single_terms(name, list(rows[name]))]
        exact = self._best([(term,) for term in terms], len(failed), false_matches=0)
        if exact:
            return exact
        terms += self._relation_terms(rows)
        terms += self._pair_terms(rows)
        terms.sort(key=lambda term: (term.passing.bit_count(), term.choices))
        terms = [term for term in terms if term.passing != self._all_rows][:TERMS_COMBINED]
        groups: list[Sequence[Term]] = []
        for size in range(1, MAX_TERMS + 1):
            groups += itertools.combinations(terms, size)
        return self._best(groups, len(failed), false_matches=int(FALSE_MATCH_SHARE * len(failed)))

    def _best(
        self, groups: Sequence[Sequence[Term]], members: int, false_matches: int
    ) -> str | None:
        """The conjunction that fits with the fewest names, and then the least arithmetic.

        One that matches no passing row goes before any that does.
        """
        fitting = []
        for group in groups:
            matched = reduce(operator.and_, (term.passing for term in group))
            count = matched.bit_count()
            if count > false_matches or matched & self._protected:
                continue
            tried = math.prod(term.choices for term in group) / math.factorial(len(group))
            log_chance = _log_choose(members + count, members) - _log_choose(
                members + self._count, members
            )
            if log_chance + math.log(tried) <= math.log(MAX_CHANCE):
                ordered = sorted(group, key=lambda term: min(map(self._names.index, term.names)))
                text = " and ".join(term.text for term in ordered)
                fitting.append(
                    (count > 0, sum(len(term.names) for term in group), -len(group), tried, text)
                )
        return min(fitting)[-1] if fitting else None

    def _single_terms(self, name: str, seen: list[Any]) -> Iterator[Term]:
        """Conditions on one name that hold for each of the values `seen` among the failed rows."""
        rows = self._rows[name]
        values = {*rows, *seen} - {None}
        choices = len(self._names) * len(values)

        def term(text: str, holds: Callable[[Any], bool], ways: float) -> Term:
            return Term(
                f"{name} {text}",
                frozenset([name]),
                _union(rows[v] for v in values if holds(v)),
                ways,
            )

        if len(seen) == 1:
            yield term(f"== {seen[0]!r}", lambda value: value == seen[0], choices)
            return
        if not any(isinstance(value, str | bool) for value in values):
            yield term(f">= {min(seen)!r}", lambda value: value >= min(seen), 2 * choices)
            yield term(f"<= {max(seen)!r}", lambda value: value <= max(seen), 2 * choices)
        others = values.difference(seen)
        if len(others) == 1:
            yield term(f"!= {others.pop()!r}", seen.__contains__, 2.5 * choices)
        elif others and len(seen) <= MAX_LISTED:
            listed = sorted(seen, key=lambda value: (isinstance(value, str), value))
            yield term(
                f"in {listed!r}", seen.__contains__, 2 * choices * math.comb(len(values), len(seen))
            )

    def _relation_terms(self, failed: Mapping[str, Mapping[Any, int]]) -> Iterator[Term]:
        """For each two names, the narrowest relation that all failed rows have, such as A != B."""
        values = {name: {*failed[name], *self._rows[name]} - {None} for name in failed}
        varying = [name for name in values if len(values[name]) > 1]
        ways = math.comb(len(varying), 2) * len(RELATIONS)
        for a, b in itertools.combinations(varying, 2):
            if len(values[a]) * len(values[b]) > MAX_VALUE_PAIRS:
                continue
            seen = _rows_by_pair(failed[a], failed[b])
            for symbol in _relations_between(values[a], values[b]):
                holds = RELATIONS[symbol]
                if all(holds(*pair) for pair in seen):
                    passing = _rows_by_pair(self._rows[a], self._rows[b])
                    comparable = (pair for pair in passing if None not in pair)
                    matched = _union(passing[pair] for pair in comparable if holds(*pair))
                    yield Term(f"{a} {symbol} {b}", frozenset([a, b]), matched, ways)
                    break

    def _pair_terms(self, failed: Mapping[str, Mapping[Any, int]]) -> Iterator[Term]:
        """Conditions on two sizes, as limits usually are: a product, or a remainder."""
        values = {name: {*failed[name], *self._rows[name]} for name in failed}
        sizes = [
            name
            for name, own in values.items()
            if len(own) > 1 and all(type(v) is int and v > 0 for v in own)
        ]
        for a, b in itertools.combinations(sizes, 2):
            if len(values[a]) * len(values[b]) > MAX_VALUE_PAIRS:
                continue
            seen = _rows_by_pair(failed[a], failed[b])
            passing = _rows_by_pair(self._rows[a], self._rows[b])
            least = min(x * y for x, y in seen)
            names = frozenset([a, b])
            ways = len(sizes) ** 2
            larger = _union(rows for (x, y), rows in passing.items() if x * y >= least)
            yield Term(
                f"{a} * {b} >= {least}", names, larger, ways * (len(values[a]) + len(values[b]))
            )
            if all(x % y for x, y in seen):
                ragged = _union(rows for (x, y), rows in passing.items() if x % y)
                yield Term(f"{a} % {b} != 0", names, ragged, 2 * ways)
            if all(y % x for x, y in seen):
                ragged = _union(rows for (x, y), rows in passing.items() if y % x)
                yield Term(f"{b} % {a} != 0", names, ragged, 2 * ways)


def _relations_between(first: set[Any], second: set[Any]) -> list[str]:
    """The relations that make sense between two knobs, given their values."""
    if all(type(value) in (int, float) for value in first | second):
        return list(RELATIONS)
    if first & second:
        return ["==", "!="]
    return []


def _rows_by_value(rows: Sequence[Row], name: str) -> defaultdict[Any, int]:
    found: defaultdict[Any, int] = defaultdict(int)
    for index, row in enumerate(rows):
        found[row.get(name)] |= 1 << index
    return found


def _rows_by_pair(
    first: Mapping[Any, int], second: Mapping[Any, int]
) -> dict[tuple[int, int], int]:
    """The rows that have each pair of values, for the pairs that occur."""
    found = {}
    for x, rows_with_x in first.items():
        for y, rows_with_y in second.items():
            if rows_with_x & rows_with_y:
                found[x, y] = rows_with_x & rows_with_y
    return found


def _union(sets: Iterator[int]) -> int:
    return reduce(operator.or_, sets, 0)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
