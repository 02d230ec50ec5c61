"""How much of the budget the search may still use, leaving enough for what must follow it."""

from ktui.core.clock import Clock
from ktui.core.states import StopReason
from ktui.core.study.state import StudyState
from ktui.engine.allowance import Allowance
from ktui.engine.trials.cross_shape_trials import CrossShapeTrials

CROSS_SHARE = 0.3
"""The most of a budget that goes on measuring each shape's leader on the other shapes."""
LEAST_SEARCH_SHARE = 0.25
"""However many finals there are, the search gets this share of a time budget."""
REQUESTS_PER_RACE = 2


class SearchBudget:
    def __init__(
        self, state: StudyState, clock: Clock, cross_shape: CrossShapeTrials, allowance: Allowance
    ) -> None:
        self._state = state
        self._clock = clock
        self._cross_shape = cross_shape
        self._allowance = allowance
        self._is_out_of_time = False
        """Once true it stays so, although the finals of other studies may end early."""
        self._device_s = 0.0
        self._trials_on_device = 0
        self._requests_in_finals = 0
        self._counted_at = 0
        """The revision's count of trials when `_requests_in_finals` was worked out."""

    @property
    def limit_reached(self) -> StopReason | None:
        """The limit that the search has reached, if any. Time never stops the first trial."""
        earlier_ending = self._state.earlier_ending
        if earlier_ending:
            return earlier_ending
        trial_count = self._state.revision.trial_count
        most_trials = self._state.budget.trials
        if most_trials is not None and trial_count >= most_trials:
            return StopReason.TRIALS
        if trial_count and self.seconds_left() <= 0:
            self._is_out_of_time = True
        return StopReason.TIME if self._is_out_of_time else None

    def steered(self) -> None:
        """Note an action of the user's, which may have added time."""
        self._is_out_of_time = False

    def trials_left(self, under_way: int) -> int | None:
        """How many more trials may start. None means that only time limits them."""
        most_trials = self._state.budget.trials
        if most_trials is None:
            return None
        return max(most_trials - self._state.revision.trial_count - under_way, 0)

    def seconds_left(self) -> float:
        """With several shapes or kernels, the search ends early enough for all their finals."""
        state = self._state
        ends_s = state.search_ends_s
        budget_s = state.budget.seconds
        if budget_s is not None:
            before_finals_s = budget_s - self._reserved_s()
            ends_s = min(ends_s, max(before_finals_s, LEAST_SEARCH_SHARE * budget_s))
        return ends_s - self._clock.elapsed_s

    def is_time_for_cross_shape_trials(self, count: int, under_way: int) -> bool:
        """Whether what is left of the budget is only just enough for `count` of those trials."""
        budget = self._state.budget
        trials_left = self.trials_left(under_way)
        if budget.trials and trials_left is not None:
            needed_trials = min(count, CROSS_SHARE * budget.trials)
            if trials_left <= needed_trials:
                return True
        if budget.seconds is None:
            return False
        needed_s = min(count * self._seconds_per_trial(), CROSS_SHARE * budget.seconds)
        return self.seconds_left() <= needed_s

    def count_device_time(self, seconds: float) -> None:
        """Note how long a trial held its device."""
        self._device_s += seconds
        self._trials_on_device += 1

    def _seconds_per_trial(self) -> float:
        return self._clock.elapsed_s / max(self._state.revision.trial_count, 1)

    def _reserved_s(self) -> float:
        if self._allowance.is_shared:
            return self._allowance.all_finals_s()
        return self.finals_s() if len(self._state.shapes) > 1 else 0.0

    def finals_s(self) -> float:
        """An estimate of how long the finals of all the shapes will take."""
        if not self._trials_on_device or self._state.budget.seconds is None:
            return 0.0
        trial_count = self._state.revision.trial_count
        if self._counted_at != trial_count:
            self._requests_in_finals = self._count_requests_in_finals()
            self._counted_at = trial_count
        device_s_per_trial = self._device_s / self._trials_on_device
        request_s = min(self._seconds_per_trial(), 2 * device_s_per_trial)
        return self._requests_in_finals * request_s

    def _count_requests_in_finals(self) -> int:
        """About how many checks and races the finals will send to a device."""
        revision = self._state.revision
        checks_per_finalist = 1 + len(revision.problem.edge_shapes)
        count = len(self._cross_shape.jobs())
        for shape in revision.shapes:
            finalists = min(len(revision.by_shape[shape]), self._state.settings.finalists)
            if finalists:
                count += finalists * checks_per_finalist + REQUESTS_PER_RACE
        return count
