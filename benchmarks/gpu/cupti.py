"""ktui's times beside the kernel durations that CUPTI reports through `torch.profiler`.

The kernel doubles an array. On an H100 the sizes span about 2 µs to 1 ms.
"""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

import ktui
from benchmarks.gpu import Failed, NotRun, doubling, plain_timer

SIZES = [2**12, 2**18, 2**21, 2**23, 2**25, 3 * 2**27]
LAUNCHES = 100
FLUSH_BYTES = 2**29
"""Several times the L2 cache of any GPU."""


def cuda_kernel(cache: str) -> dict[str, Any]:
    """`cache` is "cold" or "warm"."""
    is_cold = cache == "cold"
    ours_ms = doubling.cuda_times_ms(SIZES, is_cold)
    with plain_timer.primary_context():
        return _beside_profiler(ours_ms, plain_timer.twice_launch, is_cold, "cuda")


def torch_kernel(cache: str, device: str = "cuda", sizes: list[int] = SIZES) -> dict[str, Any]:
    """The same for a PyTorch kernel, which ktui times in another way. "cpu" rehearses it."""

    def twice(y: torch.Tensor, x: torch.Tensor, **_: object) -> None:
        torch.add(x, x, out=y)

    def launch_for(size: int) -> plain_timer.Launch:
        return partial(twice, torch.empty(size, device=device), torch.ones(size, device=device))

    is_cold = cache == "cold"
    kernel = ktui.Python(twice, framework="torch", device=device)
    return _beside_profiler(doubling.times_ms(kernel, sizes, is_cold), launch_for, is_cold, device)


def _beside_profiler(
    ours_ms: dict[int, float],
    launch_for: Callable[[int], plain_timer.Launch],
    is_cold: bool,
    device: str,
) -> dict[str, Any]:
    rows = []
    for size, ktui_ms in ours_ms.items():
        ktui_us = 1000 * ktui_ms
        profiler_us = _median_duration_us(launch_for(size), is_cold, device)
        rows.append(
            {
                "elements": size,
                "ktui_us": ktui_us,
                "profiler_us": profiler_us,
                "ktui_minus_profiler_us": ktui_us - profiler_us,
                "ktui_over_profiler": ktui_us / profiler_us,
            }
        )
    return {"kernels": rows}


def _median_duration_us(launch: plain_timer.Launch, is_cold: bool, device: str) -> float:
    """The median duration of a kernel. With `is_cold`, the cache is overwritten before each."""
    steps = [launch]
    if is_cold:
        flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device=device)
        steps = [flush.zero_, launch]
    _repeat(steps, device)  # This raises the GPU's clock.
    activity = ProfilerActivity.CUDA if device == "cuda" else ProfilerActivity.CPU
    with profile(activities=[activity]) as profiler:
        _repeat(steps, device)
    durations_us = _durations_us(profiler, device)
    if not durations_us:
        raise NotRun("CUPTI reports no kernels on this machine")
    if len(durations_us) != LAUNCHES * len(steps):
        raise Failed(f"the profiler saw {len(durations_us)} of {LAUNCHES * len(steps)} kernels")
    if is_cold:
        durations_us = durations_us[1::2]  # The others are the flushes.
    return statistics.median(durations_us)


def _repeat(steps: list[plain_timer.Launch], device: str) -> None:
    for _ in range(LAUNCHES):
        for step in steps:
            step()
    torch.get_device_module(device).synchronize()


def _durations_us(profiler: Any, device: str) -> list[float]:
    """The durations of what ran on the device, in the order in which it ran."""
    spans = []
    for event in profiler.events():
        is_on_device = event.device_type.name.lower() == device
        if is_on_device and event.cpu_parent is None:
            spans.append(event.time_range)
    spans.sort(key=lambda span: span.start)
    return [span.elapsed_us() for span in spans]
