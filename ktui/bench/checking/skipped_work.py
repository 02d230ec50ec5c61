"""Finding a kernel that is quick only because an earlier launch has left it the answer, by timing it both ways.

Both ways write the same amount of memory before the launch, so caches favour neither.
"""

import contextlib
import random
from collections.abc import Callable, Iterator

from ktui.bench.inputs.device_inputs import ScheduleArguments
from ktui.core.states import Status
from ktui.core.statistics import median
from ktui.devices.protocol import KernelFailure, Timer

SLOWER, PAIRS = 2.0, 32
"""A kernel fails when it is this much slower in all but a few of this many pairs of samples."""


def check_ignores_its_output(timer: Timer, arguments: ScheduleArguments) -> None:
    """Call this when the outputs hold the right results."""
    if ratio := _slowdown(timer, arguments.clear_outputs, arguments.output_restorer()):
        reason = f"it is {ratio:.0f}x faster where its output already holds the result, so timed launches skip work"
        raise KernelFailure(Status.WRONG, reason)


def check_forgets_its_inputs(timer: Timer, arguments: ScheduleArguments) -> None:
    """Time it on inputs that no launch has had, and on the same again. The inputs then need a reset."""
    step, ratio = 0, 0.0

    def new_inputs() -> None:
        nonlocal step
        step += 1
        arguments.scale_inputs(step)

    with _ignoring_refusals():
        ratio = _slowdown(timer, new_inputs, lambda: arguments.scale_inputs(step))
    if ratio:
        reason = f"it is {ratio:.0f}x faster on inputs that it has seen before, so it keeps results between calls"
        raise KernelFailure(Status.WRONG, reason)


def _slowdown(timer: Timer, afresh: Callable[[], None], again: Callable[[], None]) -> float:
    """The median ratio of the two times, where it is nearly always over SLOWER; else 0, usually after two pairs."""
    ratios, misses, order = list[float](), 0, random.Random(0)
    for pair in range(PAIRS):
        # In a fixed order, a busy machine's time slices can fall on the same sample of every pair.
        turns = order.sample([afresh, again], 2) if pair else [afresh, again]
        ms = {turn: timer(turn).ms for turn in turns}
        ratios.append(ms[afresh] / ms[again] if ms[again] > 0 else 0.0)
        misses += not ratios[-1] > SLOWER
        if misses > max(pair // 8, 1):
            return 0.0
    return median(ratios)


@contextlib.contextmanager
def _ignoring_refusals() -> Iterator[None]:
    """A kernel may raise an error on inputs that `args` would never give it."""
    try:
        yield
    except KernelFailure as failure:
        if failure.fatal:
            raise
