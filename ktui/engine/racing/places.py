"""How many schedules a shape's final has the time to check and race."""

from itertools import islice
from statistics import median_low
from typing import NamedTuple

from ktui.core.study.state import StudyState

CONTENDERS_PER_PLACE = 4
"""At most this many schedules race to qualify, for each place in the final."""
TRIALS_PER_FINALIST = 3
"""A finalist's harder check and its checks in the race cost about as much as this many trials."""
FEWEST_PLACES = 2
"""Only a time budget takes a final below this. The leader alone may owe its lead to luck."""


class Places(NamedTuple):
    final: int
    """Besides these, the default and the pins always run."""
    qualifying: int


def affordable_places(state: StudyState, shape: str, seconds: float) -> Places:
    """The places whose checks take about `seconds`, going by what the leaders' trials took.

    A short final has fewer places, and never fewer checks for each.
    """
    wanted = Places(state.settings.finalists, state.settings.finalists * CONTENDERS_PER_PLACE)
    can_check = state.revision.problem.device.can.checks_outputs
    trial_s = _usual_trial_s(state, shape, wanted.qualifying)
    if state.settings.final_samples or not can_check or not trial_s:
        return wanted
    affordable_trials = int(seconds / trial_s)
    final = 1 + affordable_trials // TRIALS_PER_FINALIST
    if state.budget.seconds is None:
        final = max(final, FEWEST_PLACES)
    return Places(min(final, wanted.final), min(affordable_trials, wanted.qualifying))


def _usual_trial_s(state: StudyState, shape: str, count: int) -> float:
    """How long a trial of one of the first `count` leaders held the device; 0 if none did."""
    leaders = islice(state.leaders(shape), count)
    times_s = [leader.trial.run_s for leader in leaders if leader.trial.run_s]
    return median_low(times_s) if times_s else 0.0
