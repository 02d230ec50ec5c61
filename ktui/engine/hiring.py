"""Opening the devices that a run's settings name."""

import asyncio
from contextlib import ExitStack

from ktui.bench.child import Child
from ktui.bench.compilers import CompilePool
from ktui.bench.orders import Setup
from ktui.bench.worker import LocalWorker, find_selectors
from ktui.core.errors import InputError, KtuiError
from ktui.devices.host import usable_cores
from ktui.engine.crew import Crew

MAX_DEVICES = 256
COMPILERS_PER_DEVICE = 8
"""More would only lengthen the queue, and a long queue is deaf to steering and to what the model learns."""


async def hire(crew: Crew, setup: Setup, bystanders: list[Child], cleanup: ExitStack) -> list[str]:
    """Fill the crew. Returns a note on each device that was left out."""
    selectors = await find_selectors(setup)
    if len(selectors) > MAX_DEVICES:
        raise InputError(f"--device names {len(selectors)} devices; the limit is {MAX_DEVICES}.")
    workers = [LocalWorker(setup, selector) for selector in selectors]
    for worker in workers:
        cleanup.callback(worker.close)
    errors = await asyncio.gather(*(worker.open() for worker in workers), return_exceptions=True)
    notes = []
    for worker, error in zip(workers, errors, strict=True):
        if error:
            # "all" means all that work; a device named outright has to.
            if not isinstance(error, KtuiError) or setup.settings.device != "all" or all(errors):
                raise error
            notes.append(f"{worker.name} is left out: {error}")
        elif crew.workers and worker.info.name != (model := crew.workers[0].info.name):
            worker.close()
            notes.append(f"{worker.name} ({worker.info.name}) is left out: its times cannot be ranked with those of {model}. Tune it in a study of its own.")  # fmt: skip
        else:
            crew.add(worker)
    info = crew.workers[0].info
    size = min(usable_cores(), COMPILERS_PER_DEVICE * len(crew.workers))
    pool = CompilePool(setup.program, info, size, setup.settings.compile_timeout_s)
    for worker in workers:
        worker.pool, worker.neighbours = pool, [*pool.children, *bystanders]
    cleanup.callback(pool.close)
    return notes
