"""`Study`, through which the commands, the app and Python code read, follow and steer a study."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ktui.client import engine_link
from ktui.client.engine_link import REPLY_S, RETRY_S, NoAnswer
from ktui.client.options import settings_from
from ktui.client.protocol import Launch, LaunchRequest, Reply, Request, Steer
from ktui.client.spawn import EngineProcess
from ktui.client.validate_action import validate_action
from ktui.core.bulk_load import bulk_load
from ktui.core.errors import InputError, KtuiError
from ktui.core.states import Phase
from ktui.core.study import actions as a
from ktui.core.study.events import Event, Steered
from ktui.core.study.live_status import Activity
from ktui.core.study.state import StudyState
from ktui.storage import lease
from ktui.storage.catalog import StrPath, find_study, run_state
from ktui.storage.event_log import read_events
from ktui.storage.program_files import has_record
from ktui.storage.writer import StudyWriter, replay

if TYPE_CHECKING:
    import pandas as pd

    from ktui.bench.loading.problem_source import ProblemSource

UNKNOWN_POSITION = 2**62
"""For an engine on another host: beyond any log, so that a watcher reads the log each time."""


class Study:
    """A stored study, opened by its folder or by the problem file that it tunes.

    It can be read while its search runs. Only `refresh` changes `state`, so other threads may
    steer, stop, resume and watch.

    Example:
        >>> from pathlib import Path
        >>> import ktui
        >>> _ = Path("times.csv").write_text('''BLOCK,time_ms
        ... 32,2.0
        ... 64,1.0
        ... 128,1.5''')
        >>> _ = ktui.tune("times.csv", study="replayed", knobs="BLOCK", strategy="exhaustive")
        >>> study = ktui.Study("replayed")
        >>> study.winners()["winners"][0]["config"]
        {'BLOCK': 64}
        >>> study.trials().sort_values("median_ms")["BLOCK"].tolist()
        [64, 128, 32]
    """

    def __init__(self, path: StrPath, source: "ProblemSource | None" = None) -> None:
        self.folder: Path = find_study(path)
        self._source = source
        self.state = StudyState()
        self.refresh()

    def refresh(self) -> list[Event]:
        """Apply the events stored since the last call to `state`, and return them."""
        with bulk_load():
            events = list(read_events(self.folder, self.state.position))
            replay(self.folder, self.state, events)
        return events

    @property
    def engine(self) -> lease.Holder | None:
        return lease.holder(self.folder)

    @property
    def run_state(self) -> str:
        """Whether it is running, or how it ended, as in `StudySummary.state`."""
        return run_state(self.folder, self.state.stopped)

    def trials(self) -> "pd.DataFrame":
        """One row a trial of the current revision, with the columns of the CSV export."""
        from ktui.formats.export.trials_csv import trial_frame

        self.refresh()
        return trial_frame(self.state)

    def winners(self) -> dict[str, Any]:
        """The contents of the winners export."""
        from ktui.formats.export.winners import winners_document

        self.refresh()
        return winners_document(self.state)

    def steer(self, action: a.Action) -> int:
        """Store an action durably, and return its position in the log.

        This starts an engine if the action needs one. Where the action leaves a finished study's
        final out of date, `reconsider` has the final run again.
        """
        deadline = time.monotonic() + REPLY_S
        while time.monotonic() < deadline:
            if self.engine:
                reply = self._request(Steer(action))
            elif isinstance(action, a.Retime | a.Try) or a.resumes_search(action):
                validate_action(Study(self.folder).state, action)
                reply = self._start_engine(requests_only=True, actions=[action])
            else:
                reply = self._write(action)
            if reply.outcome == "done":
                return reply.position
            time.sleep(RETRY_S)
        raise KtuiError(
            f"The engine of {self.folder} does not answer. `ktui ls` shows its process."
        )

    def reconsider(self) -> bool:
        """Start an engine if steering has made a finished study's final out of date.

        True if one started.
        """
        state = Study(self.folder).state
        outdated = not self.engine and state.finished and state.has_work_left()
        return bool(outdated) and self._start_engine(requests_only=True).outcome == "done"

    def resume(self, **options: Any) -> bool:
        """Resume the search, in a new revision if the problem has changed.

        False if it is already running.
        """
        return self._start_engine(options=settings_from(options)).outcome == "done"

    def stop(self, reason: str = "stopped") -> None:
        """End the engine, if there is one, and wait until it has let go of the study."""
        engine_link.stop(self.folder, reason)

    def watch(self) -> Iterator[Activity]:
        """Yield whenever the engine reports, and end when there is no engine.

        Blocks between reports.
        """
        for activity in engine_link.watch(self.folder, Activity):
            elapsed_s = self.state.current.elapsed_s if self.state.current else 0.0
            yield activity or Activity(UNKNOWN_POSITION, Phase.SEARCHING, elapsed_s)

    def wait(self, position: int | None = None) -> None:
        """Block until the engine ends, or has done the request at `position` in the log."""
        for _ in self.watch():
            self.refresh()
            if (
                position is not None
                and self.state.position >= position
                and position not in self.state.requests
            ):
                return
        self.refresh()

    def _start_engine(self, **fields: Any) -> Reply:
        """A kernel of a program that is being tuned has its requests served by that engine."""
        launch = LaunchRequest(str(self.folder), **fields)
        problem_file = self.state.current.opened.path if self.state.current else ""
        capture = Path(problem_file).parent
        if launch.requests_only and problem_file and has_record(capture):
            with contextlib.suppress(NoAnswer):
                reply = engine_link.request(capture, Launch(launch))
                if reply.outcome == "done":
                    return reply
        return EngineProcess().launch(launch, self._source).wait()

    def _request(self, request: Request) -> Reply:
        try:
            return engine_link.request(self.folder, request)
        except NoAnswer:
            if Study(self.folder).state.stopped:
                return Reply("busy")  # It ended normally before it read the request.
            raise

    def _write(self, action: a.Action) -> Reply:
        """Store an action with no engine, by taking the lease for a moment.

        This needs no device or problem file.
        """
        try:
            held = lease.Lease(find_study(self.folder))
        except lease.Taken:
            return Reply("busy")
        with contextlib.closing(held), contextlib.closing(StudyWriter(self.folder)) as writer:
            if isinstance(action, a.Pause):
                raise InputError("The search is not running, so there is nothing to pause.")
            writer.record(Steered(validate_action(writer.state, action)))
            return Reply(position=writer.state.position)
