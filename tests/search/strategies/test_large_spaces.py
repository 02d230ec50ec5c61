"""The guided search among many knobs, and with many trials in flight. All times are synthetic."""

import math
import subprocess
import sys

import numpy as np

from ktui.core.search_protocol import Guidance, SearchSpec
from ktui.core.space.space import Space
from ktui.search import settling
from ktui.search.neighbours import paired_steps
from ktui.search.searcher import Searcher
from ktui.search.tuning import DEFAULT_TUNING, Tuning
from tests.search.landscapes import play

KEY_KNOBS = {name: [16, 32, 64, 128, 256] for name in ("M", "N", "K", "THREADS")}
MINOR_KNOBS = {f"FLAG{number}": [0, 1] for number in range(10)}


def one_peak(config, fields=None):
    octaves = sum(abs(math.log2(config[name] / 64)) for name in KEY_KNOBS)
    return 1 + 0.3 * octaves + 0.001 * sum(config[name] for name in MINOR_KNOBS)


def test_a_stalled_search_of_many_knobs_tries_new_values_of_those_that_matter():
    def regions(tuning):
        searcher = Searcher(SearchSpec(KEY_KNOBS | MINOR_KNOBS), tuning)
        made = play(searcher, 80, one_peak)
        assert min(one_peak(each.config) for each in made) < 1.01
        return {tuple(each.config[name] for name in KEY_KNOBS) for each in made}

    assert len(regions(DEFAULT_TUNING)) > len(regions(Tuning(key_share=0)))


def test_a_paired_step_that_breaks_a_rule_is_mended_by_a_third_knob():
    sizes = [1, 2, 4, 8]
    space = Space({"TILE": sizes, "THREADS": sizes, "LOADERS": sizes}, ["LOADERS == THREADS"])
    centre = space.row({"TILE": 2, "THREADS": 2, "LOADERS": 2})
    rows = paired_steps(centre, space, 100, np.random.default_rng(0))
    assert space.valid(rows).all()
    assert {"TILE": 4, "THREADS": 4, "LOADERS": 4} in map(space.config, rows)


def test_a_space_of_one_schedule_has_no_paired_steps():
    space = Space({"TILE": [1]})
    assert len(paired_steps(space.rows()[0], space, 10, np.random.default_rng(0))) == 0


def test_a_large_first_batch_keeps_its_lean_to_powers_of_two():
    knobs = {name: list(range(8, 65, 8)) for name in "abcdef"}
    late_picks = Searcher(SearchSpec(knobs)).ask(16, [], Guidance())[10:]
    is_power = [[value.bit_count() == 1 for value in each.config.values()] for each in late_picks]
    assert np.mean(is_power) > 0.8  # Half of all values are.


def test_the_chance_of_a_gain_is_higher_in_a_large_space():
    usual = settling.Progress(100, 50, expected_gains=0.5, untried_share=1.0, largeness=0.0)
    large = usual._replace(largeness=1.0)
    assert settling.gain_chance(large) > 2 * settling.gain_chance(usual)


IMPORTS_AHEAD = """
import sys, threading
from ktui.search.searcher import Searcher
from tests.search.landscapes import play, spec

searcher = Searcher(spec())
play(searcher, 12)
assert threading.active_count() == 1 and "lightgbm" not in sys.modules
play(searcher, 3)
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join()
assert "lightgbm" in sys.modules
"""


def test_lightgbm_is_imported_before_the_trees_are_needed_but_not_for_a_short_search():
    subprocess.run([sys.executable, "-c", IMPORTS_AHEAD], check=True)
