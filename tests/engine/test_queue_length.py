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
    length = QueueLength()
    for build_s, run_s in times:
        length.note_trial(build_s, run_s)
    assert length.wanted(devices, compilers, budget) == wanted
