"""Writing down which kernels a program launched, and how long each took."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from ktui.capture.records import INDEX, INPUTS, read_kernel
from ktui.capture.writing.folder import Seen
from ktui.capture.writing.problem_files import numbered
from ktui.core.programs.record import ProgramKernel, ProgramRecord
from ktui.core.schedule import shape_key
from ktui.storage.program_files import read_progress, write_progress, write_record


def record_capture(
    folder: Path, seen: Sequence[Seen], command: Sequence[str], failure: str, was_cut_short: bool
) -> None:
    """Store what a capture saw. The next search of the program starts its clock afresh."""
    kernels = []
    taken = {Path(kernel.problem).stem for kernel in seen if kernel.problem}
    for kernel in seen:
        if kernel.problem:
            recorded = _tunable_kernel(Path(kernel.problem))
        else:
            recorded = ProgramKernel(_free_name(kernel.name, taken), 0, 0.0, why_not=kernel.why_not)
        taken.add(recorded.name)
        kernels.append(
            structs.replace(
                recorded,
                calls=kernel.calls,
                captured_ms=1000 * kernel.seconds,
                plain=kernel.plain,
                notes=kernel.notes,
            )
        )
    record = ProgramRecord(kernels, list(command), os.getcwd(), time.time(), failure, was_cut_short)
    write_record(folder, record)
    progress = read_progress(folder)
    write_progress(folder, structs.replace(progress, errors={}, spent_s=0.0, finished=False))


def record_from_inputs(folder: Path) -> None:
    """Give a capture that has no record one, from the inputs of its kernels."""
    indexes = sorted(folder.glob(f"*{INPUTS}/{INDEX}"))
    kernels = [_tunable_kernel(index.parent.with_suffix(".py")) for index in indexes]
    kernels.sort(key=lambda kernel: kernel.captured_ms, reverse=True)
    write_record(folder, ProgramRecord(kernels))


def _tunable_kernel(problem: Path) -> ProgramKernel:
    saved = read_kernel(problem.with_suffix(INPUTS))
    ms_per_call = {}
    for launches in saved.shapes:
        calls = sum(launch.calls for launch in launches)
        seconds = sum(launch.seconds for launch in launches)
        ms_per_call[shape_key(launches[0].fields)] = 1000 * seconds / max(calls, 1)
    return ProgramKernel(
        problem.stem,
        calls=sum(launch.calls for launch in saved.launches),
        captured_ms=1000 * sum(launch.seconds for launch in saved.launches),
        problem=problem.name,
        ms_per_call=ms_per_call,
    )


def _free_name(name: str, taken: set[str]) -> str:
    return next(candidate for candidate in numbered(name) if candidate not in taken)
