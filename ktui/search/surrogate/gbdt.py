"""Gradient-boosted trees: the one module that talks to LightGBM, which it imports on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ktui.search.observations import Floats

if TYPE_CHECKING:
    from lightgbm import Booster


class Growth(NamedTuple):
    trees: int
    leaves: int
    rate: float
    rows_per_leaf: int = 2


ONLINE = Growth(trees=25, leaves=12, rate=0.2)
"""For a study's own trials: few rows, refitted often."""
PRIOR = Growth(trees=80, leaves=16, rate=0.12)
OFFLINE = Growth(trees=400, leaves=48, rate=0.04, rows_per_leaf=3)


class Trees:
    def __init__(self, booster: Booster) -> None:
        self._booster = booster

    @classmethod
    def fit(cls, matrix: Floats, target: Floats, growth: Growth, seed: int, weights: Floats | None = None) -> Trees:
        import lightgbm

        settings = {
            "objective": "l2",
            "num_leaves": growth.leaves,
            "learning_rate": growth.rate,
            "min_data_in_leaf": growth.rows_per_leaf,
            "min_data_in_bin": 1,
            "max_bin": 63,
            "feature_fraction": 0.5,
            "feature_pre_filter": False,
            "extra_trees": True,
            # One thread repeats exactly, and leaves the other cores to compilers and to kernels being timed.
            "num_threads": 1,
            "force_col_wise": True,
            "seed": seed % 2**31,
            "verbose": -1,
        }
        data = lightgbm.Dataset(matrix, target, weight=weights)
        return cls(lightgbm.train(settings, data, growth.trees, keep_training_booster=True))

    def text(self) -> str:
        return self._booster.model_to_string()

    def predict(self, matrix: Floats) -> Floats:
        if not len(matrix):
            return np.zeros(0)
        return np.asarray(self._booster.predict(np.ascontiguousarray(matrix), num_threads=1), float)

    def gains(self) -> Floats:
        return np.asarray(self._booster.feature_importance("gain"), float)
