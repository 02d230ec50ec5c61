"""`ktui run`: a search with a progress bar and no app."""

import shlex
import threading
import time
from pathlib import Path
from typing import Any

import click

from ktui.cli._options import search_options
from ktui.cli._output import json_option
from ktui.cli._program_run import open_program, run_program
from ktui.cli._progress_lines import LOG_EVERY_S, ProgressLines
from ktui.cli._status import json_document, status
from ktui.cli._summary import heading, progress_line, summary
from ktui.client import tune
from ktui.client.priors import matching_studies
from ktui.client.program import is_capture, program_options
from ktui.client.protocol import WAITING_FOR, LaunchRequest
from ktui.client.spawn import plan_launch
from ktui.client.start_or_attach import StartOrAttach
from ktui.client.study import Study
from ktui.core.formatting import clock, plain
from ktui.core.states import StopReason
from ktui.core.study.live_status import Activity
from ktui.formats.export.winners import require_result

LOOK_EVERY_S = 0.5


@click.command("run")
@click.argument("target", metavar="FILE|STUDY|DIR", type=click.Path())
@search_options
@json_option
def command(target: str, detach: bool, as_json: bool, **options: Any) -> None:
    """Tune a problem file or a recording, or a captured program; or resume a study.

    The same command finishes an interrupted run.
    """
    with json_document(as_json) as document:
        wanted = document if as_json else None
        if is_capture(target):
            run_program(open_program(Path(target)), program_options(options), detach, wanted)
        else:
            run_headless(plan_launch(target, **options), detach, wanted)


def run_headless(
    launch: LaunchRequest, detach: bool, document: dict[str, Any] | None = None
) -> None:
    """Run a search, and print its summary, or else put its status in `document`."""
    progress = Progress(launch)
    try:
        study = tune.run(launch, progress, detach=detach)
    except KeyboardInterrupt:
        kept = "Interrupted. Finished trials are kept; the same command resumes."
        progress.lines.print_line(kept if progress.ours else "Left it running.")
        raise
    finally:
        progress.finish()
        # Also after a failure, whose trials say what went wrong.
        if document is not None and progress.study:
            document |= status(progress.study)
    if document is None:
        click.echo(study.folder if detach else plain(summary(study.state, study.folder)))
    if detach:
        return
    if study.state.stopped and study.state.stopped.reason == StopReason.INTERRUPTED:
        # The engine was signalled, not us; a script must still not take this for a finished search.
        raise click.Abort
    require_result(study.state)


class Progress(tune.ProgressCallback):
    """Shows a study's start, its notes and its progress."""

    def __init__(self, launch: LaunchRequest) -> None:
        self._launch = launch
        self._began = time.time()
        self.lines = ProgressLines()
        self.study: Study | None = None
        self._notes_shown = 0
        self.ours = True
        self._start_is_over = threading.Event()

    def starting(self, start: StartOrAttach) -> None:
        threading.Thread(target=self._report_start, args=[start], daemon=True).start()

    def started(self, study: Study, ours: bool) -> None:
        self._start_is_over.set()
        self.study = study
        self.ours = ours
        state = study.state
        self._notes_shown = sum(note.at < self._began for note in state.notes)
        self.lines.print_line(heading(state))
        if not ours:
            ignored = " with the options it was started with" if self._launch.options else ""
            self.lines.print_line(f"The study is already running{ignored}; following it.")
        elif not state.settings.priors and state.revision.trial_count < 10:
            for match in matching_studies(study.folder, state.revision.problem)[:1]:
                option = f"--prior {shlex.quote(match.study)}"
                text = f"A similar study on {match.device} could guide this one: {option}"
                self.lines.print_line(text)

    def progressed(self, study: Study, activity: Activity) -> None:
        self._show_notes()
        if self.lines.is_due:
            self.lines.show(progress_line(study.state, activity))

    def finish(self) -> None:
        self._start_is_over.set()
        self._show_notes()
        self.lines.clear()

    def _report_start(self, start: StartOrAttach) -> None:
        """Say at once for whom the start waits. Otherwise say what it does, once it is slow."""
        last_step = ""
        while not self._start_is_over.wait(LOOK_EVERY_S):
            step = start.step
            seconds = time.time() - self._began
            if step.startswith(WAITING_FOR):
                if step != last_step:
                    self.lines.print_line(f"ktui is {step}.")
            elif seconds >= LOG_EVERY_S and self.lines.is_due:
                self.lines.show(f"Still starting after {clock(seconds)}: {step}.")
            last_step = step

    def _show_notes(self) -> None:
        if self.study is None:
            return
        for note in self.study.state.notes[self._notes_shown :]:
            self._notes_shown += 1
            self.lines.print_line(note.text)
