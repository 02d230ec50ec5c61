"""A study from the outside: reading it, following it and steering it. The commands, the app and Python all use this."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ktui.client.protocol import LaunchRequest, Reply, Request, Steer, Stop, Watch, line
from ktui.client.spawn import EngineProcess, settings_from
from ktui.client.validation import validate_action
from ktui.core.errors import InputError, KtuiError
from ktui.core.states import Phase
from ktui.core.study import actions as a
from ktui.core.study.events import Event, Steered
from ktui.core.study.live_status import Activity
from ktui.core.study.state import StudyState
from ktui.core.versions import refuse_newer
from ktui.storage import lease
from ktui.storage.catalog import find_study, run_state
from ktui.storage.event_log import bulk_load, read_events
from ktui.storage.writer import StudyWriter, replay

if TYPE_CHECKING:
    import pandas as pd

    from ktui.bench.loading.problem_source import ProblemSource

REPLY_S = 120.0
RETRY_S, REMOTE_POLL_S = 0.05, 1.0


class Study:
    """`state` only changes in `refresh`, so `steer`, `stop`, `resume` and `watch` may be called from other threads."""

    def __init__(self, path: str | os.PathLike[str], source: "ProblemSource | None" = None) -> None:
        self.folder: Path = find_study(path)
        self._source = source
        self.state = StudyState()
        self.refresh()

    def refresh(self) -> list[Event]:
        """Catch up with the log. Returns what is new."""
        with bulk_load():
            events = list(read_events(self.folder, self.state.position))
            replay(self.folder, self.state, events)
        return events

    @property
    def engine(self) -> lease.Holder | None:
        return lease.holder(self.folder)

    @property
    def run_state(self) -> str:
        """As in `Listing.state`, for the log as last refreshed."""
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
        """Store an action durably, starting an engine if it needs one. Returns its position in the log.

        Where that leaves a finished study's final out of date, `reconsider` has it run again.
        """
        deadline = time.monotonic() + REPLY_S
        while time.monotonic() < deadline:
            if self.engine:
                reply = self._request(Steer(action))
            elif isinstance(action, a.Retime | a.Try) or a.resumes_search(action):
                validate_action(Study(self.folder).state, action)
                reply = EngineProcess(
                    LaunchRequest(str(self.folder), requests_only=True, actions=[action]), self._source
                ).wait()
            else:
                reply = self._write(action)
            if reply.outcome == "done":
                return reply.position
            time.sleep(RETRY_S)
        raise KtuiError(f"The engine of {self.folder} does not answer. `ktui ls` shows its process.")

    def reconsider(self) -> bool:
        """Start an engine if the study had finished but its final no longer stands. Returns whether one started."""
        state = Study(self.folder).state
        if self.engine or not state.finished or not state.has_work_left():
            return False
        return EngineProcess(LaunchRequest(str(self.folder), requests_only=True), self._source).wait().outcome == "done"

    def resume(self, **options: Any) -> bool:
        """Search on, under a new revision if the problem has changed. Returns False if an engine already had it."""
        return (
            EngineProcess(LaunchRequest(str(self.folder), options=settings_from(options)), self._source).wait().outcome
            == "done"
        )

    def stop(self, reason: str = "stopped") -> None:
        """End the engine, if there is one, and wait until it has let go of the study."""
        deadline, first = time.monotonic() + REPLY_S, self.engine
        while first and self.engine == first:
            if time.monotonic() > deadline:
                raise KtuiError(f"The engine (process {first.pid}) does not stop. Killing it loses no finished trial.")
            with contextlib.suppress(_NoAnswer):
                self._request(Stop(reason))
            time.sleep(RETRY_S)

    def watch(self) -> Iterator[Activity]:
        """Yield whenever the engine reports, and end when there is no engine. Blocks between reports."""
        while engine := self.engine:
            if not engine.here:
                yield Activity(2**62, Phase.SEARCHING, self.state.current.elapsed_s if self.state.current else 0.0)
                time.sleep(REMOTE_POLL_S)
                continue
            with contextlib.suppress(OSError, msgspec.DecodeError), _connect(engine, Watch(), None) as notices:
                for notice in notices:
                    yield msgspec.json.decode(notice, type=Activity)
            time.sleep(RETRY_S)

    def wait(self, position: int | None = None) -> None:
        """Until the engine ends, or the re-time or try at `position` has been served."""
        for _ in self.watch():
            self.refresh()
            if position is not None and self.state.position >= position and position not in self.state.requests:
                return
        self.refresh()

    def _request(self, request: Request) -> Reply:
        if (engine := self.engine) is None or (engine.here and not engine.socket):
            return Reply("busy")
        refuse_newer(self.folder / lease.FILE, engine.version, lease.VERSION)
        if not engine.here:
            raise InputError(f"This study's engine runs on {engine.host}. Log in there to steer or stop it.")
        try:
            replies = _connect(engine, request, REPLY_S)
        except PermissionError:
            raise InputError("This study's engine belongs to another user, who alone can steer it.") from None
        except OSError:
            return Reply("busy")
        try:
            with replies:
                reply = msgspec.json.decode(replies.readline(), type=Reply)
        except (OSError, msgspec.DecodeError):
            if Study(self.folder).state.stopped:
                return Reply("busy")  # It ended in good order before it read the request.
            raise _NoAnswer(
                "The engine ended before it answered. Look at the study to see if that took effect."
            ) from None
        reply.raise_error()
        return reply

    def _write(self, action: a.Action) -> Reply:
        """With no engine, take the lease for a moment: pinning needs neither the device nor the problem file."""
        try:
            held = lease.Lease(find_study(self.folder))
        except lease.Taken:
            return Reply("busy")
        with contextlib.closing(held), contextlib.closing(StudyWriter(self.folder)) as journal:
            if isinstance(action, a.Pause):
                raise InputError("The search is not running, so there is nothing to pause.")
            journal.record(Steered(validate_action(journal.state, action)))
            return Reply(position=journal.state.position)


class _NoAnswer(KtuiError):
    pass


def _connect(engine: lease.Holder, request: Request, timeout_s: float | None) -> Any:
    """Send a request. Returns the file that its answers come on."""
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(timeout_s)
        link.connect(engine.socket)
        link.sendall(line(request))
        return link.makefile("rb")
