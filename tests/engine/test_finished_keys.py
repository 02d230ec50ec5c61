"""What a captured kernel's study has left to do after another capture: folds of events alone."""

import pytest

from ktui.core.device_info import DeviceInfo
from ktui.core.problem.autotuned import AutotunedKernel, CapturedKey
from ktui.core.problem.shape import Shape
from ktui.core.schedule import schedule_id
from ktui.core.states import Origin, RacePurpose, StopReason
from ktui.core.statistics import SAME
from ktui.core.study import actions as a
from ktui.core.study import events as e
from ktui.core.study.revision_verdict import changed_parts
from ktui.core.study.settings import Settings
from ktui.core.study.state import StudyState
from ktui.engine.trials.required_trials import RequiredTrials
from ktui.engine.trials.search_inputs import guidance
from ktui.engine.trials.wanted_jobs import wanted_jobs

FIRST = {"BLOCK": 32, "num_warps": 4}
WINNER = {"BLOCK": 64, "num_warps": 4}
OURS = {"BLOCK": 64, "num_warps": 8}
UNTRIED = {"BLOCK": 32, "num_warps": 8}
SETTINGS = Settings(trials=3, seconds=60)


def opened(calls, number=1, blocks=(32, 64), **digests):
    """`calls` has the number of calls for each value of the key `n`."""
    shapes = [Shape({"n": n}, weight) for n, weight in calls.items()]
    keys = {shape.key: CapturedKey([0, 1], **digests) for shape in shapes}
    kernel = AutotunedKernel("double", "code", configs=[FIRST, WINNER], keys=keys)
    knobs = {"BLOCK": list(blocks), "num_warps": [4, 8]}
    device = DeviceInfo("python", "GPU")
    return e.Opened(number, "key", "double", knobs, shapes, device, autotuned=kernel)


def search(shape):
    """The events of a whole search on one key."""
    for config, time_ms in ((FIRST, 3.0), (WINNER, 1.0), (OURS, 2.0)):
        yield e.Trial(schedule_id(config), shape, config, samples_ms=[time_ms])
    standing = e.Standing(schedule_id(WINNER), 1.0, 1.0, 1.0, 1.0, [1.0], SAME)
    yield e.Raced(shape, RacePurpose.FINAL, [standing])


def after_tuning(*events, settings=SETTINGS):
    first_run = [e.Started(SETTINGS), opened({512: 1}), *search("n=512")]
    return StudyState([*first_run, e.Stopped(StopReason.SETTLED), e.Started(settings), *events])


def first_trials(state):
    jobs = RequiredTrials(state, plan=None).first_trials()
    distinct = {(job.shape, job.id): (job.shape, job.config) for job in jobs}
    return list(distinct.values())


def test_other_call_counts_leave_nothing_to_do():
    state = after_tuning(opened({512: 9}))
    assert state.earlier_ending == StopReason.SETTLED
    assert not state.has_work_left()


def test_a_new_key_starts_from_the_old_leaders_with_a_budget_of_its_own():
    state = after_tuning(opened({512: 1, 1024: 1}, blocks=(32, 64, 128)))
    assert state.earlier_ending is None
    assert state.final("n=512")
    assert state.budget.trials == 3 + 3
    assert first_trials(state) == [("n=1024", WINNER), ("n=1024", FIRST), ("n=1024", OURS)]
    assert guidance(state, ["n"], at_random=False).excluded_rules == ["n == 512"]
    assert not list(wanted_jobs(state, [UNTRIED], ["n=512"], Origin.CROSS))


def test_an_interrupted_search_of_a_new_key_still_leaves_the_old_one_alone():
    interrupted = [opened({512: 1, 1024: 1}), e.Stopped(StopReason.INTERRUPTED)]
    state = after_tuning(*interrupted, e.Started(SETTINGS))
    assert state.revision.finished_keys.keys == {"n=512"}
    assert state.budget.trials == 3 + 3


def test_a_key_that_comes_back_has_its_winner():
    without_it = [opened({1024: 1}), *search("n=1024"), e.Stopped(StopReason.TRIALS)]
    state = after_tuning(*without_it, e.Started(SETTINGS), opened({512: 1, 1024: 1}))
    assert state.earlier_ending == StopReason.TRIALS
    assert not state.has_work_left()


def test_new_data_to_check_on_costs_a_final_and_no_trial():
    state = after_tuning(opened({512: 1}, checked_digest="other indices"))
    assert state.needs_final("n=512")
    assert state.earlier_ending


def test_an_edited_kernel_starts_from_its_old_leaders():
    state = after_tuning(opened({512: 1}, number=2))
    assert first_trials(state) == [("n=512", WINNER), ("n=512", FIRST), ("n=512", OURS)]


def test_an_edited_grid_is_an_edit_only_on_a_key_that_had_another():
    before = opened({512: 1}, launch_digest="grid")
    assert changed_parts(before, opened({512: 1}, launch_digest="edited")) == ["source"]
    assert changed_parts(before, opened({1024: 1}, launch_digest="another call")) == []


@pytest.mark.parametrize(
    ("events", "settings", "goes_on"),
    [
        ([], Settings(trials=2, seconds=30), False),
        ([], Settings(trials=9, seconds=60), True),
        ([], Settings(trials=3, seconds=90), True),
        ([], Settings(trials=3, seconds=60, strategy="exhaustive"), True),
        ([e.Steered(a.AddBudget(trials=5))], SETTINGS, True),
        ([e.Steered(a.Pin([OURS]))], SETTINGS, False),
        ([opened({512: 1}, blocks=(32, 64, 128))], SETTINGS, True),
    ],
)
def test_a_finished_key_is_searched_again_when_the_user_asks(events, settings, goes_on):
    state = after_tuning(*events, settings=settings)
    assert (state.earlier_ending is None) == goes_on
