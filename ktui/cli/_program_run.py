"""Tuning a captured program from the command line, with no app."""

import shlex
import time
from pathlib import Path
from typing import Any

from ktui.cli._output import echo
from ktui.cli._program_summary import progress_line, summary
from ktui.cli._progress_lines import ProgressLines
from ktui.client.program import TunedProgram
from ktui.client.protocol import WAITING_FOR
from ktui.client.spawn import EngineProcess
from ktui.core.errors import KtuiError
from ktui.core.formatting import counted, listing
from ktui.core.programs.results import KernelState, ProgramResult
from ktui.core.states import StopReason
from ktui.reports.program_data import program_document
from ktui.storage.diagnostic_log import log_path
from ktui.storage.program_files import has_record


def open_program(folder: Path) -> TunedProgram:
    folder = folder.expanduser().resolve()
    if not has_record(folder):
        from ktui.capture.writing.program_record import record_from_inputs  # It is slow to import.

        record_from_inputs(folder)
    return TunedProgram(folder)


def run_program(
    program: TunedProgram,
    settings: dict[str, Any],
    detach: bool,
    document: dict[str, Any] | None,
    ready: EngineProcess | None = None,
) -> None:
    """Tune a program, and print its summary, or else put its results in `document`.

    Raises KtuiError at the end if any kernel has failed.
    """
    began = time.time()
    lines = ProgressLines()
    is_ours = program.launch(settings, ready).wait().outcome == "done"
    kernels = counted(len(program.record.tunable), "kernel")
    if is_ours:
        lines.print_line(f"Tuning {kernels} of {program.title}.")
    else:
        ignored = " with the options it was started with" if settings else ""
        lines.print_line(f"The program is already being tuned{ignored}; following it.")
    try:
        if not detach:
            _follow(program, lines, began)
    except KeyboardInterrupt:
        if is_ours:
            program.stop(StopReason.INTERRUPTED)
            resume = f"ktui run {shlex.quote(str(program.folder))}"
            lines.print_line(f"Interrupted. Finished trials are kept; `{resume}` resumes.")
        else:
            lines.print_line("Left it running.")
        raise
    finally:
        lines.clear()
        result = program.present_result()
        if document is not None:
            document |= program_document(program.folder, program.record, result, began)
    if document is None:
        echo(*([str(program.folder)] if detach else summary(result, program.folder)))
    if not detach:
        _require_success(program, result)


def _follow(program: TunedProgram, lines: ProgressLines, began: float) -> None:
    """Show the progress and the kernels' notes, until the engine ends."""
    shown_step = ""
    notes_seen: dict[str, int] = {}
    for activity in program.watch():
        if activity.step.startswith(WAITING_FOR) and activity.step != shown_step:
            lines.print_line(f"ktui is {activity.step}.")
        shown_step = activity.step
        if lines.is_due:
            program.refresh(activity)
            _show_notes(program, lines, began, notes_seen)
            lines.show(progress_line(program.result(activity), activity))
    program.refresh()
    _show_notes(program, lines, began, notes_seen)


def _show_notes(
    program: TunedProgram, lines: ProgressLines, began: float, seen: dict[str, int]
) -> None:
    """Print this command's notes on edits and workers. Warnings wait for the summary."""
    for name, study in program.studies.items():
        notes = study.state.notes
        warnings = study.state.current.opened.warnings if study.state.current else []
        for note in notes[seen.get(name, 0) :]:
            if note.at >= began and note.text not in warnings:
                lines.print_line(f"{name}: {note.text}")
        seen[name] = len(notes)


def _require_success(program: TunedProgram, result: ProgramResult) -> None:
    if not program.progress.finished:
        raise KtuiError(
            f"The search ended before its time; see {log_path(program.folder)}. Its finished "
            f"trials are safe: `ktui run {shlex.quote(str(program.folder))}` resumes."
        )
    failed = [each.kernel.name for each in result.kernels if each.state == KernelState.FAILED]
    if failed:
        raise KtuiError(f"{listing(failed)} could not be tuned.")
