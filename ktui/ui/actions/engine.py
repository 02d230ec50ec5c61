"""The commands that pause, stop and resume a study's engine, and the banner that suggests them."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Any

from ktui.client.options import settings_from
from ktui.client.priors import matching_studies
from ktui.client.protocol import LaunchRequest
from ktui.client.start_or_attach import StartOrAttach
from ktui.core.errors import InputError, KtuiError
from ktui.core.states import Phase
from ktui.core.study.actions import Finish, Pause
from ktui.core.study.revision_verdict import verdict
from ktui.storage.catalog import StudySummary
from ktui.ui.messages import ShowDialog
from ktui.ui.modals.question import Choice, Question
from ktui.ui.modals.quit import QuitQuestion
from ktui.ui.model.session import Session
from ktui.ui.shell import Commands, WorkerGroup
from ktui.ui.text import Span
from ktui.ui.threads import in_thread

OFFER_UNTIL_TRIALS = 40
MOST_OFFERED = 9


class EngineControls(Commands):
    """The study screen's commands that act on the engine."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._shell = session.shell
        self._study = session.study
        self._matches: list[StudySummary] = []
        self._is_stopping = False
        if session.activity and not session.state.settings.priors:
            self._shell.start_worker(WorkerGroup.FILES, self._find_priors)

    @property
    def _has_engine(self) -> bool:
        return bool(self._session.activity or self._session.starter)

    def banner(self) -> Span:
        """The line on the engine's state, and which key to press. It may be empty."""
        if self._session.starter:
            return "", "text"
        return self._trouble_banner() or self._rest_banner() or self._prior_banner()

    def _trouble_banner(self) -> Span | None:
        """A banner for an error, or for an edit that has yet to be tuned."""
        session = self._session
        resume = self._shell.keymap.key("resume")
        if session.start_error:
            what = "The edit did not load" if session.edited else "The engine did not start"
            return f"{what}; {resume} tries again. {' '.join(session.start_error.split())}", "bad"
        if session.edited:
            names = ", ".join(Path(path).name for path in session.edited)
            return f"{names} changed. {resume} tunes it, from these leaders.", "strong warn"
        if session.phase == Phase.DEAD:
            detail = session.error or "Its finished trials are safe."
            return f"The engine died. {detail} {resume} resumes the search.", "bad"
        if session.error:
            return session.error, "bad"
        return None

    def _rest_banner(self) -> Span | None:
        """A banner for a search that is paused or has ended."""
        key = self._shell.keymap.key
        phase = self._session.phase
        stopped = self._session.state.stopped
        if phase == Phase.PAUSED:
            return f"Paused. {key('pause')} lets the search go on.", "warn"
        if stopped is None:
            return None
        if phase == Phase.FAILED:
            return f"{stopped.message} {key('resume')} tries again.", "bad"
        if phase == Phase.STOPPED:
            why = stopped.message or "The search is stopped."
            return f"{why} {key('resume')} resumes it.", "warn"
        if phase == Phase.FINISHED:
            return self._finished_text(), "good"
        return None

    def _finished_text(self) -> str:
        key = self._shell.keymap.key
        revision = self._session.state.revision
        if revision.judged:
            why = f"revision {revision.number} is {verdict(revision)}"
        else:
            why = self._session.ending
        more = f"; {key('extend')} searches on"
        if self._session.is_exhausted:
            more = ""
        return f"Finished: {why}. {key('export')} exports the winners{more}."

    def _prior_banner(self) -> Span:
        state = self._session.state
        is_early = state.revision.trial_count < OFFER_UNTIL_TRIALS
        if not self._matches or not is_early or state.settings.priors:
            return "", "text"
        key = self._shell.keymap.key("priors")
        device = self._matches[0].device
        return f"{key} warm-starts from a study with the same knobs, on {device}.", "accent"

    def do_pause(self) -> None:
        if self._session.activity is None:
            self.do_resume()
        else:
            on = not self._session.state.steering.paused
            self._session.steer(Pause(on), "Paused." if on else "Searching again.")

    def do_finish(self) -> None:
        if self._session.phase in (Phase.FINISHED, Phase.FINAL):
            raise InputError("The search has already ended.")
        if self._session.state.steering.paused:
            self._session.steer(Pause(on=False), "Searching again.")
        self._session.steer(Finish(), "Finishing: the final is next.")

    def do_stop(self) -> None:
        if not self._has_engine:
            raise InputError("No engine is running.")
        self._stop()

    def do_resume(self) -> None:
        session = self._session
        if self._session.starter:
            raise InputError("The engine is starting already.")
        if session.edited or session.activity is None:
            self._restart("loading the edit" if session.edited else "resuming")
        elif session.phase == Phase.PAUSED:
            self.do_pause()
        else:
            raise InputError("The search is running, and its source has not changed.")

    def do_priors(self) -> None:
        self._shell.start_worker(WorkerGroup.FILES, self._offer_priors)

    def do_quit(self) -> None:
        shell = self._shell
        if not self._has_engine:
            shell.leave()
            return

        def stop() -> None:
            self._stop()
            shell.leave()

        shell.open(QuitQuestion(shell, "under way", shell.leave, stop))

    def _prior(self, label: str, detail: str, priors: list[str]) -> Choice:
        return Choice(label, partial(self._restart, "warm-starting", prior=priors), detail=detail)

    async def _find_priors(self) -> None:
        with contextlib.suppress(KtuiError, OSError):
            problem = self._session.problem
            self._matches = await in_thread(matching_studies, self._study.folder, problem)

    async def _offer_priors(self) -> None:
        await self._find_priors()
        used = self._session.state.settings.priors
        unused = [match for match in self._matches if match.study not in used][:MOST_OFFERED]
        if not unused:
            raise InputError("No other finished study here has the same knobs.")
        choices = []
        for match in unused:
            detail = f"{match.device} ({match.timing})"
            choices.append(self._prior(Path(match.study).name, detail, [*used, match.study]))
        if len(unused) > 1:
            every_study = used + [match.study for match in unused]
            choices.append(self._prior("all of them", "", every_study))
        text = "Its results guide this search. They are never shown as measurements."
        question = Question(self._shell, "Warm start from", choices, text)
        self._shell.post_message(ShowDialog(question))

    def _restart(self, doing: str, **options: Any) -> None:
        """Stop any engine, and start one with these options."""
        self._session.error = ""
        self._session.start_error = ""
        self._is_stopping = False
        launch = LaunchRequest(str(self._study.folder), options=settings_from(options))
        self._shell.start_worker(WorkerGroup.ENGINE, self._restart_engine, doing, launch)

    async def _restart_engine(self, doing: str, launch: LaunchRequest) -> None:
        session = self._session

        def step() -> str:
            return f"{doing}: {session.starter.step}" if session.starter else doing

        async with session.request(step):
            await in_thread(self._study.stop)
            session.starter = await in_thread(StartOrAttach, launch)
            try:
                await in_thread(session.starter.wait)
                await session.catch_up()
            except KtuiError as error:
                if not self._is_stopping:
                    session.start_error = str(error)
                raise
            finally:
                session.starter = None

    def _stop(self) -> None:
        self._is_stopping = True
        starter = self._session.starter
        if starter:
            # A start that hangs would hold up the request behind it.
            self._shell.start_worker(WorkerGroup.ENGINE, in_thread, starter.cancel)
        self._shell.start_worker(WorkerGroup.ENGINE, self._stop_engine)

    async def _stop_engine(self) -> None:
        async with self._session.request(lambda: "stopping"):
            await in_thread(self._study.stop)
            await self._session.catch_up()
