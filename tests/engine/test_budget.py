"""What a budget comes to once it has been extended, and what a revision's verdict rests on: folds
of events alone.
"""

import itertools
import random

import numpy as np
import pytest
from msgspec import structs

from ktui.core.clock import Clock
from ktui.core.device_info import DeviceInfo
from ktui.core.problem.shape import Shape
from ktui.core.schedule import schedule_id
from ktui.core.statistics import SAME, Comparison
from ktui.core.study import actions as a
from ktui.core.study import events as e
from ktui.core.study.revision_verdict import best_revision, better_revision, changed_parts, verdict
from ktui.core.study.settings import Settings
from ktui.core.study.state import StudyState
from ktui.engine.allowance import Allowance
from ktui.engine.racing.judge import needs_judging
from ktui.engine.trials.cross_shape_trials import CrossShapeTrials
from ktui.engine.trials.search_budget import SearchBudget


def opened(number=1):
    return e.Opened(
        number, "key", "toy", {"K": list(range(100))}, [Shape()], DeviceInfo("c", "host")
    )


def trial(k):
    return e.Trial(schedule_id({"K": k}), Shape().key, {"K": k}, samples_ms=[1.0 + k])


def final(k):
    return e.Raced(Shape().key, "final", [e.Standing(trial(k).id, 1.0, 1.0, 1.0, 1.0, [1.0], SAME)])


def study(*events, **settings):
    return StudyState([e.Started(Settings(**settings)), opened(), *map(trial, range(10)), *events])


def search_seconds_left(state, elapsed_s):
    return SearchBudget(
        state, Clock(elapsed_s), CrossShapeTrials(state), Allowance()
    ).seconds_left()


def test_a_long_budget_keeps_back_only_what_a_final_can_use():
    assert search_seconds_left(study(seconds=100), 0) == pytest.approx(85)
    assert search_seconds_left(study(seconds=36_000), 0) == 36_000 - 120


@pytest.mark.parametrize(
    "budget", [{"trials": 10}, {"seconds": 600}, {"trials": 10, "seconds": 600}]
)
def test_an_added_minute_is_mostly_search_however_long_the_study_has_run(budget):
    state = study(e.Steered(a.AddBudget(seconds=60), elapsed_s=600), **budget)
    assert search_seconds_left(state, 600) == pytest.approx(51) and state.budget.trials is None


def test_added_trials_lift_a_time_limit_only_once_it_has_ended_the_search():
    for elapsed_s, seconds in ((10, 100), (90, None)):
        assert study(
            e.Steered(a.AddBudget(5), elapsed_s=elapsed_s), trials=50, seconds=100
        ).budget == (55, seconds)


def test_a_new_final_calls_for_a_new_verdict():
    state = study(
        final(0), opened(2), trial(0), trial(1), final(0), e.Judged(1, {Shape().key: SAME})
    )
    assert not needs_judging(state)
    state.apply(e.Steered(a.Exclude([{"K": 0}])))
    state.apply(final(1))
    assert needs_judging(state)


def test_a_revision_that_shares_no_shape_with_the_one_before_is_not_called_reverted():
    assert (
        verdict(study(final(0), opened(2), trial(0), final(0), e.Judged(1, {})).revision) == "kept"
    )


def test_a_pin_that_a_rule_excludes_leaves_nothing_to_do():
    state = study(final(0), e.Steered(a.Pin([{"K": 50}])))
    assert state.has_work_left()
    state.apply(e.Steered(a.ExcludeRule("K > 20")))
    assert not state.has_work_left()


def test_an_earlier_revision_keeps_the_settings_and_the_ending_of_its_own_run():
    state = study(
        e.Stopped("interrupted"),
        e.Started(Settings(seed=2)),
        opened(2),
        e.Stopped("trials"),
        seed=1,
    )
    runs = [(view.settings.seed, view.stopped.reason) for view in map(state.at_revision, (1, 2))]
    assert runs == [(1, "interrupted"), (2, "trials")]


def test_progress_through_a_plan_is_counted_against_the_plan():
    assert study(e.Started(Settings(plan="plan.json"), planned=12)).expected_trials == 12


def test_added_samples_count_however_they_are_batched_and_leave_the_first_timing_alone():
    rng, id = random.Random(0), trial(3).id
    batches = [[rng.uniform(1, 9) for _ in range(size)] for size in (1, 12, 500, 12)]
    candidate = study(*(e.Sampled("", {id: batch}, "watch") for batch in batches)).revision.get(
        "", id
    )
    everything = [4.0, *itertools.chain(*batches)]
    assert (candidate.samples_ms, candidate.trial.samples_ms) == (everything, [4.0])
    assert [candidate.median_ms, candidate.p95_ms] == pytest.approx(
        np.quantile(everything, [0.5, 0.95])
    )


def test_a_reopened_revision_is_told_of_a_faster_successor_until_it_overtakes_it():
    def timed(k, ms, at):
        standing = e.Standing(
            trial(k).id, ms, ms, ms, ms, [ms * (1 + n / 1000) for n in range(9)], SAME
        )
        return e.Raced(Shape().key, "final", [standing], at=at)

    faster = e.Judged(1, {Shape().key: Comparison("faster", 0.5, 0.4, 0.6)}, at=3)
    state = study(timed(0, 2.0, 1), opened(2), trial(0), timed(0, 1.0, 2), faster, opened(1))
    assert better_revision(state) == (2, [Shape().key]) and best_revision(state).number == 2
    state.apply(trial(20))
    state.apply(timed(20, 0.5, 4))
    assert better_revision(state) is None and best_revision(state).number == 1


def test_a_file_counts_between_two_revisions_that_have_both_read_it():
    old, new, newer = (
        structs.replace(opened(), reads=reads)
        for reads in ({}, {"./a.json": "1"}, {"./a.json": "2"})
    )
    assert (changed_parts(old, new), changed_parts(new, newer)) == ([], ["files that were read"])
