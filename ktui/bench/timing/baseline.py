"""Timing the problem's `baseline`: what the user would call in place of the kernel."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.loading.user_code import users_fault
from ktui.bench.protocol import BASELINE
from ktui.bench.timing.baseline_arguments import LibraryArguments, call_forms
from ktui.bench.timing.samples import Sampler, warm_up
from ktui.core.device_info import HOST_CLOCK, Baseline
from ktui.core.errors import DeviceError, InputError
from ktui.core.problem.kernel import Python
from ktui.core.statistics import median
from ktui.core.study.settings import Settings
from ktui.devices.cuda.timing.batched_samples import SharesGpuTimer, Stopwatch, Work
from ktui.devices.protocol import Device, Sample
from ktui.devices.python.frameworks import Framework, NumpyHost, open_framework
from ktui.devices.python.gpu import Gpu
from ktui.process import deadline

BASELINE_S, BASELINE_SAMPLES = 0.5, 30


def time_baseline(workload: HostInputs, device: Device, selector: str, settings: Settings) -> Baseline:
    """Raises InputError, with each library's error, where no library's arrays suit the function."""
    errors: list[str] = []
    with deadline.expecting(settings.compile_timeout_s, BASELINE):
        for baseline in _readings(workload.problem.baseline):
            try:
                return _time_with(baseline, workload, device, selector, settings.cold)
            except (InputError, DeviceError) as error:
                errors.append(f"With {baseline.framework} arrays: {error}" if errors else str(error))
    raise InputError("\n".join(errors))


def _readings(given: Any) -> Iterator[Python]:
    """A plain function gets NumPy's arrays. Only if it refuses them does it get those of a library that is loaded."""
    if isinstance(given, Python):
        yield given
        return
    yield Python(given)
    yield from (Python(given, name) for name in ("torch", "cupy") if sys.modules.get(name))


def _time_with(baseline: Python, workload: HostInputs, device: Device, selector: str, cold: bool) -> Baseline:
    sampler = device.baseline_sampler() if isinstance(device, SharesGpuTimer) else None
    framework = _open(baseline, device, int(selector) if sampler else 0, cold and not sampler)
    try:
        return _time(baseline, workload, device, framework, sampler)
    except InputError as error:
        _end_if_ruined(framework, error)
        raise
    finally:
        if isinstance(framework, Gpu):
            framework.release_memory()


def _time(
    baseline: Python, workload: HostInputs, device: Device, framework: Framework, shared: Stopwatch | None
) -> Baseline:
    arguments = LibraryArguments(workload, framework)
    with users_fault(BASELINE):
        call = _first_that_works(call_forms(baseline, workload, arguments))
        framework.wait()
        if not isinstance(framework, Gpu):
            return Baseline(_median_ms(partial(framework.timer(call), arguments.restore)), HOST_CLOCK)
        sampler, timer = shared or Stopwatch(framework, framework.monitor), (device if shared else framework).info.timer
        sample = partial(sampler.sample, call, arguments.restore)
        warm_up(sample, math.inf)
        ms = _median_ms(sample)
    return Baseline(ms, timer if sampler.ever_held else f"{timer}, with the host's delays")


def _open(baseline: Python, device: Device, index: int, cold: bool) -> Framework:
    """The library, on the kernel's own device unless the baseline names a place."""
    if baseline.framework == "numpy" and baseline.device != "cuda":
        return NumpyHost()
    follows_host = baseline.device == "auto" and baseline.framework == "torch" and device.info.on_host
    return open_framework(baseline.framework, "cpu" if follows_host else baseline.device, index, cold)


def _first_that_works(calls: list[Work]) -> Work:
    """This first call is never timed: it may compile, or load a library."""
    for call in calls[:-1]:
        with contextlib.suppress(TypeError):
            call()
            return call
    calls[-1]()
    return calls[-1]


def _median_ms(sample: Callable[[], Sample]) -> float:
    sampler, samples, until = Sampler(), list[float](), time.monotonic() + BASELINE_S
    while len(samples) < 3 or (time.monotonic() < until and len(samples) < BASELINE_SAMPLES):
        samples.append(sampler.take(sample))
    return median(samples)


def _end_if_ruined(framework: Framework, error: InputError) -> None:
    """A fault on the GPU would fail every later kernel in this process, so the runner ends and is replaced."""
    try:
        framework.wait()
    except Exception:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
