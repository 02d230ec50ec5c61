"""The guided search's own settings.

One set serves every problem; only benchmarks and tests pass another.
"""

from typing import NamedTuple


class Tuning(NamedTuple):
    """The settings that `python -m benchmarks.search.settings` can choose. 0 turns a part off.

    *Fitness* is what the models predict: a measure of speed, in standard deviations of the results
    so far. An input's *relevance* to the Gaussian process is 1 / its length scale squared.
    """

    exploration: float = 2.2
    """How many deviations are added to a candidate's expected fitness, in a young search."""
    caution: float = 0.35
    """The power by which widely spread times reduce the exploration."""
    relevance: float = 1.2
    """The initial relevance of a knob with five values."""
    step_sd: float = 0.55
    """How far fitness is at first assumed to move, in all, if each product of sizes doubles."""
    middle: float = 0.37
    """The fitness that a knob at an end of its range is at first assumed to lose."""
    middle_sd: float = 0.38
    """The initial uncertainty of `middle`."""
    unusual_products: float = 0.11
    """The fitness that products of sizes one deviation from their means are assumed to lose."""
    irregular: float = 0.26
    """The fitness that a size which is no power of two is at first assumed to lose."""
    switched_on: float = 0.1
    """The fitness that a switch which is on is at first assumed to gain."""
    log_weight: float = 1.1
    """The weight of the logarithm of speed in the fitness. Speed itself weighs 1."""
    rank_weight: float = 0.85
    """The weight of the rank in the fitness."""
    cost_weight: float = 0.44
    """The fitness that a candidate loses for each factor e in its trial's expected cost."""
    tree_weight: float = 2.4
    """The weight of the trees' prediction beside the upper confidence bound, on their turns."""
    report_relevance: float = 1.5
    """The initial relevance of each figure that the compiler reports."""
    same_binary_weight: float = 3.0
    """The fitness that a candidate loses for each factor e by which a new binary is less likely."""


DEFAULT_TUNING = Tuning()
