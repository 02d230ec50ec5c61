"""How many trials are under way at once.

Too few leave the devices waiting for compilers. Too many lag behind the user's steering, and are
chosen before the search has seen the results that would have guided it.
"""

import math
from collections import deque
from statistics import fmean

TIMES_KEPT = 32
MARGIN = 1.5
"""Build times vary, so more builds run than would keep up on average."""
MARGIN_ON_HOST = 4.0
"""Builds stand still while the host's cores are timed, so their time adds to the trials'.

With this many times the builds that would keep up, they add a quarter.
"""
FEWEST_BUILDS_PER_DEVICE = 2
UNMEASURED_BUILDS_PER_DEVICE = 8
"""This many run until the first trial shows how long a build and a run take."""
LEAST_ROUNDS_OF_LEARNING = 6
"""A budget of trials is spent in at least this many waves, unless they would be tiny."""
COMPILERS_PER_SPARE = 4
"""Where builds are the limit, one spare trial is queued for this many compilers.

A compiler then has its next build while its last one waits for a device, and the search thinks.
"""
DEVICES_PER_SPARE = 4
"""With nothing to compile, one spare trial is queued for this many devices, so that none idles."""


class QueueLength:
    def __init__(self, on_host: bool) -> None:
        """`on_host` says whether the devices are the cores that the compilers use too."""
        self._margin = MARGIN_ON_HOST if on_host else MARGIN
        self._build_s: deque[float] = deque(maxlen=TIMES_KEPT)
        self._run_s: deque[float] = deque(maxlen=TIMES_KEPT)

    def note_trial(self, build_s: float, run_s: float) -> None:
        """Note how long a trial held a compiler and a device. One that never ran counts too."""
        self._build_s.append(build_s)
        self._run_s.append(run_s)

    def trial_s(self, devices: int, compilers: int) -> float | None:
        """How long a trial keeps the devices or the compilers, whichever are the scarcer."""
        if not self._run_s:
            return None
        return max(fmean(self._run_s) / max(devices, 1), fmean(self._build_s) / max(compilers, 1))

    def devices_wait_for_builds(self, devices: int, compilers: int) -> bool:
        """Whether the compilers cannot keep the devices busy, so that device time is to spare."""
        if not compilers or not self._run_s:
            return False
        return fmean(self._build_s) / compilers > fmean(self._run_s) / devices

    def wanted(self, devices: int, compilers: int, trial_budget: int | None) -> int:
        """One trial for each device, and enough builds to have the next ready as each ends."""
        if not compilers:
            return devices + devices // DEVICES_PER_SPARE
        unmeasured = UNMEASURED_BUILDS_PER_DEVICE * devices
        builds = unmeasured
        if any(self._run_s):
            builds_per_run = fmean(self._build_s) / fmean(self._run_s)
            builds = math.ceil(self._margin * builds_per_run * devices)
        if trial_budget is not None:
            one_wave = max(trial_budget // LEAST_ROUNDS_OF_LEARNING, unmeasured)
            builds = min(builds, one_wave)
        builds = max(builds, FEWEST_BUILDS_PER_DEVICE * devices)
        spares = math.ceil(compilers / COMPILERS_PER_SPARE)
        return devices + min(builds, compilers + spares)
