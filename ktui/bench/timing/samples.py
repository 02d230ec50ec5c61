"""Warming a schedule up, deciding how many timing samples it gets, and retaking disturbed ones."""

import math
import time
from collections.abc import Callable

from ktui.core.states import Status
from ktui.core.statistics import median, median_interval
from ktui.devices.protocol import KernelFailure, Sample

MIN_SAMPLES = 3
MIN_SAMPLES_IF_CLOSE = 7
MAX_SAMPLES = 16
TRIAL_S = 0.4
"""A trial takes no more than MIN_SAMPLES after this long."""
CLEARLY_SLOWER = 1.10
"""Sampling stops once the median's whole interval is this many times the best time."""
PRECISION = 0.01
"""A schedule near the best is sampled until its median is known to this fraction, either side."""
LEAST_ROUNDS = 5
"""A race that is out of time still gives each schedule this many samples."""

WARM_UP_S = 0.15
WARM_UP_LAUNCHES = 50
SETTLED = 0.98
"""A time has stopped falling when it is at least this share of the fastest before it."""
SETTLED_LAUNCHES = 2
HOPELESS = 2
"""A schedule that takes this many times the best time is not warmed up any further."""

RAMP_MS = 25.0
"""A GPU that was idle gets at least this much work for its clock to rise."""
RAMP_S = 0.1
"""The longest wait for a GPU's clock to rise."""

RETAKES = 8
RECOVERY_S = 0.05
"""How long a throttled device rests before a sample is retaken."""
LOW_CLOCK = 0.75
"""A clock has fallen when it is under this share of what it was at the schedule's first sample."""

Launch = Callable[[], Sample]


class Sampler:
    """Takes samples. It retakes up to RETAKES disturbed ones, and then keeps and flags them."""

    def __init__(self, first_clocks: dict[str, float] | None = None) -> None:
        """`first_clocks` is filled by schedule id, and is shared by the batches of a race."""
        self.dropped = 0
        self.disturbed = ""
        """What disturbed the first such sample that was kept."""
        self._first_clocks = {} if first_clocks is None else first_clocks

    def take(self, launch: Launch, id: str = "", first: Sample | None = None) -> float:
        """One sample of the schedule `id`, in milliseconds. `first` was taken already."""
        sample = self._flag_low_clock(first or launch(), id)
        while sample.disturbed and self.dropped < RETAKES:
            self.dropped += 1
            if sample.throttled:
                time.sleep(RECOVERY_S)
            sample = self._flag_low_clock(launch(), id)
        if not 0 < sample.ms < math.inf:
            reason = f"the timer reported {sample.ms} ms, which cannot be a kernel's time"
            raise KernelFailure(Status.LAUNCH_ERROR, reason)
        if not self.disturbed:
            self.disturbed = sample.disturbed
        return sample.ms

    def trial(
        self, launch: Launch, best_ms: float, fixed_count: int | None, warm: Sample | None = None
    ) -> list[float]:
        """A trial's samples: `fixed_count` of them, or enough to rank it against `best_ms`.

        `warm` is the warm-up's last sample, which saves a launch. Should it still be slow, the
        median of MIN_SAMPLES passes over it.
        """
        if fixed_count:
            return [self.take(launch) for _ in range(fixed_count)]
        end_s = time.monotonic() + TRIAL_S
        samples = [self.take(launch, first=warm)]
        samples += [self.take(launch) for _ in range(MIN_SAMPLES - 1)]
        while not _are_enough(samples, best_ms) and time.monotonic() <= end_s:
            samples.append(self.take(launch))
        return samples

    def _flag_low_clock(self, sample: Sample, id: str) -> Sample:
        if sample.disturbed:
            return sample
        first_clock = self._first_clocks.setdefault(id, sample.clock_share)
        if sample.clock_share >= LOW_CLOCK * first_clock:
            return sample
        return sample._replace(disturbed="throttled (the clock fell)", throttled=True)


def warm_up(launch: Launch, best_ms: float) -> Sample:
    """Launch until the time has stopped falling, or the schedule is too slow for that to matter.

    Returns the last sample.
    """
    end_s = time.monotonic() + WARM_UP_S
    sample = raise_clock(launch)
    fastest_ms = sample.ms
    settled_launches = 0
    for _ in range(WARM_UP_LAUNCHES - 1):
        is_hopeless = fastest_ms > HOPELESS * best_ms
        if settled_launches >= SETTLED_LAUNCHES or is_hopeless or time.monotonic() > end_s:
            break
        sample = launch()
        if sample.ms < fastest_ms * SETTLED:
            settled_launches = 0
        else:
            settled_launches += 1
        fastest_ms = min(fastest_ms, sample.ms)
    return sample


def raise_clock(launch: Launch) -> Sample:
    """Launch once, or on a GPU that was idle until its clock has risen. Returns the last sample."""
    end_s = time.monotonic() + RAMP_S
    sample = launch()
    if not sample.after_idle:
        return sample
    # A clock rises in steps, so one sample is much like the next. Spans of work are compared.
    previous_ms = math.inf
    while True:
        span = _span_of_work(sample, launch, end_s)
        times_ms = [each.ms for each in span]
        later_half_ms = median(times_ms[len(times_ms) // 2 :])
        if later_half_ms >= previous_ms * SETTLED or time.monotonic() >= end_s:
            return span[-1]
        previous_ms = median(times_ms)
        sample = launch()


def _span_of_work(first: Sample, launch: Launch, end_s: float) -> list[Sample]:
    """`first` and further samples, which together keep the GPU busy for half of RAMP_MS."""
    span = [first]
    busy_ms = first.busy_ms
    while busy_ms < RAMP_MS / 2 and time.monotonic() < end_s:
        sample = launch()
        span.append(sample)
        busy_ms += sample.busy_ms
    return span


def _are_enough(samples: list[float], best_ms: float) -> bool:
    """Whether the samples show that the schedule is clearly slower, or fix its median precisely."""
    if len(samples) >= MAX_SAMPLES:
        return True
    low, high = median_interval(samples)
    if low > best_ms * CLEARLY_SLOWER:
        return True
    is_precise = high - low <= 2 * PRECISION * median(samples)
    return is_precise and len(samples) >= MIN_SAMPLES_IF_CLOSE
