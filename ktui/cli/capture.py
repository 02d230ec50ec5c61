"""`ktui capture` and `ktui -- PROGRAM`: tuning the Triton kernels of a program as it stands."""

import contextlib
import errno
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import msgspec

from ktui.capture.program import INTERRUPTED, Program, Report
from ktui.capture.scratch import remove_abandoned, scratch_folder
from ktui.cli._options import F, search_options
from ktui.cli._output import echo, echo_json, json_option
from ktui.cli._program_run import run_program
from ktui.cli._programs import WithProgram, capture_folder, parse_size
from ktui.cli._status import json_document
from ktui.cli.open import display_options
from ktui.client.program import TunedProgram, program_options
from ktui.client.spawn import EngineProcess
from ktui.core.errors import InputError, KtuiError, did_you_mean
from ktui.core.formatting import counted
from ktui.formats.privacy import make_private_folder
from ktui.reports.program_data import program_document
from ktui.storage.catalog import captures_folder, close_default_folders
from ktui.storage.lease import holder
from ktui.storage.program_files import has_record

if TYPE_CHECKING:
    from ktui.capture.writing.folder import Seen

MAX_SIZE = "8G"
MAX_SHAPES = 256
SCRATCH = ".capturing-"


class Capture(NamedTuple):
    status: int
    """The exit status, which is the program's unless the capture is not whole."""
    seen: "list[Seen]"
    notes: list[str]
    is_whole: bool

    @property
    def can_be_tuned(self) -> bool:
        return self.is_whole and any(kernel.problem for kernel in self.seen)


def capture_options(command: F) -> F:
    options = [
        click.option(
            "-o",
            "--output",
            type=click.Path(path_type=Path),
            metavar="DIR",
            help="Default: one a program.",
        ),
        click.option(
            "--kernel",
            "kernels",
            multiple=True,
            metavar="NAME",
            help="Save only this one. Repeatable.",
        ),
        click.option(
            "--max-size",
            default=MAX_SIZE,
            metavar="SIZE",
            help=f"Of inputs and outputs. Default: {MAX_SIZE}.",
        ),
        click.option(
            "--max-shapes",
            type=click.IntRange(1, 10_000),
            default=MAX_SHAPES,
            help=f"Of a kernel. Default: {MAX_SHAPES}.",
        ),
    ]
    for decorate in reversed(options):
        command = decorate(command)
    return command


@click.command("capture", cls=WithProgram)
@capture_options
@json_option
def capture(program: list[str], output: Path | None, as_json: bool, **options: Any) -> int:
    """Run a program once, and write a problem file for each Triton kernel that it launches.

    The exit status is the program's. With --json, the program's own output goes to standard error.
    """
    folder = _folder_for(program, output)
    if holder(folder):
        raise InputError(
            f"The capture in {folder} is being tuned. End that first, with "
            f"`ktui stop {shlex.quote(str(folder))}`, or choose another folder with -o."
        )
    captured = _capture(program, folder, as_json=as_json, **options)
    if as_json:
        summary = {"version": 1, "folder": str(folder), "exit_status": captured.status}
        kernels = msgspec.to_builtins(captured.seen)
        echo_json(summary | {"kernels": kernels, "warnings": captured.notes})
    else:
        _print_capture(captured, folder)
    return captured.status


@click.command("tune", cls=WithProgram)
@capture_options
@search_options
@display_options
@json_option
def tune(program: list[str], **options: Any) -> int:
    """Capture a program's Triton kernels, and tune them all under one budget.

    `ktui -- PROGRAM` does this. --time counts from the end of the capture, and --trials is for each
    kernel. With neither, it ends when all kernels have settled.
    """
    return capture_and_tune(program, **options)


def capture_and_tune(
    program: list[str],
    theme: str | None,
    ascii: bool,
    no_mouse: bool,
    detach: bool,
    as_json: bool = False,
    output: Path | None = None,
    kernels: Sequence[str] = (),
    max_size: str = MAX_SIZE,
    max_shapes: int = MAX_SHAPES,
    **options: Any,
) -> int:
    """Returns the exit status: the program's if that failed."""
    with json_document(as_json) as document:
        settings = program_options(options)  # A bad option is refused before the program runs.
        folder = _folder_for(program, output)
        status = 0
        ready = None
        if holder(folder):
            echo("ktui: this program is being tuned already, so it is not run again.", err=True)
        else:
            ready = EngineProcess()  # It imports its libraries while the program runs.
            captured = _capture(program, folder, kernels, max_size, max_shapes, as_json)
            status = captured.status
            _print_capture(captured, folder)
            document |= {"exit_status": status, "kernels": [], "gain": 1.0}
            if not captured.can_be_tuned:
                if has_record(folder) and captured.seen:
                    tuned = TunedProgram(folder)
                    document |= program_document(folder, tuned.record, tuned.result(), 0.0)
                return status or InputError.exit_status

        if sys.stdin.isatty() and sys.stdout.isatty() and not (detach or as_json):
            from ktui.ui.model.loader import ProgramOpening
            from ktui.ui.run import run_app

            opening = ProgramOpening(TunedProgram(folder), settings, ready)
            run_app(opening, theme, ascii, mouse=not no_mouse)
        else:
            try:
                wanted = document if as_json else None
                run_program(TunedProgram(folder), settings, detach, wanted, ready)
            except KtuiError as error:
                echo(f"ktui: {error}", err=True)
                document["error"] = str(error)
                status = status or error.exit_status
    _print_next_steps(program, folder, is_named=output is not None)
    return status


def _print_next_steps(program: Sequence[str], folder: Path, is_named: bool) -> None:
    where = [_short(folder)] if is_named else []
    arguments = shlex.join([*where, "--", *program])
    export = shlex.join(["ktui", "export", _short(folder), "-o", "tuned.json"])
    echo(
        f"To check the winners in the program: ktui verify {arguments}",
        f"To run with the winners: ktui apply {arguments}",
        f"To keep them in a file to commit: {export}",
        err=True,
    )


def _short(folder: Path) -> str:
    """A folder as the user would type it here."""
    if folder.is_relative_to(Path.cwd()):
        return str(folder.relative_to(Path.cwd()))
    return str(folder)


def _folder_for(program: Sequence[str], output: Path | None) -> Path:
    return (output.expanduser() if output else capture_folder(program)).absolute()


def _capture(
    program: Sequence[str],
    folder: Path,
    kernels: Sequence[str],
    max_size: str,
    max_shapes: int,
    as_json: bool,
) -> Capture:
    """Run the program, and write what it launches into `folder`."""
    from ktui.capture.recording.recorder import CANNOT_WRITE
    from ktui.capture.recording.store import Store
    from ktui.capture.writing.folder import write_problems
    from ktui.capture.writing.program_record import record_capture

    options = {
        "max_bytes": parse_size(max_size, "--max-size"),
        "max_shapes": max_shapes,
        "kernels": list(kernels),
    }
    _prepare(folder)
    reports: dict[str, Report] = {}
    running = Program(program, lambda report: reports.update({report["kind"]: report}))
    with running, scratch_folder(folder, SCRATCH) as scratch:
        options["folder"] = str(scratch)
        status = running.run(
            "ktui.capture.recording.recorder", options, as_json, leave_no_trace=True
        )
        failure = ""
        if status and status not in INTERRUPTED:
            failure = (
                f"The program failed while it was captured, with exit status {status}. Later "
                "launches are missing."
            )
        seen = write_problems(Store(scratch), folder, failure)
        if seen:
            was_cut_short = bool(status or running.ending_signal) or CANNOT_WRITE in reports
            record_capture(folder, seen, program, failure, was_cut_short)
    if running.ending_signal:  # Whoever sent it wants no search to follow.
        return Capture(128 + running.ending_signal, seen, [], is_whole=False)
    names = [kernel.name for kernel in seen]
    notes = []
    if status:
        notes.append(f"The program failed, with exit status {status}.")
    if CANNOT_WRITE in reports:
        notes.append(_write_failure(reports[CANNOT_WRITE], folder))
    elif not seen:
        notes.append(running.why_unhooked or "The program launched no Triton kernel.")
    elif status:
        notes.append("These are the kernels that it had launched by then.")
    for wanted in kernels:
        if seen and wanted not in names:
            notes.append(f"It launched no kernel named {wanted}. {did_you_mean(wanted, names)}")
    if CANNOT_WRITE in reports:
        return Capture(status or 1, seen, notes, is_whole=False)
    return Capture(status, seen, notes, is_whole=True)


def _print_capture(captured: Capture, folder: Path) -> None:
    notes = [f"ktui: {note}" for note in captured.notes]
    with contextlib.suppress(OSError):  # The terminal may be gone.
        echo(*notes, *_listing(captured.seen, folder), err=True)


def _prepare(folder: Path) -> None:
    try:
        make_private_folder(folder)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another place."
        ) from None
    with contextlib.suppress(OSError):
        close_default_folders()
        remove_abandoned(captures_folder(), f"*/{SCRATCH}*")


def _write_failure(report: Report, folder: Path) -> str:
    cause = (
        "The disk is full" if report["errno"] in (errno.ENOSPC, errno.EDQUOT) else "Writing failed"
    )
    return (
        f"{cause} ({report['reason']}), so the capture in {folder} is incomplete. Free some "
        "space, or use another -o."
    )


def _listing(seen: Sequence["Seen"], folder: Path) -> list[str]:
    if not seen:
        return []
    tunable = sum(bool(kernel.problem) for kernel in seen)
    if tunable:
        lines = [f"ktui captured {counted(tunable, 'kernel')} in {folder}"]
    else:
        lines = ["ktui found no kernel to tune."]
    width = max(len(kernel.name) for kernel in seen)
    for kernel in seen:
        outcome = "seen, but not tunable"
        if kernel.problem:
            outcome = f"{counted(len(kernel.shapes), 'shape')}, {Path(kernel.problem).name}"
        lines.append(
            f"{kernel.share:>6.0%}  {kernel.name:<{width}}  {counted(kernel.calls, 'call')}, "
            f"{outcome}"
        )
        lines += [f"          {note}" for note in kernel.notes]
    return lines
