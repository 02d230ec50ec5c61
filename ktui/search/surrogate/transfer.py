"""Warm start: what studies from other devices, shapes and revisions say about today's schedules."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ktui.core.errors import InputError
from ktui.core.schedule import Fields, Value
from ktui.core.search_protocol import Prior, SearchSpec
from ktui.core.space.space import Rows, Space
from ktui.search.observations import Floats, ObservationTable
from ktui.search.surrogate.features import Features, FeatureSpec, field_values
from ktui.search.surrogate.gbdt import PRIOR, Trees

_MAX_ROWS = 4000
_MIN_ROWS_TO_JUDGE = 24
_CHANCE = 3.0
"""Standard errors of a correlation that luck can explain."""


def check_prior(prior: Prior, knobs: Mapping[str, Sequence[Value]]) -> None:
    """Raises InputError unless the prior can tell some of the problem's schedules from others."""
    if not any(observation.time_ms is not None for observation in prior.observations):
        raise InputError(f"The prior {prior.name} holds no trial that passed. Leave it out, or name another.")
    shared = [name for name in knobs if name in prior.knobs]
    if not shared:
        raise InputError(
            f"The prior {prior.name} does not fit this problem: its knobs are {_listing(list(prior.knobs))}, and the "
            f"problem's are {_listing(list(knobs))}. Name a study or recording of the same kernel."
        )
    clashes = [name for name in shared if not _comparable(prior.knobs[name], knobs[name])]
    if len(clashes) == len(shared):
        name = clashes[0]
        raise InputError(
            f"The prior {prior.name} does not fit this problem: its knob {name} takes {_listing(prior.knobs[name])}, "
            f"and the problem's takes {_listing(knobs[name])}. Name a study or recording of the same kernel."
        )


def _comparable(theirs: Sequence[Value], ours: Sequence[Value]) -> bool:
    """Numbers inform each other through their order; labels only where they are the same."""
    return bool(set(theirs) & set(ours)) or not any(isinstance(value, str) for value in (*theirs, *ours))


def _listing(values: Sequence[Value]) -> str:
    return ", ".join(map(str, values[:12])) + (", ..." if len(values) > 12 else "")


class PriorModel:
    """One prior's trees, over today's knobs. It predicts speed relative to the prior's own best."""

    def __init__(self, prior: Prior, spec: SearchSpec, shapes: Sequence[Fields]) -> None:
        check_prior(prior, spec.knobs)
        self._prior, self._spec = prior, spec
        self._shared = [n for n in spec.knobs if n in prior.knobs and _comparable(prior.knobs[n], spec.knobs[n])]
        # The prior's other values go after today's, so today's rows mean the same in the wider space.
        self._space = Space({n: [*spec.knobs[n], *(prior.knobs[n] if n in self._shared else ())] for n in spec.knobs})
        self._seen = np.array([name in self._shared for name in spec.knobs])
        self._shapes = prior.shapes or [{}]
        ours = field_values(shapes)
        fields = {name: values for name, values in field_values(self._shapes).items() if name in ours}
        knobs = {name: list(values) for name, values in self._space.knobs.items()}
        self._features = Features(
            FeatureSpec(knobs, fields, spec.rules, spec.features, spec.flops, spec.bytes, spec.grid)
        )

    def predict(self, rows: Rows, fields: Fields) -> Floats:
        assert self._trees is not None
        # A knob that the prior lacks is kept at the one value that it had in training.
        return self._trees.predict(self._features.matrix(rows * self._seen, fields, self._spec.units))

    @property
    def useful(self) -> bool:
        """False for a prior that cannot predict even its own results."""
        return self._trees is not None

    def leaders(self, count: int) -> Rows:
        """Each shape's best schedules, as far as today's knobs have their values."""
        rows = np.concatenate([ledger.rows[ledger.fastest(count)] for ledger in self._ledgers])
        sizes = [len(values) for values in Space(self._spec.knobs).knobs.values()]
        return rows[(rows < sizes).all(axis=1)]

    @cached_property
    def _ledgers(self) -> list[ObservationTable]:
        ledgers = [ObservationTable(len(self._space.names)) for _ in self._shapes]
        absent = self._space.config([0] * len(self._space.names))
        # Slowest first: where knobs that are gone today made the only difference, the best result stands.
        for seen in sorted(self._prior.observations, key=lambda seen: -(seen.time_ms or np.inf)):
            row = self._space.row(absent | {name: seen.config[name] for name in self._shared if name in seen.config})
            if row is not None and 0 <= seen.shape < len(ledgers):
                ledgers[seen.shape].record(row, seen.time_ms)
        return ledgers

    @cached_property
    def _trees(self) -> Trees | None:
        rng = np.random.default_rng(self._spec.seed % 2**64)
        matrices, speeds = [], []
        for ledger, fields in zip(self._ledgers, self._shapes, strict=True):
            places = ledger.digest(max(_MAX_ROWS // len(self._shapes), 32), rng)
            matrices.append(self._features.matrix(ledger.rows[places], fields, self._prior.units or self._spec.units))
            speeds.append(ledger.speeds[places])
        matrix, target = np.concatenate(matrices), np.concatenate(speeds)
        if len(target) < 2 or not matrix.shape[1] or np.ptp(target) == 0 or not _predictable(matrix, target, rng):
            return None
        return Trees.fit(matrix, target, PRIOR, self._spec.seed)


def _predictable(matrix: Floats, target: Floats, rng: np.random.Generator) -> bool:
    """Whether each half of the results predicts the other better than luck would. Too few pass untested."""
    if len(target) < _MIN_ROWS_TO_JUDGE:
        return True
    predicted = np.empty(len(target))
    first = rng.permutation(len(target)) % 2 == 0
    for half in (first, ~first):
        predicted[~half] = Trees.fit(matrix[half], target[half], PRIOR, 0).predict(matrix[~half]) - target[half].mean()
    return bool(np.ptp(predicted) > 0 and np.corrcoef(predicted, target)[0, 1] > _CHANCE / np.sqrt(len(target)))
