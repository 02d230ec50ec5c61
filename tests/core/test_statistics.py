import random

import pytest

from ktui.core.errors import InputError
from ktui.core.formatting import duration, plain
from ktui.core.problem.shape import Shape, hold_out, pick_shapes
from ktui.core.statistics import compare, median, median_interval, quantile, race_leader
from ktui.core.study.settings import parse_duration


def draws(rng, count, centre=1.0, noise=0.05):
    return [centre * rng.lognormvariate(0, noise) for _ in range(count)]


@pytest.mark.parametrize("count", [12, 60])
def test_intervals_cover_the_truth_about_as_often_as_they_claim(count):
    rng = random.Random(0)
    medians = [median_interval(draws(rng, count)) for _ in range(1000)]
    ratios = [compare(draws(rng, count, 1.1), draws(rng, count), paired=True) for _ in range(1000)]
    assert 930 <= sum(low <= 1 <= high for low, high in medians) <= 997
    assert 925 <= sum(c.low <= 1.1 <= c.high for c in ratios) <= 975


def test_each_verdict():
    rng = random.Random(1)
    verdicts = [
        compare(draws(rng, n, centre), draws(rng, n)).verdict
        for n, centre in ((400, 0.97), (400, 1), (400, 1.03), (6, 1))
    ]
    assert verdicts == ["faster", "tied", "slower", "unclear"]
    assert (
        compare([1.001] * 50, [1.0] * 50).verdict == "tied"
        and compare([1.0], [9.0]).verdict == "unclear"
    )


def test_pairing_cancels_drift_and_outliers_do_not_count():
    drifting = [1 + step / 20 for step in range(40)]
    assert compare([1.02 * ms for ms in drifting], drifting, paired=True).verdict == "slower"
    assert compare([1.0] * 18 + [50.0] * 2, [1.0] * 20, paired=True).verdict == "tied"


def test_the_p95_of_few_samples_is_not_their_maximum():
    assert quantile([1, 2, 3, 4, 5], 0.95) == pytest.approx(4.8)


def test_held_out_shapes_are_split_within_each_class_by_seed():
    shapes = [Shape({"n": n}, label=label) for n, label in enumerate("aaaaaabbc")]
    splits = [[shape.held_out for shape in hold_out(shapes, 0.33, seed)] for seed in (1, 1, 2, 3)]
    assert splits[0] == splits[1] and len({tuple(split) for split in splits}) > 1
    assert all((sum(split[:6]), sum(split[6:8]), split[8]) == (2, 1, False) for split in splits)
    picked = {
        policy: [s.fields["n"] for s in pick_shapes(shapes, policy)]
        for policy in ("first", "representative")
    }
    assert picked == {"first": [0], "representative": [3, 7, 8]}


def test_durations_and_figures():
    assert [parse_duration(text) for text in ("90", "1.5m", "1h30m", "250ms", 4)] == [
        90,
        90,
        5400,
        0.25,
        4,
    ]
    for text in ("", "-1s", "5 parsecs", "1.2.3"):
        with pytest.raises(InputError):
            parse_duration(text)
    assert [duration(ms) for ms in (0.0012344, 3.0, 99.996, 12345.6)] == [
        "1.234 µs",
        "3.000 ms",
        "100.0 ms",
        "12.35 s",
    ]
    assert plain("\x1b[31mred\x1b[0m \x1b]0;title\x07\r\n") == "red ?]0;title?\n"


def test_a_lucky_median_does_not_lead_a_race_that_it_loses_round_by_round():
    rng = random.Random(0)
    busy = [1.0] * 19 + [2.0] * 21  # The device's two speeds.
    fast, slow, equal = (
        [ms * draws(rng, 1, centre, 0.01)[0] for ms in busy] for centre in (1, 1.05, 1.05)
    )
    slow[19:22] = draws(rng, 3, 1.05, 0.01)
    assert median(slow) < median(fast) < median(equal)
    assert (race_leader([slow, fast, equal]), race_leader([slow, equal]), race_leader([slow])) == (
        1,
        0,
        0,
    )
