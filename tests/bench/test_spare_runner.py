"""The spare runner is shared by a program's kernels."""

import asyncio
from functools import partial

from ktui.bench.spare_runner import SpareRunner
from ktui.process.supervisor import SupervisedProcess


async def test_a_kernel_that_stops_while_it_awaits_the_spare_leaves_it_to_the_next():
    spare = SpareRunner(partial(SupervisedProcess, partial(dict)))
    first = spare.process
    spare.prepare()
    stopped = asyncio.create_task(spare.take())
    await asyncio.sleep(0)
    stopped.cancel()
    await asyncio.wait([stopped])

    taking = asyncio.create_task(spare.take())
    await asyncio.wait([taking])
    first.close()
    assert not taking.cancelled()
    assert taking.result() is first
