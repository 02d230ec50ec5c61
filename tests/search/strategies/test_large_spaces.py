"""The guided search among many knobs, and with many trials in flight. All times are synthetic."""

import math
import subprocess
import sys

import numpy as np

from ktui.core.search_protocol import Guidance, SearchSpec
from ktui.search import settling
from ktui.search.searcher import Searcher
from ktui.search.tuning import DEFAULT_TUNING, Tuning
from tests.search.landscapes import play

TILES = {name: [16, 32, 64, 128, 256] for name in ("TILE_M", "TILE_N")}
THREADS = {name: [2, 4, 8, 16, 32] for name in ("THREADS_M", "THREADS_N")}
MINOR_KNOBS = {f"HINT_{letter}": [1, 2, 4] for letter in "CDEFG"}


def cliff_edge(config, fields=None):
    """More work for each thread is faster, until its registers spill. Large tiles help a little."""
    area = config["TILE_M"] * config["TILE_N"]
    work = area / (config["THREADS_M"] * config["THREADS_N"])
    spills = 8 if work > 64 else 1
    hints = sum(config[name] != 2 for name in MINOR_KNOBS)
    return (1 + 32 / work) * spills * (1 + 16 / math.sqrt(area)) * (1 + 0.02 * hints)


def test_the_search_keeps_to_the_edge_of_a_cliff_that_four_knobs_make():
    def mean_speed(tuning):
        speeds = []
        for seed in range(3):
            searcher = Searcher(SearchSpec(TILES | THREADS | MINOR_KNOBS, seed=seed), tuning)
            made = play(searcher, 40, cliff_edge)
            speeds += [1 / cliff_edge(each.config) for each in made[20:]]
        return np.mean(speeds)

    assert mean_speed(DEFAULT_TUNING) > 1.15 * mean_speed(Tuning(step_sd=0))


def test_the_first_trials_lean_to_switches_that_are_on_however_they_are_listed():
    for values in ([0, 1], [True, False]):
        knobs = {f"USE_{letter}": values for letter in "CDEFGKLOPQ"}
        picks = Searcher(SearchSpec(knobs)).ask(16, [], Guidance())
        assert np.mean([list(each.config.values()) for each in picks]) > 0.55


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
