"""Fits a model to studies and recordings, and measures how good its picks are on shapes that it has not seen."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ktui.core.errors import InputError
from ktui.core.expression import parse
from ktui.core.schedule import Fields, shape_key
from ktui.core.search_protocol import Prior
from ktui.core.space.space import Space
from ktui.search.observations import Floats, ObservationTable, row_keys
from ktui.search.offline.model_file import Efficiency, Model, Source, Validation, Winner, model_matrix
from ktui.search.surrogate.features import Features, FeatureSpec, field_values
from ktui.search.surrogate.gbdt import OFFLINE, Trees

FOLDS = 5
TOP = 5
_MAX_ROWS = 200_000
"""Past this, each shape gives its fastest results and a sample of the rest."""


class _Table(NamedTuple):
    """One source's results on one shape."""

    source: Prior
    fields: Fields
    ledger: ObservationTable


def train(
    sources: Sequence[Prior], features: Sequence[str] = (), folds: int = FOLDS, top: int = TOP, seed: int = 0
) -> Model:
    """With fewer than two `folds`, or nothing to hold out, the model has no validation."""
    space = _joint_space(sources)
    tables = [table for source in sources for table in _tables(source, space)]
    fields = field_values([table.fields for table in tables])
    knobs = {name: list(values) for name, values in space.knobs.items()}
    if space.cartesian == 1:
        raise InputError(
            "These sources hold a single schedule, so there is nothing to choose. Give a knob more values."
        )
    for text in features:
        parse(text).check_names([*knobs, *fields], "feature")
    first = sources[0]
    ruled = next((source for source in sources if not source.recorded), None)
    rules = ruled.rules if ruled else []
    for name in sorted({name for rule in rules for name in parse(rule).names} - {*knobs, *fields}):
        raise InputError(f"The rules use the shape field {name}, which some of the sources lack. Leave those out.")
    described = ruled or first
    features = list(dict.fromkeys([*described.features, *features]))
    spec = FeatureSpec(knobs, fields, rules, features, described.flops, described.bytes, described.grid)
    learner = _Learner(Features(spec), seed)
    listed = None if ruled else np.unique(np.concatenate([table.ledger.rows for table in tables]), axis=0).tolist()
    return Model(
        sources=[Source(s.name, s.device, s.recorded, len(s.observations)) for s in sources],
        spec=spec,
        order=[*knobs, *fields],
        features=learner.features.names,
        units=first.units,
        listed=listed,
        winners=[
            Winner(table.fields, space.config(table.ledger.rows[table.ledger.fastest(1)[0]]), table.ledger.best_ms)
            for table in tables
            if table.source is first or (first.device and table.source.device == first.device)
        ],
        validation=_validate(learner, tables, folds, top),
        trees=learner.fit(tables).text(),
    )


def _joint_space(sources: Sequence[Prior]) -> Space:
    if not sources:
        raise InputError("There is nothing to train on. Name at least one study or recording.")
    first = sources[0]
    for source in sources[1:]:
        for name in sorted(source.knobs.keys() ^ first.knobs.keys()):
            has, lacks = (source, first) if name in source.knobs else (first, source)
            raise InputError(
                f"{has.name} has the knob {name} and {lacks.name} does not. Train on one kernel at a time."
            )
    return Space({name: [value for source in sources for value in source.knobs[name]] for name in first.knobs})


def _tables(source: Prior, space: Space) -> list[_Table]:
    tables = [_Table(source, fields, ObservationTable(len(space.names))) for fields in source.shapes or [{}]]
    for seen in source.observations:
        if (row := space.row(seen.config)) is not None:
            tables[seen.shape].ledger.record(row, seen.time_ms)
    # A lone result is its shape's best by definition, however slow, and would teach only that.
    if not (usable := [table for table in tables if table.ledger.passed and len(table.ledger) > 1]):
        raise InputError(f"{source.name} has no shape with two trials, one of them passed. Run it for longer first.")
    return usable


class _Learner(NamedTuple):
    features: Features
    seed: int

    def fit(self, tables: Sequence[_Table]) -> Trees:
        rng = np.random.default_rng(self.seed % 2**64)
        matrices, speeds, weights = [], [], []
        for table in tables:
            places = table.ledger.digest(max(_MAX_ROWS // len(tables), 16), rng)
            matrices.append(model_matrix(self.features, table.ledger.rows[places], table.fields, table.source.units))
            speeds.append(table.ledger.speeds[places])
            # Each shape counts the same, and errors among the fast schedules count most.
            weights.append((0.1 + speeds[-1] ** 2) / len(places))
        weight = np.concatenate(weights)
        return Trees.fit(np.concatenate(matrices), np.concatenate(speeds), OFFLINE, self.seed, weight / weight.mean())

    def predict(self, trees: Trees, table: _Table) -> Floats:
        return trees.predict(model_matrix(self.features, table.ledger.rows, table.fields, table.source.units))


def _validate(learner: _Learner, tables: Sequence[_Table], folds: int, top: int) -> Validation | None:
    """Picks are made among the schedules measured on the held-out shape. One that failed there scores 0."""
    grouped_by, keys = "shape", [shape_key(table.fields) for table in tables]
    if len(set(keys)) == 1:
        grouped_by, keys = "source", [str(at) for at in range(len(tables))]
    groups = sorted(set(keys))
    if (folds := min(folds, len(groups))) < 2:
        return None
    fold_of = dict(
        zip(groups, np.random.default_rng(learner.seed % 2**64).permutation(len(groups)) % folds, strict=True)
    )
    scores = []
    for fold in range(folds):
        taught = [table for table, key in zip(tables, keys, strict=True) if fold_of[key] != fold]
        trees, totals = learner.fit(taught), _total_speeds(taught)
        for table in (table for table, key in zip(tables, keys, strict=True) if fold_of[key] == fold):
            speeds = table.ledger.speeds
            ranked = speeds[np.argsort(-learner.predict(trees, table), kind="stable")]
            single = speeds[np.argmax([totals[key] for key in row_keys(table.ledger.rows)])]
            scores.append((ranked[0], ranked[:top].max(), single))
    top_1, top_k, best_single = (efficiency(column) for column in np.array(scores).T)
    return Validation(grouped_by, len(groups), folds, top, top_1, top_k, best_single)


def _total_speeds(tables: Sequence[_Table]) -> dict[bytes, float]:
    totals: dict[bytes, float] = defaultdict(float)
    for table in tables:
        for key, speed in zip(row_keys(table.ledger.rows), table.ledger.speeds.tolist(), strict=True):
            totals[key] += speed
    return totals


def efficiency(scores: Floats) -> Efficiency:
    return Efficiency(float(scores.mean()), float(np.quantile(scores, 0.1)), float(scores.min()))
