"""Describing a problem for the study, in the event that opens a revision."""

import asyncio
import importlib.metadata
import platform
from collections.abc import Callable, Iterable

from ktui.bench.loading.load_reads import Loaded
from ktui.bench.protocol import InputSpec, Prepared, RunnerSetup
from ktui.bench.requests import Prepare
from ktui.bench.worker import Worker
from ktui.core.errors import InputError
from ktui.core.failure import clip
from ktui.core.problem.problem import Problem
from ktui.core.problem.program import Program
from ktui.core.problem.shape import Shape, hold_out
from ktui.core.schedule import describe
from ktui.core.study.events import Opened
from ktui.devices.compile_cache import digest
from ktui.devices.source.named_files import named_files
from ktui.devices.source.unused_knobs import unused_knob_warnings
from ktui.engine.reads import states_of
from ktui.engine.starting.revision_identity import (
    IDENTITY_VERSION,
    hash_parts,
    variables_in_force,
    with_captured_launches,
)
from ktui.formats.dependency_states import file_state

LARGEST_COUNT = 2**63 - 1
"""A study stores no larger integer."""


def check_problem(problem: Problem) -> None:
    """Raise InputError for the mistakes that show without running anything."""
    problem.check_expressions()
    problem.check_space()
    if problem.reference or problem.can.builds_itself or problem.first_launch.is_captured:
        return
    default = problem.default_config
    if not default:
        return
    for shape in problem.sizes:
        why_not = problem.space_for(shape.fields).why_not(default)
        if why_not:
            raise InputError(
                f"The default is outside the space at {describe(shape.fields)}: {why_not} With no "
                "`reference`, outputs are compared with the default's, so it must suit every shape."
            )


async def describe_problem(
    problem: Problem,
    loaded: Loaded,
    setup: RunnerSetup,
    worker: Worker,
    report: Callable[[str], None],
) -> Opened:
    """The problem as it now stands, with no revision's number yet.

    Every shape's arguments and expected results are made, which also finds the mistakes in them.
    """
    program = setup.program
    shapes = hold_out(problem.sizes, setup.settings.holdout, setup.settings.seed)
    compiler, prepared = await asyncio.gather(
        worker.compiler_identity(), _prepare(shapes, worker, report)
    )
    parts = hash_parts(problem, loaded, setup, worker.info, compiler)
    count = problem.space_for().count()
    argument_knobs = _argument_knobs(prepared.values())
    is_checked = problem.can.builds_itself or any(each.is_comparable for each in prepared.values())
    input_digests = {key: each.digest for key, each in prepared.items()}
    autotuned = problem.describe_captured()
    input_digests = with_captured_launches(input_digests, autotuned)
    return Opened(
        number=0,
        key=digest(parts)[:16],
        name=_name(problem, program),
        knobs=problem.knobs,
        shapes=shapes,
        device=worker.info,
        parts=parts,
        path=setup.source.path,
        problem_text=setup.source.text,
        program=program,
        compiler=compiler,
        rules=list(problem.rules),
        features=list(problem.features),
        default=problem.default_config,
        edge_shapes=problem.edges,
        verified=problem.verified if is_checked else "none",
        flops=problem.flops,
        bytes=problem.bytes,
        valid=min(count.valid, LARGEST_COUNT),
        valid_exact=count.exact and count.valid <= LARGEST_COUNT,
        known=problem.known_configs,
        reference_config=problem.golden if problem.reference_launches else None,
        warnings=_warnings(problem, program, argument_knobs, prepared.values()),
        argument_knobs=argument_knobs,
        variables=variables_in_force(problem, worker.info),
        file_digests=_file_digests([*named_files(program), *loaded.code_files]),
        identity_version=IDENTITY_VERSION,
        reads=states_of(loaded.reads, setup.source.path),
        autotuned=autotuned,
        data=input_digests | problem.first_launch.data_digests(),
        answers={key: each.moments for key, each in prepared.items()},
    )


def software_versions() -> dict[str, str]:
    return {
        "python": platform.python_version(),
        "system": platform.platform(terse=True),
        "numpy": importlib.metadata.version("numpy"),
        "lightgbm": importlib.metadata.version("lightgbm"),
    }


async def _prepare(
    shapes: list[Shape], worker: Worker, report: Callable[[str], None]
) -> dict[str, Prepared]:
    prepared = {}
    for shape in reversed(shapes):  # So that the first shape's inputs are the ones left ready.
        where = f" at {describe(shape.fields)}" if shape.fields else ""
        report(f"running `args` and `reference`{where}")
        prepared[shape.key] = await worker.send(Prepare(InputSpec(shape.fields)))
    report("asking the compiler for its version")
    return prepared


def _name(problem: Problem, program: Program) -> str:
    if problem.name:
        return problem.name
    return program.launches[0].function if program.launches else "kernel"


def _argument_knobs(prepared: Iterable[Prepared]) -> list[str]:
    """The knobs on which an argument depends, on any shape."""
    knobs = set()
    for each in prepared:
        knobs.update(each.argument_knobs)
    return sorted(knobs)


def _warnings(
    problem: Problem, program: Program, argument_knobs: list[str], prepared: Iterable[Prepared]
) -> list[str]:
    about_inputs = []
    for each in prepared:
        about_inputs += each.warnings
    all_fields = [shape.fields for shape in problem.sizes]
    return [
        *unused_knob_warnings(program, problem.knobs, argument_knobs),
        *dict.fromkeys(about_inputs),
        *problem.forbidden_known(),
        *problem.first_launch.shape_warnings(all_fields),
    ]


def _file_digests(paths: list[str]) -> dict[str, str]:
    """The hashes by which an export notices an edit, for each path that a study can store."""
    return {path: file_state(path) for path in paths if clip(path) == path}
