"""Sharing a program's trials among its kernels, so that each goes where it saves the most time.

A kernel's promise is its time in the program, multiplied by the share of that time which its search
expects to save, and divided by the cost of a trial.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

FIRST_GAIN = 0.3
"""The share of its time that a kernel is expected to save, before its search has an estimate."""
FIRST_GAIN_HALVES_AT = 20
"""That expectation has halved after this many trials with no estimate, as in a list of configs."""
PROMISE_HALVES_AT = 4
"""A trial is worth half as much when this many are under way, whose results it cannot use."""
LEAST_TRIAL_S = 1e-3


class Claimant(NamedTuple):
    """A kernel that wants trials."""

    time_ms: float
    """The time of all its calls, with the best configs so far."""
    most: int
    """The most trials that it can have under way."""
    trials: int = 0
    """How many it has had."""
    expected_gain: float | None = None
    trial_s: float | None = None
    """None until a trial has run."""


def allot(claimants: Sequence[Claimant], slots: int) -> list[int]:
    """How many trials each kernel should have under way, if there is room for `slots` in all."""
    known_costs = [each.trial_s for each in claimants if each.trial_s is not None]
    usual_trial_s = fmean(known_costs) if known_costs else 1.0
    promises = [_promise(claimant, usual_trial_s) for claimant in claimants]
    allotted = [0] * len(claimants)

    def worth_of_next(index: int) -> float:
        return promises[index] / (1 + allotted[index] / PROMISE_HALVES_AT)

    for _ in range(slots):
        wanting = [index for index, each in enumerate(claimants) if allotted[index] < each.most]
        if not wanting:
            break
        allotted[max(wanting, key=worth_of_next)] += 1
    return allotted


def _promise(claimant: Claimant, usual_trial_s: float) -> float:
    gain = claimant.expected_gain
    if gain is None:
        gain = FIRST_GAIN / (1 + claimant.trials / FIRST_GAIN_HALVES_AT)
    trial_s = usual_trial_s if claimant.trial_s is None else claimant.trial_s
    return claimant.time_ms * gain / max(trial_s, LEAST_TRIAL_S)
