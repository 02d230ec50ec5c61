"""Trains gradient-boosted decision trees.

This is the only module that uses LightGBM, imported on first use.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from threading import Thread
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ktui.search.observations import Floats

if TYPE_CHECKING:
    from lightgbm import Booster


class Settings(NamedTuple):
    """How many trees are fitted, and how large."""

    trees: int
    leaves: int
    learning_rate: float
    rows_per_leaf: int = 2


ONLINE = Settings(trees=20, leaves=10, learning_rate=0.25)
"""For a study's own trials: few rows, refitted often."""
PRIOR = Settings(trees=80, leaves=16, learning_rate=0.12)
OFFLINE = Settings(trees=400, leaves=48, learning_rate=0.04, rows_per_leaf=3)


@cache
def import_in_background() -> None:
    """Start importing LightGBM in a thread, so that the first fit does not hold up a trial.

    The import takes up to 2 s where scikit-learn is installed, since LightGBM imports that too.
    """
    Thread(target=import_module, args=("lightgbm",), name="import lightgbm").start()


class Trees:
    """A fitted LightGBM regression."""

    def __init__(self, booster: Booster) -> None:
        self._booster = booster

    @classmethod
    def fit(
        cls,
        matrix: Floats,
        target: Floats,
        settings: Settings,
        seed: int,
        weights: Floats | None = None,
    ) -> Trees:
        """Fit trees that predict `target` from the rows of `matrix`."""
        import lightgbm

        parameters = {
            "objective": "l2",
            "num_leaves": settings.leaves,
            "learning_rate": settings.learning_rate,
            "min_data_in_leaf": settings.rows_per_leaf,
            "min_data_in_bin": 1,
            "max_bin": 63,
            "feature_fraction": 0.5,
            "feature_pre_filter": False,
            "extra_trees": True,
            # One thread repeats exactly, and leaves the other cores to compilers and to kernels
            # being timed.
            "num_threads": 1,
            "force_col_wise": True,
            "seed": seed % 2**31,
            "verbose": -1,
        }
        data = lightgbm.Dataset(matrix, target, weight=weights)
        booster = lightgbm.train(parameters, data, settings.trees, keep_training_booster=True)
        return cls(booster)

    def text(self) -> str:
        """The trees in LightGBM's text format."""
        return self._booster.model_to_string()

    def predict(self, matrix: Floats) -> Floats:
        """A prediction for each row of `matrix`."""
        if not len(matrix):
            return np.zeros(0)
        predictions = self._booster.predict(np.ascontiguousarray(matrix), num_threads=1)
        return np.asarray(predictions, float)
