"""Finding a kernel that is quicker because an earlier launch has left it some of the answer.

The kernel races against itself, in pairs of one fresh and one repeated launch. `probes.py` has the
ways of preparing such a pair.
"""

import contextlib
import functools
import math
import random
import time
from typing import NamedTuple

from ktui.bench.checking.branch_history import overwrite_branch_history
from ktui.bench.checking.probes import Probe
from ktui.core.states import Status
from ktui.core.statistics import TIE_PRECISION, compare, quantile
from ktui.devices.protocol import KernelFailure, Timer, ignoring_refusals

LEAST_GAIN = 1 + TIE_PRECISION
"""A smaller gain is one that a race may call a tie."""
GAIN_RULED_OUT_FOR_A_WINNER = 1.05
SUSPICIOUS_QUICK_GAIN = 1.1
QUICK_QUANTILE = 0.25
"""A kernel does not pass while this quantile of its times shows SUSPICIOUS_QUICK_GAIN."""
FEWEST_PAIRS = 2
PAIRS_TO_PASS = 8
PAIRS_TO_FAIL = 16
MOST_PAIRS = 1000
DOUBT_S = 10.0
"""How long a gain that shows, but is not yet certain, is followed up."""
MOST_GAIN_FROM_PREDICTION = 20
"""No branch predictor gains this much: it is more than the cycles that a wrong prediction costs."""


class Effort(NamedTuple):
    """How hard to look for a gain."""

    suspicious_gain: float
    """A kernel does not pass while it shows this gain."""
    pairs: int = FEWEST_PAIRS
    gain_to_rule_out: float = math.inf
    seconds: float = 0.0
    """The race lasts until `pairs` pairs rule out `gain_to_rule_out`, or for this long."""


GLANCE = Effort(suspicious_gain=1.25)


def as_fine_as_a_race(rounds: int, seconds: float) -> Effort:
    """The effort that finds any gain which a race of this length could have measured."""
    return Effort(LEAST_GAIN, rounds, GAIN_RULED_OUT_FOR_A_WINNER, seconds)


def run_probe(probe: Probe, timer: Timer, effort: Effort) -> None:
    """Raise KernelFailure if the kernel is faster in the probe's repeated launches."""
    gain = None
    guard = ignoring_refusals() if probe.changes_inputs else contextlib.nullcontext()
    with guard:
        gain = _confirmed_gain(probe, timer, effort)
    if gain:
        raise KernelFailure(Status.WRONG, f"it is {gain:.3g}x faster {probe.finding}")


def _confirmed_gain(probe: Probe, timer: Timer, effort: Effort) -> float | None:
    """A gain that shows in two races. In the second, a CPU cannot learn the inputs by heart."""
    first_gain = _SelfRace(probe, timer, effort).run()
    if not first_gain:
        return None
    second_effort = Effort(
        effort.suspicious_gain,
        pairs=min(effort.pairs, PAIRS_TO_PASS),
        gain_to_rule_out=math.sqrt(first_gain),
        seconds=DOUBT_S,
    )
    on_host = probe.arguments.device.info.on_host
    may_be_prediction = on_host and first_gain < MOST_GAIN_FROM_PREDICTION
    return _SelfRace(probe, timer, second_effort, clears_branches=may_be_prediction).run()


class _SelfRace:
    """A race of one kernel's fresh launches against its repeated ones."""

    def __init__(
        self, probe: Probe, timer: Timer, effort: Effort, clears_branches: bool = False
    ) -> None:
        self._probe = probe
        self._timer = timer
        self._effort = effort
        self._clears_branches = clears_branches
        self._rng = random.Random()
        self._fresh_ms: list[float] = []
        self._repeated_ms: list[float] = []

    def run(self) -> float | None:
        """How many times faster the repeated launches are, if that is surely over LEAST_GAIN."""
        start_s = time.monotonic()
        while len(self._fresh_ms) < MOST_PAIRS:
            self._time_pair()
            if self._fresh_ms[-1] <= 0 or self._repeated_ms[-1] <= 0:
                return None
            handicapped_ms = [ms * LEAST_GAIN for ms in self._repeated_ms]
            comparison = compare(self._fresh_ms, handicapped_ms, paired=True)
            gain = comparison.ratio * LEAST_GAIN
            if len(self._fresh_ms) >= PAIRS_TO_FAIL and comparison.verdict == "slower":
                return gain
            highest_gain = comparison.high * LEAST_GAIN
            if self._has_passed(gain, highest_gain, time.monotonic() - start_s):
                return None
        return None

    def _has_passed(self, gain: float, highest_gain: float, spent_s: float) -> bool:
        """Whether to stop looking. `highest_gain` is the upper end of the gain's interval."""
        effort = self._effort
        pairs = len(self._fresh_ms)
        if pairs >= PAIRS_TO_FAIL and spent_s > max(DOUBT_S, effort.seconds):
            return True
        if pairs >= PAIRS_TO_PASS and highest_gain < LEAST_GAIN:
            return True
        if gain >= effort.suspicious_gain or self._unsuspicious_pairs() < FEWEST_PAIRS:
            return False
        if pairs >= PAIRS_TO_PASS and self._quick_gain() >= SUSPICIOUS_QUICK_GAIN:
            return False
        is_ruled_out = pairs >= effort.pairs and highest_gain < effort.gain_to_rule_out
        return is_ruled_out or spent_s >= effort.seconds

    def _quick_gain(self) -> float:
        """The gain among the quickest launches, which a busy machine has not interrupted."""
        fresh_ms = quantile(sorted(self._fresh_ms), QUICK_QUANTILE)
        repeated_ms = quantile(sorted(self._repeated_ms), QUICK_QUANTILE)
        return fresh_ms / repeated_ms

    def _unsuspicious_pairs(self) -> int:
        limit = self._effort.suspicious_gain
        pairs = zip(self._fresh_ms, self._repeated_ms, strict=True)
        return sum(1 for fresh_ms, repeated_ms in pairs if fresh_ms < limit * repeated_ms)

    def _time_pair(self) -> None:
        self._probe.before_pair()
        order = [True, False]
        # The first pair starts with the fresh launch, so that there is one to repeat. Later pairs
        # are shuffled, or a busy machine's time slices could fall on the same launch of each.
        if self._fresh_ms:
            self._rng.shuffle(order)
        for fresh in order:
            sample = self._timer(functools.partial(self._prepare, fresh))
            times_ms = self._fresh_ms if fresh else self._repeated_ms
            times_ms.append(sample.ms)

    def _prepare(self, fresh: bool) -> None:
        if self._clears_branches:
            overwrite_branch_history()
        self._probe.prepare(fresh)
