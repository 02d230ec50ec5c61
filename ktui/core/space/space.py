"""The space of schedules: knobs, their values, and the rules that a combination must meet."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import repeat
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktui.core.errors import InputError, did_you_mean
from ktui.core.expression import parse
from ktui.core.expression.syntax import quote
from ktui.core.expression.vectorized import as_column
from ktui.core.formatting import listing
from ktui.core.schedule import Config, Value, describe
from ktui.core.space.enumeration import KnobGroup, distinct, fits, independent_groups
from ktui.core.space.knobs import checked_knobs
from ktui.core.space.rule import Mask, Rows, Rule

__all__ = ["Count", "Rows", "RuleEffect", "Space"]

MAX_RULES = 1000
_BATCH_ROWS = 1 << 16
_NOT_LISTED = -1
_RECOUNTING_WORK = 100_000_000
"""Past this much work, a rule's effect is estimated from a sample instead of by a recount."""
_EFFECT_ROWS = 200
_EFFECT_CELLS = 256


class Count(NamedTuple):
    valid: int
    exact: bool


class RuleEffect(NamedTuple):
    rule: str
    removes: int
    """The combinations that break this rule."""
    removes_alone: int
    """The combinations that break only this rule: what dropping it would add to the space."""
    exact: bool
    is_condition: bool


class Space:
    """The valid schedules of one shape.

    A schedule is a `Config`, or a row of int32 indices into the knobs' values.

    Rules may mention `fields`, those of one shape. Where a rule cannot be evaluated, it does not
    hold. With `listed`, as for a recording, no other schedule is valid.
    """

    def __init__(
        self,
        knobs: Mapping[str, Sequence[Value]],
        rules: Sequence[str] = (),
        fields: Mapping[str, Value] = MappingProxyType({}),
        listed: Sequence[Config] | None = None,
    ) -> None:
        self.knobs = checked_knobs(knobs)
        self.names = tuple(self.knobs)
        self.sizes = tuple(map(len, self.knobs.values()))
        self.cartesian: int = math.prod(self.sizes)
        self.fields = dict(fields)
        for name in self.fields:
            if name in self.knobs:
                raise InputError(
                    f"{name} is both a knob and a field of a shape. Rename one of them."
                )
        self.rules = (rules,) if isinstance(rules, str) else tuple(rules)
        if len(self.rules) > MAX_RULES:
            raise InputError(
                f"There are {len(self.rules):,} rules, and the limit is {MAX_RULES:,}. Merge some."
            )
        for rule in self.rules:
            parse(rule).check_names([*self.names, *self.fields])
        self._listed = listed
        self._exclusions: tuple[str, ...] = ()

    @property
    def depends_on_shape(self) -> bool:
        return any(not parse(rule).names.isdisjoint(self.fields) for rule in self.rules)

    def excluding(self, conditions: Sequence[str]) -> "Space":
        """This space less the schedules for which a condition holds.

        One that cannot be evaluated removes nothing.
        """
        other = self._with_rules(self.rules)
        other._exclusions = (*self._exclusions, *conditions)
        return other

    def _with_rules(self, rules: tuple[str, ...]) -> "Space":
        other = copy(self)
        other.rules = rules
        for stale in ("_rules", "_groups", "_rows"):
            vars(other).pop(stale, None)
        return other

    def config(self, row: Sequence[int] | Rows) -> Config:
        indices = row.tolist() if isinstance(row, np.ndarray) else row
        return {
            name: values[index]
            for (name, values), index in zip(self.knobs.items(), indices, strict=True)
        }

    def row(self, config: Mapping[str, Value]) -> Rows | None:
        """`config` as a row; None unless it gives exactly the knobs, each a listed value.

        Rules are not checked.
        """
        indices = self._indices(config)
        return None if indices is None else np.array(indices, np.int32)

    def keys(self, rows: Rows) -> NDArray[Any]:
        """Each row's rank among all combinations, as Python ints if int64 is too small."""
        keys = np.zeros(len(rows), np.int64 if self.cartesian < 2**63 else object)
        for axis, size in enumerate(self.sizes):
            if size > 1:
                keys = keys * size + rows[:, axis].astype(keys.dtype)
        return keys

    def valid(self, rows: Rows) -> Mask:
        keep = np.ones(len(rows), bool)
        if self._listed is not None:
            _, known = self._recorded
            keys = self.keys(rows)
            keep = np.searchsorted(known, keys, "right") > np.searchsorted(known, keys, "left")
        for rule in self._rules:
            keep &= rule.holds([rows[:, axis] for axis in rule.axes])
        return keep

    def why_not(self, config: Mapping[str, Value]) -> str | None:
        """One sentence on why `config` is not in the space, or None if it is."""
        for name in config:
            if name not in self.knobs:
                return f"There is no knob {name}. {did_you_mean(name, self.names)}"
        for name, values in self.knobs.items():
            if name not in config:
                return f"The knob {name} has no value. Give it one of {listing(values, 20)}."
            if self._index(name, config[name]) is None:
                return (
                    f"{name}={config[name]} is not among the knob's values, which are "
                    f"{listing(values, 20)}."
                )
        rows = np.array([self._indices(config)], np.int32)
        scope = {**self.fields, **self.config(rows[0])}
        for rule in map(parse, self.rules):
            if not rule.holds(scope):
                used = describe(
                    {name: value for name, value in scope.items() if name in rule.names}
                )
                where = f" for {used}" if used else ""
                return f"The rule {quote(rule.text)} does not hold{where}."
        if self._listed is not None and not self.valid(rows)[0]:
            return "The recording does not hold this schedule."
        return None

    def rows(self) -> Rows | None:
        """Every valid row in lexicographic order, read-only.

        None past `enumeration.MAX_ROWS` or `MAX_CELLS`.
        """
        return self._rows

    def batches(self) -> Iterator[Rows]:
        """Every valid row once, in a fixed order and bounded memory, however many there are."""
        rows = self.rows()
        if rows is not None:
            for start in range(0, len(rows), _BATCH_ROWS):
                yield rows[start : start + _BATCH_ROWS]
            return
        whole = KnobGroup(range(len(self.sizes)), self.sizes, self._rules)
        yield from (batch[:, np.argsort(whole.axes)] for batch in whole.batches())

    def sample(self, rng: np.random.Generator, n: int) -> Rows:
        """Up to `n` distinct valid rows, near uniform.

        Fewer only where no more exist or can be found.
        """
        rows = self.rows()
        if rows is not None:
            return rows[rng.choice(len(rows), min(n, len(rows)), replace=False)]
        found = np.zeros((0, len(self.sizes)), np.int32)
        while len(found) < n:
            missing = n - len(found)
            drawn = np.empty((missing, len(self.sizes)), np.int32)
            for group in self._groups:
                part = group.sample(rng, missing)
                if not len(part):
                    return found
                drawn[:, group.axes] = rng.permutation(part)
            found = distinct(np.concatenate([found, drawn]))
            if n - len(found) > missing // 2:
                break  # Most draws were repeats, so more draws would find little.
        return found

    def count(self) -> Count:
        if self._listed is not None:
            return Count(int(self.valid(self._recorded[0]).sum()), exact=True)
        if any(group.rows is not None and not len(group.rows) for group in self._groups):
            return Count(0, exact=True)
        exact = all(group.rows is not None for group in self._groups)
        return Count(math.prod(group.count for group in self._groups), exact)

    def count_patiently(self) -> Count:
        """Like `count`, but it may spend seconds to be exact."""
        quick = self.count()
        if quick.exact:
            return quick
        total = 1
        for group in self._groups:
            count = group.count_one_by_one()
            if count is None:
                return quick
            total *= count
        return Count(total, exact=True)

    def require_nonempty(self) -> None:
        """Raise an InputError that names the rule at fault, if no schedule is valid."""
        count = self.count()
        if count.valid:
            return
        if not self.rules or self._listed == []:
            raise InputError("The recording holds no schedule.")
        if count.exact:
            verdict = "No schedule meets"
        else:
            verdict = "A long random search found no schedule that meets"
        shape = f" for the shape {describe(self.fields, ',')}" if self.fields else ""

        for rule in self.rules:
            if len(self.rules) == 1 or self._is_emptied_by((rule,)):
                raise InputError(f"{verdict} the rule {quote(rule)}{shape}. {self._remedy(rule)}")
        last = 1
        while not self._is_emptied_by(self.rules[: last + 1]):
            last += 1
        raise InputError(
            f"{verdict} the rule {quote(self.rules[last])} together with the rules before "
            f"it{shape}. Loosen one of them, or give the knobs more values."
        )

    def _is_emptied_by(self, rules: tuple[str, ...]) -> bool:
        return self._with_rules(rules).count().valid == 0

    def _remedy(self, rule: str) -> str:
        try:
            parse(rule).evaluate({**self.fields, **self.config([0] * len(self.sizes))})
        except InputError as error:
            return str(error)
        return "Loosen it, or give its knobs more values."

    def rule_effects(self) -> list[RuleEffect]:
        """How many combinations each rule removes."""
        everything = self._with_rules(()).count()
        valid = self.count()
        sample = np.zeros((0, len(self.sizes)), np.int32)
        recounting_work = len(self.rules) * sum(group.work for group in self._groups)
        if recounting_work > _RECOUNTING_WORK and self._listed is None:
            sample = self.sample(np.random.default_rng(0), _EFFECT_ROWS)

        effects = []
        for at, rule in enumerate(self.rules):
            alone = self._with_rules((rule,)).count()
            if len(sample):
                gained = int(valid.valid * self._gain_without(at, sample))
                without = Count(valid.valid + gained, exact=False)
            else:
                without = self._with_rules(self.rules[:at] + self.rules[at + 1 :]).count()
            removes = max(everything.valid - alone.valid, 0)
            removes_alone = min(max(without.valid - valid.valid, 0), removes)
            exact = valid.exact and alone.exact and without.exact
            effects.append(
                RuleEffect(rule, removes, removes_alone, exact, parse(rule).is_condition)
            )
        return effects

    def _gain_without(self, at: int, sample: Rows) -> float:
        """Estimate the share by which the space grows without rule number `at`.

        It varies the rule's knobs in each valid row of `sample`, and counts the variants that
        only this rule rejects.
        """
        first = sum(len(parse(rule).conjuncts) for rule in self.rules[:at])
        own_parts = self._rules[first : first + len(parse(self.rules[at]).conjuncts)]
        axes = sorted({axis for part in own_parts for axis in part.axes})
        sizes = [self.sizes[axis] for axis in axes]
        cells = math.prod(sizes)
        if cells <= _EFFECT_CELLS:
            varied = np.indices(sizes).reshape(len(axes), 1, cells)
        else:
            rng = np.random.default_rng(0)
            draws = (len(sample), _EFFECT_CELLS)
            varied = np.array([rng.integers(size, size=draws) for size in sizes])

        # Each column broadcasts to (sampled rows, variants).
        columns = dict(enumerate(sample.T[:, :, None]))
        columns.update(zip(axes, varied, strict=True))
        meets_own = np.ones((len(sample), varied.shape[2]), bool)
        meets_others = meets_own.copy()
        for part in self._rules:
            if set(part.axes).isdisjoint(axes):
                continue
            holds = part.holds([columns[axis] for axis in part.axes])
            if part in own_parts:
                meets_own &= holds
            else:
                meets_others &= holds
        gained = (meets_others & ~meets_own).sum(axis=1)
        kept = (meets_others & meets_own).sum(axis=1)
        return float(np.mean(gained / np.maximum(kept, 1)))

    @cached_property
    def _value_indices(self) -> dict[str, dict[Any, int]]:
        """For each knob, the index of each value, keyed both with and without the value's type.

        So 1, 1.0 and True are told apart where several are listed, and match each other otherwise.
        """
        by_knob = {}
        for name, values in self.knobs.items():
            indices: dict[Any, int] = {}
            for at, value in enumerate(values):
                indices[value] = at
                indices[type(value), value] = at
            by_knob[name] = indices
        return by_knob

    def _index(self, name: str, value: Value | None) -> int | None:
        indices = self._value_indices[name]
        try:
            return indices.get((type(value), value), indices.get(value))
        except TypeError:
            return None

    def _index_column(self, name: str, configs: Sequence[Config]) -> Rows:
        """Like `_index` for one knob of many configs, with _NOT_LISTED in place of None."""
        indices = self._value_indices[name]
        values = [config.get(name) for config in configs]
        by_value = map(indices.get, values, repeat(_NOT_LISTED))
        typed_values = zip(map(type, values), values, strict=True)
        by_type_or_else_value = map(indices.get, typed_values, by_value)
        return np.fromiter(by_type_or_else_value, np.int32, len(values))

    def _indices(self, config: Mapping[str, Value]) -> list[int | None] | None:
        indices = [self._index(name, config.get(name)) for name in self.names]
        return indices if len(config) == len(indices) and None not in indices else None

    @cached_property
    def _rules(self) -> list[Rule]:
        """The rules, split at each top-level `and`, and then the exclusions."""
        values = {name: as_column(listed) for name, listed in self.knobs.items()}
        rules = []
        for text in self.rules:
            for part in parse(text).conjuncts:
                rules.append(Rule(part, values, self.fields))
        for text in self._exclusions:
            rules.append(Rule(parse(text), values, self.fields, negated=True))
        return rules

    @cached_property
    def _groups(self) -> list[KnobGroup]:
        return independent_groups(self.sizes, self._rules)

    @cached_property
    def _recorded(self) -> tuple[Rows, NDArray[Any]]:
        """The recording's rows and their keys, in order."""
        configs = [config for config in self._listed or () if len(config) == len(self.names)]
        rows = np.empty((len(configs), len(self.names)), np.int32)
        for axis, name in enumerate(self.names):
            rows[:, axis] = self._index_column(name, configs)
        rows = rows[(rows != _NOT_LISTED).all(axis=1)]
        keys, firsts = np.unique(self.keys(rows), return_index=True)
        return rows[firsts], keys

    @cached_property
    def _rows(self) -> Rows | None:
        if self._listed is None:
            rows = self._product()
        else:
            recorded, _ = self._recorded
            rows = recorded[self.valid(recorded)]
        if rows is not None:
            rows.flags.writeable = False
        return rows

    def _product(self) -> Rows | None:
        """Every combination of the groups' valid rows, in order. None if they are too many."""
        knob_count = len(self.sizes)
        parts = [group.rows for group in self._groups if group.rows is not None]
        total = math.prod(map(len, parts))
        if total == 0:
            return np.empty((0, knob_count), np.int32)
        if len(parts) < len(self._groups) or not fits(total, knob_count):
            return None
        rows = np.empty((total, knob_count), np.int32)
        repeats = total
        for group, part in zip(self._groups, parts, strict=True):
            # Each of the group's rows is repeated for every combination of the later groups.
            repeats //= len(part)
            blocks = rows.reshape(-1, len(part), repeats, knob_count)
            blocks[..., group.axes] = part[:, None, :]
        return rows.take(np.argsort(self.keys(rows)), axis=0)
