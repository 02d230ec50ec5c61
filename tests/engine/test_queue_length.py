import pytest

from ktui.engine.trials.queue_length import QueueLength


@pytest.mark.parametrize(
    ("times", "devices", "compilers", "budget", "wanted"),
    [
        ([], 1, 64, None, 9),
        ([(1.0, 0.0)], 1, 64, None, 9),  # Only pruned schedules so far.
        ([(1.0, 0.03125)], 1, 64, None, 49),
        ([(1.0, 0.03125)], 1, 32, None, 41),
        ([(1.0, 0.03125)], 1, 64, 120, 21),
        ([(1.0, 0.03125)], 1, 64, 12, 9),
        ([(0.1, 5.0)], 1, 64, None, 3),
        ([(2.0, 1.0)], 4, 64, None, 16),
        ([(2.0, 1.0), (2.0, 0.0)], 4, 64, None, 28),  # Half of the builds never reach a device.
        ([(9.0, 0.1)] * 50 + [(0.0, 0.1)] * 32, 1, 64, None, 3),  # The rest are in the cache.
        ([], 8, 0, None, 10),
    ],
)
def test_the_queue_follows_build_and_run_times(times, devices, compilers, budget, wanted):
    length = QueueLength(on_host=False)
    for build_s, run_s in times:
        length.note_trial(build_s, run_s)
    assert length.wanted(devices, compilers, budget) == wanted


def test_more_builds_run_where_they_take_turns_with_the_timings():
    length = QueueLength(on_host=True)
    length.note_trial(build_s=0.125, run_s=0.03125)
    builds = length.wanted(devices=1, compilers=64, trial_budget=None) - 1
    assert 0.125 / builds <= 0.03125 / 4
