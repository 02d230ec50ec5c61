"""The guided search on spaces of different kinds, and what it learns besides times.

All times are synthetic.
"""

import math
from itertools import pairwise

import numpy as np
import pytest

from ktui.core.search_protocol import SETTLED_CHANCE, Guidance, Observation, SearchSpec
from ktui.core.space.space import Space
from ktui.search.searcher import Searcher
from ktui.search.surrogate.gbdt import Trees
from ktui.search.tuning import DEFAULT_TUNING, Tuning

SIZES = [16, 32, 64, 128, 256, 512]
KNOBS = {"M": SIZES, "N": SIZES, "K": SIZES, "DEPTH": [1, 2, 3, 4, 5, 6], "WARPS": [1, 2, 4, 8, 16]}
MIDDLE = {"M": 128, "N": 64, "K": 64, "DEPTH": 3, "WARPS": 4}
CORNER = {"M": 512, "N": 16, "K": 512, "DEPTH": 1, "WARPS": 16}


def octaves(config, best=MIDDLE):
    return sum(abs(math.log2(config[name] / value)) for name, value in best.items())


def gentle(config):
    return 1 + 0.2 * octaves(config)


def search(observe, trials, seed=0, tuning=DEFAULT_TUNING, knobs=KNOBS, **more):
    """`observe` gives the fields of a schedule's Observation."""
    searcher, seen = Searcher(SearchSpec(knobs, seed=seed, **more), tuning), []
    while len(seen) < trials and (proposals := searcher.ask(1, [], Guidance())):
        assert not searcher.warning
        seen.append(Observation(0, proposals[0].config, **observe(proposals[0].config)))
        searcher.tell(seen[-1:])
    return seen


def best_ms(seen):
    return min(each.time_ms or math.inf for each in seen)


@pytest.mark.parametrize("best", [MIDDLE, CORNER], ids=["middle", "corner"])
@pytest.mark.parametrize("per_octave", [1.05, 2.0], ids=["flat", "thousandfold"])
def test_finds_the_best_wherever_it_lies_and_however_times_spread(best, per_octave):
    assert best_ms(search(lambda config: {"time_ms": per_octave ** octaves(config, best)}, 60)) == 1


def test_finds_a_best_that_lies_next_to_the_failing_half_of_a_space():
    def observe(config):
        fits = (config["M"] + config["N"]) * config["K"] * config["DEPTH"] <= 192 * 64 * 3
        return {"time_ms": gentle(config) if fits else None}

    runs = [search(observe, 50, seed) for seed in range(3)]
    assert [best_ms(run) for run in runs] == [1, 1, 1]
    # Of all schedules, 66% fail.
    assert np.mean([each.time_ms is None for run in runs for each in run[10:]]) < 0.55


def test_finds_the_best_of_a_list_in_which_hardly_any_two_are_neighbours():
    knobs = {name: [2**power for power in range(10)] for name in "abcdef"}
    space, best = Space(knobs), dict(zip(knobs, (2, 64, 256, 8, 1, 32), strict=True))
    listed = [best, *map(space.config, space.sample(np.random.default_rng(0), 5000))]
    seen = search(
        lambda config: {"time_ms": 1.5 ** octaves(config, best)}, 50, knobs=knobs, listed=listed
    )
    assert best_ms(seen) == 1


def test_avoids_what_is_slow_to_build_and_no_faster():
    def observe(config):
        return {
            "time_ms": gentle(config | {"DEPTH": 3}),
            "build_s": 3.0 ** config["DEPTH"],
            "run_s": 0.1,
        }

    def seconds(tuning):
        runs = [search(observe, 40, seed, tuning) for seed in range(2)]
        assert [best_ms(run) for run in runs] == [1, 1]
        return sum(each.build_s for run in runs for each in run[5:])

    assert seconds(DEFAULT_TUNING) < 0.5 * seconds(Tuning(cost_weight=0))


def test_pays_for_a_slow_build_that_gives_the_fastest_kernel():
    def observe(config):
        return {
            "time_ms": gentle(config | {"DEPTH": 3}) * 6 / config["DEPTH"],
            "build_s": 2.0 ** config["DEPTH"],
        }

    assert best_ms(search(observe, 50)) == 1


def test_a_build_that_is_deferred_comes_back_with_more_time_and_is_not_lost():
    searcher, limits, done = Searcher(SearchSpec({"M": SIZES, "N": SIZES})), {}, []
    while proposals := searcher.ask(1, [], Guidance()):
        config, limit_s = proposals[0].config, proposals[0].build_limit_s
        build_s = 100.0 if len(done) > 4 and config["M"] * config["N"] >= 2**16 else 2.0
        if limit_s is not None and build_s > limit_s:
            limits.setdefault(str(config), []).append(limit_s)
            searcher.tell([Observation(0, config, None, limit_s, deferred=True)])
        else:
            done.append(config)
            searcher.tell(
                [Observation(0, config, 1 + octaves(config, {"M": 64, "N": 64}), build_s)]
            )
    assert len({str(config) for config in done}) == len(done) == 36
    assert min(tries[0] for tries in limits.values()) == 3 * 2.0
    assert all(
        later >= 8 * earlier for tries in limits.values() for earlier, later in pairwise(tries)
    )
    assert not any(str(config) in limits for config in done[:20])


def test_the_limit_rises_where_the_leaders_came_from_a_cache_and_all_other_builds_are_long():
    searcher, deferred = Searcher(SearchSpec(KNOBS)), 0
    for trial in range(30):
        (proposal,) = searcher.ask(1, [], Guidance())
        build_s, limit_s = 0.001 if trial < 5 else 30.0, proposal.build_limit_s or math.inf
        deferred += (too_long := build_s > limit_s)
        searcher.tell(
            [Observation(0, proposal.config, 1.0 + trial, min(build_s, limit_s), deferred=too_long)]
        )
    assert 1 <= deferred <= 7


def repeats(seen):
    return len(seen) - len({each.digest for each in seen})


def test_stops_varying_a_knob_that_leaves_the_binary_unchanged():
    def observe(config):
        built = config | {"DEPTH": 3}
        return {"time_ms": gentle(built), "digest": str(built)}

    def wasted(tuning):
        return sum(repeats(search(observe, 70, seed, tuning)) for seed in range(2))

    assert wasted(DEFAULT_TUNING) <= 8 < 16 <= wasted(Tuning(same_binary_weight=0))


def test_still_tunes_a_knob_that_does_nothing_only_in_part_of_the_space():
    def observe(config):
        built = config if config["WARPS"] == 8 else config | {"DEPTH": 0}
        return {
            "time_ms": gentle(config | {"DEPTH": 3}) - 0.06 * built["DEPTH"],
            "digest": str(built),
        }

    assert np.mean([best_ms(search(observe, 90, seed)) for seed in range(2)]) == pytest.approx(
        1.2 - 0.36
    )


def registers(config):
    return 24 + config["M"] * config["N"] * (1 + config["DEPTH"]) / (32 * config["WARPS"])


def spilling(config):
    """Larger tiles for each warp are faster, until they take too many registers."""
    used = registers(config)
    work = (1 + 60 / (used - 23)) * (
        1 + 0.1 * octaves(config, {"K": 32, "M": config["N"], "WARPS": 4})
    )
    return {"time_ms": work * (6 if used > 255 else 1), "reports": {"registers": used}}


def test_reports_of_registers_keep_the_search_from_schedules_that_spill():
    def spills(tuning):
        return sum(
            registers(each.config) > 255
            for seed in range(4)
            for each in search(spilling, 50, seed, tuning)[10:]
        )

    # The products of sizes would show this cliff too.
    by_reports = Tuning(step_sd=0, unusual_products=0)
    assert spills(by_reports) < 0.8 * spills(by_reports._replace(report_relevance=0))


def test_the_trees_have_a_say_once_the_search_stalls(monkeypatch):
    def observe(config):
        return {"time_ms": gentle(config)}

    usual = search(observe, 50)
    monkeypatch.setattr(Trees, "predict", lambda _, matrix: np.zeros(len(matrix)))
    without = search(observe, 50)
    assert usual[:24] == without[:24] and usual != without


def test_the_chance_of_a_gain_starts_high_and_falls_once_the_best_has_stood():
    searcher, chances, found = Searcher(SearchSpec(KNOBS)), [], None
    gains = []
    for trial in range(130):
        (proposal,) = searcher.ask(1, [], Guidance())
        chances.append(searcher.gain_chance)
        gains.append(searcher.expected_gain)
        searcher.tell([Observation(0, proposal.config, gentle(proposal.config))])
        found = trial if proposal.config == MIDDLE else found
    assert chances[:5] == [None] * 5 and chances[5] > 0.7
    assert min(chances[5 : found + 1]) > SETTLED_CHANCE > chances[-1]
    assert gains[:5] == [None] * 5 and gains[5] > 0.03 and 0 < gains[-1] < 0.005
    searcher.ask(1, [], Guidance("random"))
    assert searcher.gain_chance is None and searcher.expected_gain is None
