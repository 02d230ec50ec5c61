"""`TunedProgram`, through which the commands and the app read, follow and steer a whole program."""

import contextlib
import shlex
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ktui.client import engine_link
from ktui.client.options import settings_from
from ktui.client.protocol import ProgramLaunch, Request, Skip, Steer
from ktui.client.spawn import EngineProcess
from ktui.client.study import Study
from ktui.core.errors import InputError, KtuiError
from ktui.core.programs.live_status import ProgramActivity
from ktui.core.programs.record import ProgramKernel
from ktui.core.programs.results import ProgramResult, program_result
from ktui.core.states import Phase
from ktui.core.study.actions import AddBudget, Finish, Pause
from ktui.storage import lease
from ktui.storage.catalog import StrPath, StudySummary, folder_for, in_listing_order, is_study
from ktui.storage.program_files import (
    has_record,
    list_programs,
    read_progress,
    read_record,
    write_progress,
)

FOR_ONE_KERNEL = ("study", "shape", "plan", "shard", "virtual_clock")
"""The options of a search that cannot hold for all of a program's kernels."""
CAPTURED_KERNELS = "*.inputs/launches.json"


def is_capture(path: StrPath) -> bool:
    """Whether a path is the folder of a program's capture."""
    folder = Path(path).expanduser()
    if has_record(folder):
        return True
    return not is_study(folder) and any(folder.glob(CAPTURED_KERNELS))


def program_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings for a program's options. Raises InputError for a bad one."""
    for name in FOR_ONE_KERNEL:
        if options.get(name):
            raise InputError(
                "Each kernel has its own study and shapes. "
                f"Give --{name.replace('_', '-')} with its problem file."
            )
    return settings_from({name: options[name] for name in options if name not in FOR_ONE_KERNEL})


def with_programs(studies: list[StudySummary]) -> list[StudySummary]:
    """The studies with one entry for each captured program, in place of its kernels' entries."""
    entries = list(studies)
    for folder in list_programs():
        kernels = [entry for entry in entries if Path(entry.problem).parent.resolve() == folder]
        with contextlib.suppress(InputError):  # Its kernels are still listed.
            program = TunedProgram(folder).summary(kernels)
            entries = [program, *(entry for entry in entries if entry not in kernels)]
    return in_listing_order(entries)


class TunedProgram:
    """A capture's folder, with the studies of its kernels. Only `refresh` changes what it holds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.record = read_record(self.folder)
        self.progress = read_progress(self.folder)
        self.studies: dict[str, Study] = {}
        """By kernel. One that has never run has none."""
        self._unreadable: dict[str, str] = {}

    @property
    def title(self) -> str:
        """The command that was captured, without the folders of its absolute paths."""
        if not self.record.command:
            return self.folder.name
        words = [Path(word).name if word.startswith("/") else word for word in self.record.command]
        return shlex.join(words)

    @property
    def engine(self) -> lease.Holder | None:
        return lease.holder(self.folder)

    def summary(self, kernels: list[StudySummary]) -> StudySummary:
        """The program as an entry in a list of studies. `kernels` are its studies' entries."""
        engine = self.engine
        state = Phase.FINISHED if self.progress.finished else Phase.STOPPED
        return StudySummary(
            str(self.folder),
            "running" if engine else state,
            host=engine.host if engine else "",
            pid=engine.pid if engine else None,
            name=self.title,
            problem=self.record.working_folder,
            device=kernels[0].device if kernels else "",
            timing=kernels[0].timing if kernels else "",
            updated_at=max([self.record.captured_at, *(entry.updated_at for entry in kernels)]),
        )

    def problem_file(self, kernel: ProgramKernel) -> Path:
        return self.folder / kernel.problem

    def refresh(self, activity: ProgramActivity | None = None) -> None:
        """Read what has been stored since the last call; with `activity`, just what that names."""
        if activity is None or not activity.kernels:
            self.progress = read_progress(self.folder)
        for kernel in self.record.tunable:
            live = activity.kernels.get(kernel.name) if activity else None
            study = self.studies.get(kernel.name)
            position = study.state.position if study else 0
            if live is None or study is None or live.position > position:
                self._refresh_study(kernel)
        self.progress.errors |= self._unreadable

    def result(self, activity: ProgramActivity | None = None) -> ProgramResult:
        states = {name: study.state for name, study in self.studies.items()}
        unfinished = [name for name, state in states.items() if state.stopped is None]
        running = [name for name in unfinished if self.studies[name].engine]
        return program_result(self.record, self.progress, states, activity, running)

    def present_result(self) -> ProgramResult:
        """Read the studies, ask any engine what it is doing, and return the results."""
        activity = next(self.watch(), None)
        self.refresh()
        return self.result(activity)

    def launch(self, settings: dict[str, Any], ready: EngineProcess | None = None) -> EngineProcess:
        """Have an engine start on the program, in the process `ready` if that is given."""
        process = ready or EngineProcess()
        return process.launch(ProgramLaunch(str(self.folder), settings))

    def watch(self) -> Iterator[ProgramActivity]:
        """Yield whenever the engine reports, and end when there is no engine."""
        for activity in engine_link.watch(self.folder, ProgramActivity):
            yield activity or ProgramActivity(Phase.SEARCHING)

    def wait(self) -> None:
        """Block until the engine ends."""
        for _ in self.watch():
            pass
        self.refresh()

    def stop(self, reason: str = "stopped") -> None:
        engine_link.stop(self.folder, reason)

    def steer(self, action: Pause | Finish) -> None:
        if not self.steer_if_running(action):
            raise InputError("The program is not being tuned.")

    def steer_if_running(self, action: Pause | Finish) -> bool:
        return self._send(Steer(action))

    def add_time(self, seconds: float) -> None:
        """Extend the budget. A program whose search has ended goes on, in the background."""
        while not self._send(Steer(AddBudget(seconds=seconds))):
            launch = ProgramLaunch(str(self.folder), added_s=seconds)
            if EngineProcess().launch(launch).wait().outcome == "done":
                return

    def skip(self, name: str, on: bool) -> None:
        """Spend no more time on a kernel, in this run or later ones; or take that back."""
        while not self._send(Skip(name, on)):
            with contextlib.suppress(lease.Taken), contextlib.closing(lease.Lease(self.folder)):
                progress = read_progress(self.folder)
                progress.set_skipped(name, on)
                write_progress(self.folder, progress)
                return

    def _send(self, request: Request) -> bool:
        """Have the program's engine serve a request. False if it has no engine."""
        deadline = time.monotonic() + engine_link.REPLY_S
        while self.engine:
            if engine_link.request(self.folder, request).outcome == "done":
                return True
            if time.monotonic() > deadline:
                raise KtuiError(f"The engine of {self.folder} does not answer.")
            time.sleep(engine_link.RETRY_S)
        return False

    def _refresh_study(self, kernel: ProgramKernel) -> None:
        """A study that cannot be read costs only its own kernel."""
        try:
            if kernel.name in self.studies:
                self.studies[kernel.name].refresh()
                return
            folder = folder_for(self.problem_file(kernel))
            if is_study(folder):
                self.studies[kernel.name] = Study(folder)
        except InputError as error:
            self.studies.pop(kernel.name, None)
            self._unreadable[kernel.name] = str(error)
