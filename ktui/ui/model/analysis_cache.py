"""Analyses of the whole study. They run in a thread on a copy of it, and the screen shows the latest result."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from ktui.core.study.state import StudyState
from ktui.ui.widgets.base import Shell

T = TypeVar("T")
SORTING_LANE = "sorting"
"""Analyses wait for it: the table comes first."""
LEAST_REST_S = 1.0
REST_PER_WORK = 20
"""An analysis rests this many times as long as it took, so a huge study costs no more CPU than a small one."""
TRIALS_PER_COPY_S = 20_000
"""Copying the state, and the collector's walk over the copy, hold up keys. So a large copy serves for longer."""


@dataclass
class Finding:
    value: Any = None
    position: int = -1
    due: float = 0.0
    running: bool = False


class Findings:
    def __init__(self, shell: Shell, state: StudyState) -> None:
        self._shell, self._state = shell, state
        self._known: dict[Hashable, Finding] = {}
        self._copy: StudyState | None = None
        self._copy_due = 0.0

    def get(self, analyse: Callable[..., T], *arguments: Hashable) -> T | None:
        """The latest `analyse(state, *arguments)`; None until there is one. Asking keeps it fresh."""
        problem = self._state.revision.problem
        finding = self._known.setdefault((analyse, arguments, problem.number, problem.at), Finding())
        first, now = finding.position < 0, time.monotonic()
        recent = self._copy if now < self._copy_due and not first else None
        stale = finding.position != (recent or self._state).position and not finding.running
        if stale and now >= finding.due and self._shell.lanes.is_idle(SORTING_LANE):
            state, finding.running = recent or self.snapshot(), True

            def work() -> None:
                began = time.thread_time()
                try:
                    finding.value = analyse(state, *arguments)
                finally:
                    finding.due = time.monotonic() + max(LEAST_REST_S, REST_PER_WORK * (time.thread_time() - began))
                    finding.position, finding.running = state.position, False

            # Someone waits for a first result. A later one shows with the next frame.
            self._shell.lanes.run(work, (lambda _: None) if first else None, lane="first look" if first else "analysis")
        value: T | None = finding.value
        return value

    def hurry(self) -> None:
        """Skip the rest: the user has steered, or the search has ended."""
        self._copy_due = 0.0
        for finding in self._known.values():
            finding.due = 0.0

    def snapshot(self) -> StudyState:
        """A state that another thread can walk while this one grows. The candidates are shared."""
        if self._copy is None or self._copy.position != self._state.position:
            self._copy = self._state.snapshot()
            self._copy_due = time.monotonic() + len(self._state.revision.trials) / TRIALS_PER_COPY_S
        return self._copy
