"""The program screen's commands that ask a question or take a while."""

import os
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

from ktui.client.program import TunedProgram
from ktui.client.study import Study
from ktui.core.errors import InputError
from ktui.core.formatting import clock, listing
from ktui.core.states import Phase
from ktui.core.study.actions import Approve, Pause
from ktui.core.study.settings import Settings, parse_duration
from ktui.ui.messages import ShowDialog
from ktui.ui.modals.pager import Pager
from ktui.ui.modals.prompt import Prompt
from ktui.ui.modals.question import Choice, Question
from ktui.ui.model.kernel_details import Offer
from ktui.ui.model.program_session import ProgramSession
from ktui.ui.shell import WorkerGroup
from ktui.ui.text import Line, wrap
from ktui.ui.threads import in_thread

TUNED_FILE = "tuned.json"
MOST_OUTPUT_LINES = 200
VERDICTS = {0: "Verified", 1: "The winners give other results"}
"""By the exit status of `ktui verify`."""


def approve(session: ProgramSession, study_folder: Path, offer: Offer) -> None:
    """Ask the user to approve the knobs of a kernel's proposal."""

    def store() -> None:
        study = Study(study_folder)
        study.steer(Approve(offer.knobs))
        study.reconsider()

    knobs = listing(offer.knobs)
    done = f"Approved {knobs}. The final decides whether it wins."
    yes = partial(session.request, "approving", store, done)
    choices = [
        Choice("No", lambda: None, "n", "keep to the author's values"),
        Choice("Yes, approve", yes, "y", "such configs can then win the final"),
    ]
    session.shell.open(Question(session.shell, f"Approve {knobs}", choices, offer.question))


def add_time(session: ProgramSession) -> None:
    def seconds_in(text: str) -> float:
        seconds = parse_duration(text)
        Settings(seconds=seconds)  # It refuses a time that is out of range.
        return seconds

    def accept(text: str) -> None:
        seconds = seconds_in(text)
        add = partial(session.program.add_time, seconds)
        session.request("adding time", add, f"Added {clock(seconds)}.")

    def preview(text: str, width: int) -> list[Line]:
        if text:
            seconds_in(text)
        return wrap("A time, such as 30s or 5m. It goes where there is most to gain.", width, "dim")

    shell = session.shell
    shell.open(Prompt(shell, "More time", accept, preview, "add", "1m", selected=True))


def export(session: ProgramSession) -> None:
    """Ask where to write the program's one file of winners."""

    def path_in(text: str) -> Path:
        if not text:
            raise InputError("Name the file to write.")
        return Path(os.path.abspath(os.path.expanduser(text)))

    def write(path: Path) -> str:
        from ktui.capture.applying.exporting import export_program  # It is slow to import.

        exported = export_program(session.program.folder, path)
        if exported.warnings:
            text = "\n\n".join([exported.summary, *exported.warnings])
            session.shell.post_message(ShowDialog(Pager(session.shell, "Exported", {"": text})))
        return exported.summary

    def accept(text: str) -> None:
        session.request("exporting", partial(write, path_in(text)))

    def preview(text: str, width: int) -> list[Line]:
        path = path_in(text)
        verb = "Updates" if os.path.exists(path) else "Writes"
        use = "One file to commit, for `ktui apply`. Its entries for other GPUs are kept."
        return [*wrap(f"{verb} {path}", width), *wrap(use, width, "dim")]

    shell = session.shell
    shell.open(Prompt(shell, "Export to", accept, preview, "export", TUNED_FILE, selected=True))


def verify(session: ProgramSession) -> None:
    """Ask before running the program again, with each winner beside the program's own launch."""
    shell = session.shell
    record = session.program.record
    if not record.command:
        folder = shlex.quote(str(session.program.folder))
        raise InputError(f"The capture does not say how it ran. Use: ktui verify {folder} -- ...")
    if shell.is_working(WorkerGroup.PROFILER):
        raise InputError("The program is running already.")

    def start() -> None:
        shell.start_worker(WorkerGroup.PROFILER, _verify, session)

    text = (
        f"This runs `{shlex.join(record.command)}` again, in {record.working_folder}, and checks "
        "each winner beside the program's own launch. The search pauses meanwhile."
    )
    choices = [Choice("Run it", start, "y"), Choice("Not now", lambda: None, "n")]
    shell.open(Question(shell, "Verify", choices, text))


async def _verify(session: ProgramSession) -> None:
    must_pause = session.is_running and session.phase != Phase.PAUSED
    session.doing = "running the program"
    try:
        status, output = await in_thread(_run_verify, session.program, must_pause)
    finally:
        session.doing = ""
    heading = VERDICTS.get(status, "The winners could not be verified")
    session.shell.post_message(ShowDialog(Pager(session.shell, heading, {"": output})))


def _run_verify(program: TunedProgram, must_pause: bool) -> tuple[int, str]:
    """The exit status of `ktui verify`, and the end of its report. The program's output is lost."""
    verify = [sys.executable, "-P", "-m", "ktui", "verify", str(program.folder)]
    if must_pause:
        program.steer_if_running(Pause())
    try:
        done = subprocess.run(
            [*verify, "--", *program.record.command],
            cwd=program.record.working_folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            check=False,
        )
    finally:
        if must_pause:
            program.steer_if_running(Pause(on=False))
    lines = done.stderr.decode(errors="replace").splitlines()
    return done.returncode, "\n".join(lines[-MOST_OUTPUT_LINES:])
