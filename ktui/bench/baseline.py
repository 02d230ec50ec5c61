"""Timing the problem's `baseline`: what the user would call in place of the kernel."""

import time
from functools import partial

from ktui.bench import pulse
from ktui.bench.orders import BASELINE
from ktui.bench.stage import Stage
from ktui.bench.user_code import users_fault
from ktui.core.problem import Problem
from ktui.core.settings import Settings
from ktui.core.statistics import median
from ktui.devices.protocol import Device

BASELINE_S, BASELINE_SAMPLES = 0.5, 30


def time_baseline(problem: Problem, stage: Stage, device: Device, settings: Settings) -> float:
    """The median in milliseconds."""
    assert problem.baseline
    call, samples = partial(problem.baseline, **stage.workload.keywords(problem.baseline, {})), list[float]()
    with users_fault(BASELINE), pulse.expecting(settings.compile_timeout_s, BASELINE):
        call()
        while len(samples) < 3 or (sum(samples) < BASELINE_S * 1000 and len(samples) < BASELINE_SAMPLES):
            start = time.perf_counter()
            call()
            samples.append((time.perf_counter() - start) * 1000)
    return median(samples)
