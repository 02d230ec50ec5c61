"""Trains a model on studies and recordings (`ktui train`), and tests it on unseen shapes.

A pick's efficiency is the shape's best time over the pick's time, and 0 if the pick failed. Folds
are grouped by shape, or with one shape by source. Picks are made among the schedules that were
measured on the held-out shape. A guided study measures mostly good ones, which flatters the
figures; exhaustive and random studies do not.
"""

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
from ktui.search.offline.model_file import (
    Efficiency,
    Model,
    Source,
    Validation,
    Winner,
    model_matrix,
)
from ktui.search.surrogate.features import Features, FeatureSpec, field_values
from ktui.search.surrogate.gbdt import OFFLINE, Trees

FOLDS = 5
TOP = 5
_MAX_ROWS = 200_000
"""Past this, each shape gives its fastest results and a sample of the rest."""


class _ShapeResults(NamedTuple):
    """One source's results on one shape."""

    source: Prior
    fields: Fields
    results: ObservationTable


def train(
    sources: Sequence[Prior],
    features: Sequence[str] = (),
    folds: int = FOLDS,
    top: int = TOP,
    seed: int = 0,
) -> Model:
    """Fit a model to `sources`.

    It is not validated with fewer than two `folds`, or with nothing to hold out.
    """
    space = _joint_space(sources)
    tables = []
    for source in sources:
        tables += _results_by_shape(source, space)
    if space.cartesian == 1:
        raise InputError(
            "These sources hold a single schedule, so there is nothing to pick. Give a knob more "
            "values."
        )
    spec = _feature_spec(sources, space, tables, features)
    trainer = _Trainer(Features(spec), seed)
    listed = None
    if all(source.recorded for source in sources):
        # Recordings hold no rules, so only the schedules that they list are known to be valid.
        all_rows = np.concatenate([table.results.rows for table in tables])
        listed = np.unique(all_rows, axis=0).tolist()
    return Model(
        sources=[
            Source(source.name, source.device, source.recorded, len(source.observations))
            for source in sources
        ],
        spec=spec,
        order=[*spec.knobs, *spec.fields],
        features=trainer.features.names,
        units=sources[0].units,
        listed=listed,
        winners=_winners(sources[0], space, tables),
        validation=_validate(trainer, tables, folds, top),
        trees=trainer.fit(tables).text(),
    )


def _joint_space(sources: Sequence[Prior]) -> Space:
    """The space with every value that any source has. All sources must have the same knobs."""
    if not sources:
        raise InputError("There is nothing to train on. Name at least one study or recording.")
    first = sources[0]
    knobs = {name: list(values) for name, values in first.knobs.items()}
    for source in sources[1:]:
        unshared = source.knobs.keys() ^ first.knobs.keys()
        if unshared:
            name = min(unshared)
            has = source if name in source.knobs else first
            lacks = first if name in source.knobs else source
            raise InputError(
                f"{has.name} has the knob {name} and {lacks.name} does not. Train on one kernel "
                "at a time."
            )
        for name, values in source.knobs.items():
            knobs[name] += values
    return Space(knobs)


def _results_by_shape(source: Prior, space: Space) -> list[_ShapeResults]:
    """Sort a source's results by shape, and keep the shapes that have enough to learn from."""
    tables = [
        _ShapeResults(source, fields, ObservationTable(len(space.names)))
        for fields in source.shapes or [{}]
    ]
    for observation in source.observations:
        row = space.row(observation.config)
        if row is not None:
            tables[observation.shape].results.record(row, observation.time_ms)
    # A lone result is its shape's best by definition, however slow, and would teach only that.
    usable = [table for table in tables if table.results.passed and len(table.results) > 1]
    if not usable:
        raise InputError(
            f"{source.name} has no shape with two trials, one of them passed. Run it for longer "
            "first."
        )
    return usable


def _feature_spec(
    sources: Sequence[Prior],
    space: Space,
    tables: Sequence[_ShapeResults],
    more_features: Sequence[str],
) -> FeatureSpec:
    """What the model's features are made from. The first study gives the rules and expressions."""
    knobs = {name: list(values) for name, values in space.knobs.items()}
    fields = field_values([table.fields for table in tables])
    for text in more_features:
        parse(text).check_names([*knobs, *fields], "feature")
    studies = [source for source in sources if not source.recorded]
    if studies:
        described = studies[0]
        rules = described.rules
    else:
        described = sources[0]
        rules = []
    unknown_names: set[str] = set()
    for rule in rules:
        unknown_names |= parse(rule).names - {*knobs, *fields}
    if unknown_names:
        raise InputError(
            f"The rules use the shape field {min(unknown_names)}, which some of the sources lack. "
            "Leave those out."
        )
    features = list(dict.fromkeys([*described.features, *more_features]))
    return FeatureSpec(
        knobs, fields, rules, features, described.flops, described.bytes, described.grid
    )


def _winners(first: Prior, space: Space, tables: Sequence[_ShapeResults]) -> list[Winner]:
    """Each shape's fastest schedule, in the sources that are from the same device as `first`."""
    winners = []
    for source, fields, results in tables:
        is_same_device = bool(first.device) and source.device == first.device
        if source is first or is_same_device:
            (fastest,) = results.fastest(1)
            winners.append(Winner(fields, space.config(results.rows[fastest]), results.best_ms))
    return winners


class _Trainer(NamedTuple):
    """Fits trees that predict speed, relative to the best on the same shape."""

    features: Features
    seed: int

    def fit(self, tables: Sequence[_ShapeResults]) -> Trees:
        """Fit trees in which each shape counts the same, and fast schedules count most."""
        rng = np.random.default_rng(self.seed % 2**64)
        rows_per_shape = max(_MAX_ROWS // len(tables), 16)
        matrices = []
        targets = []
        weights = []
        for source, fields, results in tables:
            chosen = results.training_subset(rows_per_shape, rng)
            speeds = results.speeds[chosen]
            matrices.append(model_matrix(self.features, results.rows[chosen], fields, source.units))
            targets.append(speeds)
            weights.append((0.1 + speeds**2) / len(chosen))
        matrix = np.concatenate(matrices)
        target = np.concatenate(targets)
        weight = np.concatenate(weights)
        return Trees.fit(matrix, target, OFFLINE, self.seed, weight / weight.mean())

    def rank(self, trees: Trees, table: _ShapeResults) -> Floats:
        """The measured speeds of a shape's schedules, in the order in which `trees` pick them."""
        matrix = model_matrix(self.features, table.results.rows, table.fields, table.source.units)
        order = np.argsort(-trees.predict(matrix), kind="stable")
        return table.results.speeds[order]


def _validate(
    trainer: _Trainer, tables: Sequence[_ShapeResults], folds: int, top: int
) -> Validation | None:
    """Cross-validate: train without some shapes, and pick among the schedules measured on those.

    With only one shape, whole sources are held out. A pick that failed scores 0.
    """
    grouped_by = "shape"
    group_of_table = [shape_key(table.fields) for table in tables]
    if len(set(group_of_table)) == 1:
        grouped_by = "source"
        group_of_table = [str(index) for index in range(len(tables))]
    groups = sorted(set(group_of_table))
    folds = min(folds, len(groups))
    if folds < 2:
        return None
    shuffled = np.random.default_rng(trainer.seed % 2**64).permutation(len(groups))
    fold_of_group = dict(zip(groups, shuffled % folds, strict=True))

    top_1 = []
    top_k = []
    best_single = []
    for fold in range(folds):
        training = []
        held_out = []
        for table, group in zip(tables, group_of_table, strict=True):
            if fold_of_group[group] == fold:
                held_out.append(table)
            else:
                training.append(table)
        trees = trainer.fit(training)
        total_speeds = _total_speeds(training)
        for table in held_out:
            picked_speeds = trainer.rank(trees, table)
            top_1.append(picked_speeds[0])
            top_k.append(picked_speeds[:top].max())
            totals = [total_speeds[key] for key in row_keys(table.results.rows)]
            best_single.append(table.results.speeds[np.argmax(totals)])
    return Validation(
        grouped_by,
        len(groups),
        folds,
        top,
        _efficiency(top_1),
        _efficiency(top_k),
        _efficiency(best_single),
    )


def _efficiency(speeds: Sequence[float]) -> Efficiency:
    """Summarise the relative speeds of the picks on the held-out shapes."""
    return Efficiency(
        mean=float(np.mean(speeds)),
        p10=float(np.quantile(speeds, 0.1)),
        worst=float(np.min(speeds)),
    )


def _total_speeds(tables: Sequence[_ShapeResults]) -> dict[bytes, float]:
    """Each schedule's relative speed, summed over the shapes. 0 for one that none of them has."""
    totals: dict[bytes, float] = defaultdict(float)
    for table in tables:
        keys = row_keys(table.results.rows)
        for key, speed in zip(keys, table.results.speeds.tolist(), strict=True):
            totals[key] += speed
    return totals
