"""Running one schedule in the calling process, where a debugger can see it."""

from pathlib import Path

from ktui.bench.in_process import InProcessRunner
from ktui.bench.loading.problem_source import read_problem
from ktui.bench.protocol import RunnerSetup
from ktui.core.errors import InputError
from ktui.core.failure import Failure
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.core.study.state import StudyState


def reproduce(state: StudyState, config: Config, fields: Fields, selector: str, check: bool) -> Failure | None:
    opened = state.revision.problem
    if not opened.path:
        raise InputError("This study's problem was built in Python, so there is no file to take its arguments from.")
    problem, source = read_problem(Path(opened.path))
    runner = InProcessRunner(RunnerSetup(source, problem.kind, opened.program, state.settings), selector)
    if (entrant := runner.build(config, fields)).build.status != Status.OK:
        return Failure(entrant.build.status, entrant.build.reason, entrant.build.log)
    return runner.check(entrant, fields, opened.standard) if check else runner.launch(entrant, fields)
