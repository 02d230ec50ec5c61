"""One model of speed over all knobs and shapes: trees, a Gaussian process, and whatever the priors have to say."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ktui.core.expression import parse
from ktui.core.search_protocol import SearchSpec
from ktui.core.space.space import Rows
from ktui.search.candidate_pool import Frontier
from ktui.search.observations import Floats, row_keys
from ktui.search.surrogate.features import Features, FeatureSpec, field_values
from ktui.search.surrogate.gaussian_process import GaussianProcess
from ktui.search.surrogate.gbdt import ONLINE, Trees
from ktui.search.surrogate.transfer import PriorModel

SETTLING_TRIALS = 3
"""Until a shape has this many results its best may be poor, and speeds relative to it would mislead the others."""
_PROCESS_ROWS = 256
_TREE_ROWS = 2000
_ROWS_PER_SHAPE = 8
"""With less room than this for each shape, only the nearest shapes teach."""
_MAX_PENDING = 64
_MAX_OPINIONS = 200_000
_TREE_SHARE = 0.3
_IRREGULAR_COST = 0.3
"""Standard deviations of merit that a size which is no power of two is expected to lose, until results say more."""
_IRREGULAR_SPREAD = 0.1
_PRIOR_WEIGHT = 0.4
_PRIOR_SPREAD = 0.5
_CONTEXT_WEIGHT = 2.0
_OPINION_WEIGHT = 0.5
_WEIGHTS = {"position": 0.7, "alignment": 0.2, "label": 0.25}


class Forecast(NamedTuple):
    """`mean` and `deviation` are merit, and `speed` a ratio, relative to the shape's best so far."""

    mean: Floats
    deviation: Floats
    speed: Floats


class _Lesson(NamedTuple):
    """Some results of one shape."""

    frontier: Frontier
    rows: Rows
    speeds: Floats


def merit(speeds: Floats) -> Floats:
    """What the models learn, standardised: speed, plus a rank that spreads out the leaders however close they are."""
    ordered = np.sort(speeds)
    ranks = (np.searchsorted(ordered, speeds, "left") + np.searchsorted(ordered, speeds, "right")) / (2 * len(speeds))
    return _standard(_standard(speeds) + _standard(-np.log1p(-ranks)))


def _standard(values: Floats) -> Floats:
    standard: Floats = (values - values.mean()) / (values.std() + 1e-9)
    return standard


class Surrogate:
    def __init__(self, spec: SearchSpec, frontiers: Sequence[Frontier], rng: np.random.Generator) -> None:
        self._spec, self._frontiers, self._rng = spec, frontiers, rng
        shapes = [frontier.shape.fields for frontier in frontiers]
        knobs = {name: list(values) for name, values in frontiers[0].space.knobs.items()}
        fields = field_values(shapes)
        for feature in spec.features:
            parse(feature).check_names([*knobs, *(name for shape in shapes for name in shape)], "feature")
        self.features = Features(
            FeatureSpec(knobs, fields, spec.rules, spec.features, spec.flops, spec.bytes, spec.grid)
        )
        self.traits = self.features.traits
        self._shape_places = np.nan_to_num([self.features.shape_place(shape) for shape in shapes])
        self._all_priors = [PriorModel(prior, spec, shapes) for prior in spec.priors]
        self._opinions: list[dict[bytes, Floats]] = [{} for _ in frontiers]
        self._process: GaussianProcess | None = None
        self._trees: Trees | None = None
        self._tree_scale = (np.zeros(1), np.zeros(1))
        self._trees_version = self._process_version = 0

    @property
    def priors(self) -> list[PriorModel]:
        return [prior for prior in self._all_priors if prior.useful]

    def opinions(self, frontier: Frontier, rows: Rows) -> Floats:
        """The speed that each useful prior expects of each row. Priors never change, so answers are kept."""
        priors, known = self.priors, self._opinions[frontier.index]
        if not priors or not len(rows):
            return np.empty((len(rows), len(priors)))
        if len(known) * len(self._frontiers) > _MAX_OPINIONS:
            known.clear()
        keys = row_keys(rows)
        if new := [at for at, key in enumerate(keys) if key not in known]:
            answers = np.column_stack([prior.predict(rows[new], frontier.shape.fields) for prior in priors])
            known.update(zip((keys[at] for at in new), answers, strict=True))
        return np.array([known[key] for key in keys])

    def teachers(self, focus: Frontier, count: int) -> list[Frontier]:
        """The shapes with results to learn from that are most like `focus`, which may be among them."""
        distances = np.abs(self._shape_places - self._shape_places[focus.index]).sum(axis=1)
        distances[focus.index] = -1
        nearest = (self._frontiers[at] for at in np.argsort(distances, kind="stable"))
        return list(
            islice((f for f in nearest if (f is focus or len(f.ledger) >= SETTLING_TRIALS) and f.ledger.passed), count)
        )

    def importance(self) -> dict[str, float]:
        return self.features.credit(self._trees.gains()) if self._trees else {}

    def forecast(self, frontier: Frontier, rows: Rows) -> Forecast:
        version = sum(each.ledger.version for each in self._frontiers)
        lessons = self._lessons(frontier, _PROCESS_ROWS)
        speeds = np.concatenate([lesson.speeds for lesson in lessons])
        target = merit(speeds)
        pending = frontier.pending_rows[-_MAX_PENDING:]
        parts = [*((lesson.frontier, lesson.rows) for lesson in lessons), (frontier, pending), (frontier, rows)]
        places, trends = self._places(parts, len(target))
        if self._process is None:
            self._process = GaussianProcess(self._typical_weights(places.shape[1]), *self._trend_beliefs())
        known = slice(len(target))
        if version - self._process_version >= max(version // 25, 1):
            self._process.adapt(places[known], trends[known], target, steps=4)
            self._process_version = version
        own = len(lessons[-1].rows) if lessons[-1].frontier is frontier else 0
        mean, deviation = self._process.predict(places, trends, target, own, len(pending))
        if self._trees is None or version - self._trees_version >= min(max(version // 25, 3), 100):
            self._trees, self._trees_version = self._grow(frontier), version
        # The trees learn from more results than the process, so their scale is matched to its through speed.
        order = np.argsort(speeds)
        by_trees = self._trees.predict(self._columns(frontier, rows))
        by_trees = np.interp(np.interp(by_trees, *self._tree_scale), speeds[order], target[order])
        mean += _TREE_SHARE * (by_trees - mean)
        return Forecast(mean - target.max(), deviation, np.interp(mean, target[order], speeds[order]))

    def _grow(self, frontier: Frontier) -> Trees:
        lessons = self._lessons(frontier, _TREE_ROWS)
        speeds = np.concatenate([lesson.speeds for lesson in lessons])
        target, order = merit(speeds), np.argsort(speeds)
        self._tree_scale = (target[order], speeds[order])
        matrix = np.concatenate([self._columns(lesson.frontier, lesson.rows) for lesson in lessons])
        return Trees.fit(matrix, target, ONLINE, int(self._rng.integers(2**31)))

    def _columns(self, frontier: Frontier, rows: Rows) -> Floats:
        matrix = self.features.matrix(rows, frontier.shape.fields, self._spec.units)
        return np.column_stack([matrix, self.opinions(frontier, rows)])

    def _lessons(self, focus: Frontier, limit: int) -> list[_Lesson]:
        """About `limit` results. Half the room is kept for the shape in question, which comes last."""
        teachers = sorted(
            self.teachers(focus, limit // _ROWS_PER_SHAPE) or [focus], key=lambda f: (f is not focus, len(f.ledger))
        )
        others = sum(len(f.ledger) for f in teachers if f is not focus)
        lessons = []
        for at, teacher in enumerate(teachers):
            room = max(limit // 2, limit - others) if teacher is focus else limit // (len(teachers) - at)
            if room > 0:
                places = teacher.ledger.digest(room, self._rng)
                lessons.append(_Lesson(teacher, teacher.ledger.rows[places], teacher.ledger.speeds[places]))
                limit -= len(places)
        return lessons[::-1]

    def _places(self, parts: Sequence[tuple[Frontier, Rows]], known: int) -> tuple[Floats, Floats]:
        """Where the rows lie for the process, and the columns that it may follow in a straight line."""
        rows = np.concatenate([rows for _, rows in parts])
        context = np.concatenate([self.features.context(rows, frontier.shape.fields) for frontier, rows in parts])
        context = np.nan_to_num(context, posinf=0, neginf=0)
        opinions = np.concatenate([self.opinions(frontier, rows) for frontier, rows in parts])
        consensus = opinions.mean(axis=1, keepdims=True) if opinions.shape[1] else opinions
        places = np.column_stack(
            [self.traits.matrix(rows), (context - context[0]) / (np.ptp(context, axis=0) + 1e-9), consensus]
        )
        trends = np.column_stack([self.traits.irregularity(rows), opinions / (opinions.std(axis=0) + 1e-9)])
        return places, trends - trends[:known].mean(axis=0)

    def _typical_weights(self, width: int) -> list[float]:
        weights, opinion = [_WEIGHTS[trait.kind] for trait in self.traits.traits], [_OPINION_WEIGHT][: len(self.priors)]
        return weights + [_CONTEXT_WEIGHT] * (width - len(weights) - len(opinion)) + opinion

    def _trend_beliefs(self) -> tuple[list[float], list[float]]:
        """The expected slope along each trend, and by how much results may move it: a misleading prior is outgrown."""
        count = len(self.priors)
        slopes = [-_IRREGULAR_COST] + [_PRIOR_WEIGHT / max(count, 1)] * count
        return slopes, [_IRREGULAR_SPREAD] + [_PRIOR_SPREAD / max(count, 1)] * count
