"""The screen of a whole program: its kernels, what each has gained, and the total."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

from textual.app import ComposeResult

from ktui.client.protocol import LaunchRequest
from ktui.core.errors import InputError
from ktui.core.programs.results import KernelResult, KernelState
from ktui.core.states import Phase
from ktui.core.study.actions import Finish, Pause
from ktui.storage.catalog import folder_for
from ktui.ui.actions import program as actions
from ktui.ui.modals.quit import QuitQuestion
from ktui.ui.model.program_session import ProgramSession
from ktui.ui.screens.base import View
from ktui.ui.widgets.cursor import Cursor
from ktui.ui.widgets.kernel_card import details_card
from ktui.ui.widgets.panel import Card, Panel
from ktui.ui.widgets.program_cards import banner, header_card, kernel_table
from ktui.ui.widgets.row_list import MARGIN, ListRow, RowList

FRAME_LINES = 3
"""The table's border and its headings."""


class ProgramScreen(Cursor, View):
    hints = (
        "open",
        "approve",
        ("exclude", "skip"),
        "verify",
        "export",
        ("extend", "more time"),
        "pause",
        "finish",
    )

    def __init__(self, session: ProgramSession, launch: Callable[[LaunchRequest], None]) -> None:
        """The session outlives this screen, since the user comes back to it from a kernel's."""
        super().__init__()
        self.session = session
        self._shell = session.shell
        self._program = session.program
        self._launch = launch
        self.count = len(session.reading.result.kernels)
        self.index = session.selected
        session.tick()

    def body(self) -> ComposeResult:
        session = self.session
        yield Panel(lambda width, _: header_card(session, width), id="header")
        kernels = Panel(self._headings, RowList(self, self._rows), id="kernels")
        kernels.add_class("framed", "flush")
        kernels.styles.height = self.count + FRAME_LINES
        yield kernels
        yield Panel(partial(details_card, session), id="kernel-details", classes="framed")
        yield Panel(lambda *_: Card([[self._shell.status or banner(session)]]), id="status")

    def tick(self) -> None:
        self.session.tick()

    def move_to(self, index: int) -> None:
        super().move_to(index)
        self.session.selected = self.index

    def exit_message(self) -> str:
        result = self.session.reading.result
        folder = shlex.quote(str(self._program.folder))
        lines = [f"All kernels: {result.total_text}"]
        if self._program.engine:
            lines.append(f"The search goes on. Reattach: ktui {folder}")
            lines.append(f"Stop it: ktui stop {folder}")
        else:
            lines.append(f"Open it again: ktui {folder}")
        return "\n".join(lines)

    def do_open(self) -> None:
        self._launch(LaunchRequest(str(self._study_folder())))

    def do_exclude(self) -> None:
        kernel = self._tunable_kernel()
        name = kernel.kernel.name
        on = kernel.state != KernelState.SKIPPED
        key = self._shell.keymap.key
        if on:
            done = (
                f"Skipped {name}; its results so far are kept. {key('exclude')} takes it up again."
            )
        elif self.session.is_running:
            done = f"{name} is tuned again."
        else:
            done = f"{name} is no longer skipped. {key('resume')} tunes it."
        self.session.request("skipping", partial(self._program.skip, name, on), done)

    def do_approve(self) -> None:
        folder = self._study_folder()
        offer = self.session.reading.details[self.index].offer
        if offer is None:
            raise InputError(f"{self._kernel.kernel.name} has no proposal that gains.")
        actions.approve(self.session, folder, offer)

    def do_verify(self) -> None:
        actions.verify(self.session)

    def do_export(self) -> None:
        actions.export(self.session)

    def do_extend(self) -> None:
        actions.add_time(self.session)

    def do_pause(self) -> None:
        if not self.session.is_running:
            self.do_resume()
            return
        on = self.session.phase != Phase.PAUSED
        self.session.request("pausing", partial(self._program.steer, Pause(on)))

    def do_finish(self) -> None:
        finish = partial(self._program.steer, Finish())
        self.session.request("finishing", finish, "Finishing: the finals are next.")

    def do_stop(self) -> None:
        if not self.session.is_running:
            raise InputError("The program is not being tuned.")
        self.session.request("stopping", self._program.stop)

    def do_resume(self) -> None:
        if self.session.phase == Phase.PAUSED:
            self.do_pause()
        elif self.session.is_running:
            raise InputError("The program is being tuned.")
        else:
            self.session.resume()

    def do_quit(self) -> None:
        shell = self._shell
        if not self.session.is_running:
            shell.leave()
            return

        def stop() -> None:
            self.session.request("stopping", self._program.stop)
            shell.leave()

        shell.open(QuitQuestion(shell, "under way", shell.leave, stop))

    @property
    def _kernel(self) -> KernelResult:
        return self.session.reading.result.kernels[self.index]

    def _tunable_kernel(self) -> KernelResult:
        kernel = self._kernel
        if not kernel.kernel.problem:
            raise InputError(f"{kernel.kernel.name} cannot be tuned: {kernel.reason}.")
        return kernel

    def _study_folder(self) -> Path:
        """The study of the kernel under the cursor. Raises InputError if it has none yet."""
        kernel = self._tunable_kernel()
        if kernel.study is None:
            raise InputError(f"{kernel.kernel.name} has no results: it is {kernel.state_text}.")
        return folder_for(self._program.problem_file(kernel.kernel))

    def _headings(self, width: int, height: int) -> Card:
        headings, _ = kernel_table(self.session.reading.result, width - MARGIN - 1)
        return Card([[(" " * MARGIN, "text"), *headings]])

    def _rows(self, width: int) -> list[ListRow]:
        _, lines = kernel_table(self.session.reading.result, width - 1)
        return [[line] for line in lines]
