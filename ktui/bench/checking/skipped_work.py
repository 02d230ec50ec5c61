"""Finding a kernel that is quick only because an earlier launch has left it the answer, by timing it both ways.

Both ways write the same amount of memory before the launch, so caches favour neither.
"""

import contextlib
import functools
import itertools
import random
from collections.abc import Callable, Iterator

from ktui.bench.inputs.device_inputs import ScheduleArguments
from ktui.bench.inputs.earlier_inputs import EarlierInputs
from ktui.core.states import Status
from ktui.core.statistics import median
from ktui.devices.protocol import KernelFailure, Timer

SLOWER, PAIRS = 2.0, 32
"""A kernel fails when it is this much slower in all but a few of this many pairs of samples."""
PREDICTOR_MS = 0.2
"""What a CPU's branch predictor may save on integer inputs that it has seen before."""


def check_ignores_its_output(timer: Timer, arguments: ScheduleArguments) -> None:
    """Call this when the outputs hold the right results."""
    if ratio := _slowdown(timer, arguments.clear_outputs, arguments.output_restorer()):
        reason = f"it is {ratio:.0f}x faster where its output already holds the result, so timed launches skip work"
        raise KernelFailure(Status.WRONG, reason)


def check_forgets_its_inputs(timer: Timer, arguments: ScheduleArguments) -> None:
    """Time it on float inputs that no launch has had, and on the same again. The inputs then need a reset."""
    _check_forgets(timer, arguments.scale_inputs)


def check_forgets_drawn_inputs(
    timer: Timer, arguments: ScheduleArguments, draw: Callable[[int], EarlierInputs]
) -> None:
    """The same for integers, which may be indices and so must come from `args`. `timer` makes one launch a sample."""
    draw, steps = functools.lru_cache(3)(draw), itertools.count(1)

    def write(step: int) -> None:
        arguments.reset()
        arguments.overwrite(draw(step))

    _check_forgets(timer, write, lambda: draw(next(steps)), PREDICTOR_MS)


def _check_forgets(
    timer: Timer,
    write: Callable[[int], None],
    before_pair: Callable[[], object] = lambda: None,
    allowed_ms: float = 0.0,
) -> None:
    step, ratio = 0, 0.0

    def new_inputs() -> None:
        nonlocal step
        step += 1
        write(step)

    with _ignoring_refusals():
        ratio = _slowdown(timer, new_inputs, lambda: write(step), before_pair, allowed_ms)
    if ratio:
        reason = f"it is {ratio:.0f}x faster on inputs that it has seen before, so it keeps results between calls"
        raise KernelFailure(Status.WRONG, reason)


def _slowdown(
    timer: Timer,
    afresh: Callable[[], None],
    again: Callable[[], None],
    before_pair: Callable[[], object] = lambda: None,
    allowed_ms: float = 0.0,
) -> float:
    """The median ratio of the two times, where it is nearly always over SLOWER; else 0, usually after two pairs."""
    ratios, misses, order = list[float](), 0, random.Random(0)
    for pair in range(PAIRS):
        before_pair()
        # In a fixed order, a busy machine's time slices can fall on the same sample of every pair.
        turns = order.sample([afresh, again], 2) if pair else [afresh, again]
        ms = {turn: timer(turn).ms for turn in turns}
        ratios.append(ms[afresh] / ms[again] if ms[again] > 0 else 0.0)
        misses += not (ratios[-1] > SLOWER and ms[afresh] - ms[again] > allowed_ms)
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
