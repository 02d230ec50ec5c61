import itertools
import math

import pytest

from ktui.bench.timing import samples
from ktui.bench.timing.samples import Sampler, raise_clock, warm_up
from ktui.devices.protocol import KernelFailure, Sample


@pytest.fixture(autouse=True)
def no_clock(monkeypatch):
    monkeypatch.setattr(samples, "TRIAL_S", math.inf)
    monkeypatch.setattr(samples, "WARM_UP_S", math.inf)
    monkeypatch.setattr(samples, "RAMP_S", math.inf)
    monkeypatch.setattr(samples, "RECOVERY_S", 0)


def timer(*times_ms):
    return map(Sample, itertools.cycle(times_ms)).__next__


def test_samples_go_where_they_decide_something():
    hopeless, steady, noisy = (
        len(Sampler().trial(t, 1.0, None)) for t in (timer(2.0), timer(1.0), timer(0.9, 1.1))
    )
    assert (hopeless, steady, noisy) == (
        samples.MIN_SAMPLES,
        samples.MIN_SAMPLES_IF_CLOSE,
        samples.MAX_SAMPLES,
    )


def test_warm_up_lasts_until_the_time_stops_falling():
    launch = timer(9, 7, 5, 3, 2, 2, 2, 77)
    warm_up(launch, math.inf)
    assert launch().ms == 77


def test_the_warm_ups_last_sample_saves_a_launch_and_cannot_spoil_the_median():
    launch = timer(90, 3, 3, 77)
    taken = Sampler().trial(launch, 1.0, None, warm_up(launch, best_ms=1.0))
    assert (taken, launch().ms) == ([90, 3, 3], 77)
    assert Sampler().trial(timer(3), 1.0, None, Sample(90, "throttled")) == [3, 3, 3]


@pytest.mark.parametrize(("ramp_ms", "worked_ms"), [(0, 26), (100, 130)])
def test_an_idle_gpu_works_for_25_ms_and_then_until_its_clock_has_risen(ramp_ms, worked_ms):
    done = itertools.count()

    def launch():  # Each sample is under 1% faster than the one before.
        at_ms = next(done)
        return Sample(1 + max(ramp_ms - at_ms, 0) / 100, busy_ms=1, after_idle=at_ms == 0)

    assert raise_clock(launch).ms == 1
    assert next(done) == worked_ms


def test_disturbed_samples_are_retaken_a_bounded_number_of_times_and_then_flagged():
    once, always = Sampler(), Sampler()
    assert once.trial(iter([Sample(9, "throttled"), Sample(1), Sample(1)]).__next__, 1, 2) == [1, 1]
    assert (once.dropped, once.disturbed) == (1, "")
    assert always.trial(lambda: Sample(9, "throttled"), 1, 2) == [9, 9]
    assert (always.dropped, always.disturbed) == (samples.RETAKES, "throttled")


@pytest.mark.parametrize("ms", [math.nan, math.inf, 0.0, -1.0])
def test_an_impossible_time_is_a_failure(ms):
    with pytest.raises(KernelFailure, match="timer reported"):
        Sampler().take(timer(ms))
