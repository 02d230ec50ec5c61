"""Measuring the device's ceilings, once, early enough for the roofline to advise on the search."""

from ktui.core.device_info import Peaks
from ktui.core.states import Status, WorkerState
from ktui.core.study.events import Calibrated
from ktui.core.study.state import StudyState
from ktui.engine.schedule_builder import Rig
from ktui.engine.workers.pool import Priority


def needs_calibration(state: StudyState) -> bool:
    revision = state.revision
    return bool(
        (revision.problem.flops or revision.problem.bytes) and not revision.peaks and revision.statuses[Status.OK]
    )


async def calibrate(rig: Rig) -> None:
    device = rig.state.revision.problem.device
    peaks = next(
        (old.peaks for old in rig.state.revisions.values() if old.peaks and old.problem.device == device), None
    )
    if peaks is None:
        async with rig.pool.borrow(lambda worker: True, Priority.RACE, WorkerState.TIMING) as worker:
            peaks = await worker.call("peaks")
    if isinstance(peaks, Peaks):
        rig.writer.record(Calibrated(peaks))
