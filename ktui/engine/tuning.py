"""Running a search to its end, for `ktui.tune` and `ktui run`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ktui.core.activity import Activity
from ktui.core.errors import InputError, KtuiError
from ktui.core.problem import Problem
from ktui.engine.client import Study
from ktui.engine.launch import Starting, plan_launch, settings_from, study_folder
from ktui.engine.messages import Launch
from ktui.engine.places import default_folder

if TYPE_CHECKING:
    from ktui.bench.problem_source import ProblemSource


def tune(
    problem: Problem | str | os.PathLike[str],
    *,
    study: str | os.PathLike[str] | None = None,
    detach: bool = False,
    **options: Any,
) -> Study:
    """Tune a problem, a problem file or a recording, or resume a study.

    The options are those of `ktui run`: `trials`, `time`, `seed`, `strategy`, `timeout`, `prior`, `shape` and so on.
    With `detach` this returns as soon as the search runs. Raises InputError for bad input, and KtuiError when the
    device fails or no schedule passes.
    """
    if "KTUI_RUN" in os.environ:  # Set by an engine for itself and its children, each of which runs the problem file.
        raise InputError('The problem file calls ktui.tune as it loads. Put that under `if __name__ == "__main__":`.')
    if not isinstance(problem, Problem):
        return run(plan_launch(problem, study, **options), detach=detach)
    from ktui.bench.problem_source import source_of

    launch = problem.launches[0]
    name = problem.name or str(getattr(function := getattr(launch, "function", ""), "__name__", function))
    identity = f"{problem.folder or Path.cwd()}:{getattr(launch, 'source', '')}:{name}"
    folder = study_folder(study) if study else default_folder(name, identity)
    return run(Launch(str(folder), options=settings_from(options)), source_of(problem), detach=detach)


def run(
    launch: Launch,
    source: "ProblemSource | None" = None,
    detach: bool = False,
    on_start: Callable[[Study, bool], None] = lambda study, ours: None,
    on_progress: Callable[[Study, Activity], None] = lambda study, activity: None,
) -> Study:
    """Start an engine, or follow the one that has the study. An interrupt stops only an engine that this started."""
    starting, ours, error = Starting(launch, source), True, ""
    try:
        while not (ours := starting.wait().outcome == "done") and not _is_open(launch):
            starting = Starting(launch, source)  # The other holder was only passing through, or failed to start.
        study = Study(launch.folder, source)
        on_start(study, ours)
        if detach:
            return study
        for activity in study.watch():
            if activity.position > study.state.position:
                study.refresh()
            error = activity.error
            on_progress(study, activity)
    except KeyboardInterrupt:
        if ours:
            starting.interrupt()
        raise
    study.refresh()
    if (stopped := study.state.stopped) is None:
        raise KtuiError(error or "The engine died. Its finished trials are safe: run the same command to resume.")
    if stopped.reason == "failed":
        raise KtuiError(stopped.message) from (RuntimeError(stopped.detail) if stopped.detail else None)
    return study


def _is_open(launch: Launch) -> bool:
    """Whether another engine is searching in the study, as opposed to starting or ending."""
    try:
        study = Study(launch.folder)
    except KtuiError:
        return False
    return study.engine is not None and study.state.current is not None and study.state.stopped is None
