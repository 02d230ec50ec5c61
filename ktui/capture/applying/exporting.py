"""`ktui export DIR`: writing the winners of a program's kernels into one `tuned.json`."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ktui.capture.applying.gathering import ProgramWinners, may_still_launch, program_winners
from ktui.capture.applying.winner_files import grouped_warnings
from ktui.capture.records import INPUTS, read_kernel
from ktui.core.errors import InputError
from ktui.core.formatting import counted, listing
from ktui.formats.files import write_whole
from ktui.formats.tuned.layout import TunedKernel, tuned_kernel
from ktui.formats.tuned.reading import read_tuned
from ktui.formats.tuned.writing import tuned_text


class Exported(NamedTuple):
    """What to tell the user about an export."""

    summary: str
    warnings: list[str]


def export_program(folder: Path, output: Path) -> Exported:
    """Write the winners of the capture in `folder` to `output`. This works while they are tuned.

    Entries for other devices in `output` are kept. Raises KtuiError, and writes nothing, if no
    kernel has been tuned, or if `output` is any file but a sound `tuned.json`.
    """
    program = program_winners(folder)
    exported = _entries(program, folder)
    with _folder_locked(output):
        earlier = _earlier_entries(output)
        kept = _entries_to_keep(earlier, exported, program.problems, folder)
        write_whole(output, tuned_text([*kept, *exported]))

    warnings = [*program.notes, *grouped_warnings(program.files)]
    written = {(kernel.device, kernel.name) for kernel in [*kept, *exported]}
    removed = [kernel.name for kernel in earlier if (kernel.device, kernel.name) not in written]
    if removed:
        warnings.append(f"The capture has no {listing(removed)}, so {output} no longer does.")
    return Exported(_summary(output, exported, kept), warnings)


def program_text(folder: Path) -> tuple[str, list[str]]:
    """The text of a new `tuned.json` for the capture in `folder`, and the warnings."""
    program = program_winners(folder)
    text = tuned_text(_entries(program, folder))
    return text, [*program.notes, *grouped_warnings(program.files)]


def _entries(program: ProgramWinners, folder: Path) -> list[TunedKernel]:
    if not program.files:
        raise InputError(" ".join([f"No kernel in {folder} has winners.", *program.notes]))
    # A folder may hold one kernel twice, if the kernel's file was renamed between two captures.
    by_identity = {}
    for file in program.files:
        kernel = tuned_kernel(file)
        by_identity[kernel.identity] = kernel
    return list(by_identity.values())


def _earlier_entries(output: Path) -> list[TunedKernel]:
    if not output.is_file():
        return []
    try:
        return read_tuned(output)
    except InputError as error:
        raise InputError(f"{error} Nothing was written.") from None


def _entries_to_keep(
    earlier: list[TunedKernel], exported: list[TunedKernel], problems: list[Path], folder: Path
) -> list[TunedKernel]:
    """The entries for other devices, and for the program's kernels that have no results yet."""
    devices = {kernel.device for kernel in exported}
    replaced = {(kernel.device, kernel.name, kernel.configs_hash) for kernel in exported}
    captured = set()
    for problem in problems:
        saved = read_kernel(problem.with_suffix(INPUTS))
        captured.add((saved.name, saved.tuner_digest))

    exported_names = {kernel.name for kernel in exported}

    def is_kept(kernel: TunedKernel) -> bool:
        if (kernel.device, kernel.name, kernel.configs_hash) in replaced:
            return False
        if kernel.device not in devices or (kernel.name, kernel.configs_hash) in captured:
            return True
        return kernel.name not in exported_names and may_still_launch(folder, kernel.name)

    return list(filter(is_kept, earlier))


def _summary(output: Path, exported: list[TunedKernel], kept: list[TunedKernel]) -> str:
    winners = counted(sum(len(kernel.winners) for kernel in exported), "winner")
    devices = sorted({kernel.device for kernel in exported})
    text = f"Wrote {output}: {winners} of {counted(len(exported), 'kernel')} on {listing(devices)}."
    other_devices = sorted({kernel.device for kernel in kept} - set(devices))
    if other_devices:
        text += f" The entries for {listing(other_devices)} are kept."
    return text


@contextlib.contextmanager
def _folder_locked(file: Path) -> Iterator[None]:
    """Make other exports into a file's folder wait, so that none loses another's entries.

    The file itself cannot hold the lock, since each export replaces it.
    """
    with contextlib.ExitStack() as cleanup:
        # Writing reports a folder that is missing. Some file systems have no locks.
        with contextlib.suppress(OSError):
            descriptor = os.open(file.resolve().parent, os.O_RDONLY)
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
