import numpy as np
import pytest

from ktui.search.surrogate.gaussian_process import GaussianProcess, Points, Trend

RESULTS = 12
PASSED = 10


def test_adding_trials_in_flight_gives_what_solving_afresh_does():
    rng = np.random.default_rng(0)
    process = GaussianProcess([1.0] * 3, [Trend(2, 0.1, 0.3)])
    points = Points(rng.random((40, 3)), rng.normal(size=(40, 2)))
    values = rng.normal(size=RESULTS)

    updated = process.predict(points, values, PASSED, PASSED, pending=0)
    before = updated.deviation
    for index in range(3):
        updated.add_pending(index)
    afresh = process.predict(points, values, PASSED, PASSED, pending=3)

    assert updated.deviation[3:] == pytest.approx(afresh.deviation, rel=1e-3)
    assert updated.mean[3:] == pytest.approx(afresh.mean, abs=1e-4)
    assert (updated.deviation[:3] < 0.5 * before[:3]).all()
