"""Running one schedule in the calling process, where a debugger can see it."""

from pathlib import Path

from ktui.bench.compilers import Builder
from ktui.bench.orders import Case, Entrant, Setup
from ktui.bench.problem_source import read_problem
from ktui.bench.runner import Runner
from ktui.core.device import Build
from ktui.core.errors import InputError
from ktui.core.failure import Failure
from ktui.core.program import Program
from ktui.core.schedule import Config, Fields, schedule_id
from ktui.core.study import StudyState


def reproduce(state: StudyState, config: Config, fields: Fields, selector: str, check: bool) -> Failure | None:
    opened = state.revision.problem
    if not opened.path:
        raise InputError("This study's problem was built in Python, so there is no file to take its arguments from.")
    problem, source = read_problem(Path(opened.path))
    runner = Runner(Setup(source, problem.kind, opened.program, state.settings), selector)
    builder = Builder(opened.program, runner.info()) if opened.program.launches else None

    def entrant(schedule: Config, program: Program | None = None) -> Entrant:
        build = builder.build(schedule, fields, program) if builder else Build()
        return Entrant(schedule_id(schedule), schedule, build, program)

    if (chosen := entrant(config)).build.status != "ok":
        return Failure(chosen.build.status, chosen.build.reason, chosen.build.log)
    if not check:
        return runner.launch(Case(fields), chosen)
    standard = entrant(opened.standard, opened.program.reference) if opened.standard else None
    return runner.check(Case(fields, standard=standard), chosen, 1)
