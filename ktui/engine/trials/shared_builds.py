"""Timing one build on all the shapes that share it, since a further trial then needs no compiler.

Two shapes are taken to share builds if the latest schedule that was built for both gave the same
compiled files. The default schedule, or an author's config, shows that early in a search.
"""

from collections import defaultdict

from ktui.core.device_info import Build
from ktui.core.states import Origin
from ktui.core.study.live_status import Job
from ktui.core.study.state import StudyState
from ktui.engine.trials.wanted_jobs import has_outcome, wanted_jobs

HOPELESS = 2.0
"""A schedule that takes this many times its shape's best time is not worth a trial elsewhere."""


class SharedBuilds:
    def __init__(self, state: StudyState) -> None:
        self._state = state
        self._files: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """By a schedule's id and then by shape: the files that it was compiled to."""
        self._sharing: dict[str, set[str]] = defaultdict(set)
        """By shape: the other shapes that share its builds."""
        self._offered: list[Job] = []

    def note_build(self, job: Job, build: Build) -> None:
        """Compare a build with the same schedule's builds for other shapes."""
        files = build.binaries + build.frontend_binaries
        if not files:
            return
        for other_shape, other_files in self._files[job.id].items():
            if other_shape == job.shape:
                continue
            if other_files == files:
                self._sharing[job.shape].add(other_shape)
                self._sharing[other_shape].add(job.shape)
            else:
                self._sharing[job.shape].discard(other_shape)
                self._sharing[other_shape].discard(job.shape)
        self._files[job.id][job.shape] = files

    def offer(self, job: Job) -> None:
        """List a finished trial's schedule for the searched shapes that share its build."""
        state = self._state
        candidate = state.revision.get(job.shape, job.id)
        best = state.best(job.shape)
        if candidate is None or not candidate.ok or best is None:
            return
        if candidate.median_ms > HOPELESS * best.median_ms:
            return
        shapes = []
        for shape in state.revision.problem.shapes:
            if shape.key in self._sharing[job.shape] and not shape.held_out:
                shapes.append(shape.key)
        self._offered += wanted_jobs(state, [job.config], shapes, Origin.CROSS)

    def jobs(self) -> list[Job]:
        """The listed trials that have yet to run."""
        state = self._state
        self._offered = [job for job in self._offered if not has_outcome(state, job.shape, job.id)]
        return self._offered

    def steered(self) -> None:
        """Forget the list, since the steering may exclude some of its schedules."""
        self._offered = []
