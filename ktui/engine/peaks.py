"""Measuring the device's ceilings, once, early enough for the roofline to advise on the search."""

from ktui.bench.runner import Runner
from ktui.core.device_info import Peaks
from ktui.core.failure import Failure
from ktui.core.states import Status, WorkerState
from ktui.core.study.events import Calibrated
from ktui.core.study.state import StudyState
from ktui.engine.workers.pool import Priority, WorkerPool
from ktui.storage.writer import StudyWriter


def needs_calibration(state: StudyState) -> bool:
    revision = state.revision
    return bool(
        (revision.problem.flops or revision.problem.bytes) and not revision.peaks and revision.statuses[Status.OK]
    )


async def calibrate(writer: StudyWriter, pool: WorkerPool) -> None:
    device = writer.state.revision.problem.device
    peaks: Peaks | Failure | None = next(
        (old.peaks for old in writer.state.revisions.values() if old.peaks and old.problem.device == device), None
    )
    if peaks is None:
        async with pool.borrow(lambda worker: True, Priority.RACE, WorkerState.TIMING) as worker:
            peaks = await worker.call(Runner.peaks)
    if isinstance(peaks, Peaks):
        writer.record(Calibrated(peaks))
