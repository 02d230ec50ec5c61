"""Deciding which revision a problem is, so no result is used under conditions other than its own.

A revision's identity is a set of named parts, such as "source" and "compiler", each with a hash.

These changes start no revision:

- an edit to a Python comment;
- adding or removing knob values, rules, shapes or known schedules. That holds in the problem file,
  in a data file that its Python code reads, and in a module's variable whose only use is as that
  argument of `ktui.Problem`. The rest of an imported module counts as a whole;
- a change to a file that the user's code writes in the same run, or to one in a tool's cache or a
  temporary folder;
- a change to the operating system's files, other than headers.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from ktui.bench.loading.fingerprint import fingerprint
from ktui.bench.loading.load_reads import Loaded
from ktui.bench.protocol import RunnerSetup
from ktui.core.device_info import DeviceInfo
from ktui.core.environment import COMPILER_VARIABLES, DRIVER_VARIABLES, THREAD_VARIABLES, variables
from ktui.core.problem.autotuned import AutotunedKernel
from ktui.core.problem.kernel import Kernel
from ktui.core.problem.problem import Problem
from ktui.core.problem.program import Program
from ktui.core.study.events import Opened
from ktui.core.study.revision_verdict import answers_differ, changed_parts
from ktui.core.study.state import StudyState
from ktui.devices.compile_cache import digest
from ktui.devices.source.named_files import files_digest, named_files
from ktui.engine.reads import states_now

IDENTITY_VERSION = 2
HASH_LENGTH = 12


def hash_parts(
    problem: Problem, loaded: Loaded, setup: RunnerSetup, device: DeviceInfo, compiler: str
) -> dict[str, str]:
    """A hash of each thing that the problem's results depend on, by the name that the user sees."""
    program = setup.program
    parts = _kernel_parts(program, program.launches or problem.launches)
    parts["reference"] = _source_of_answers(problem, program), problem.verify
    python_parts = {"arguments": problem.args, **loaded.parts}
    parts |= problem.first_launch.surroundings_used(python_parts)
    parts["knob names"] = sorted(problem.knobs)
    parts["compiler"] = device.toolchain(compiler)
    parts["linked files"] = files_digest(named_files(program))
    parts["environment variables"] = variables_in_force(problem, device)
    hashes = {name: fingerprint(part, problem.folder) for name, part in parts.items()}

    # These two are compared across all revisions, to find those that can be ranked together.
    flushes_cache = setup.settings.cold and device.cache_bytes > 0
    hashes["tolerance"] = digest(_tolerances(problem))
    hashes["device"] = digest([*_model(device), flushes_cache])
    return {name: text[:HASH_LENGTH] for name, text in hashes.items()}


def with_captured_launches(
    input_digests: dict[str, str], kernel: AutotunedKernel | None
) -> dict[str, str]:
    """Each shape's hash of its inputs. For a captured kernel it also covers the key's launches."""
    if kernel is None:
        return input_digests
    digests = dict(input_digests)
    for shape in digests.keys() & kernel.keys.keys():
        digests[shape] = digest([digests[shape], kernel.keys[shape].timed_digest])[:HASH_LENGTH]
    return digests


def variables_in_force(problem: Problem, device: DeviceInfo) -> dict[str, str]:
    """Those that are set, of the environment variables known to change a kernel's speed."""
    patterns = [COMPILER_VARIABLES, DRIVER_VARIABLES]
    if device.on_host:
        patterns.append(THREAD_VARIABLES)
    return problem.first_launch.surroundings_used(variables(*patterns))


def place_among_revisions(state: StudyState, opened: Opened) -> Opened:
    """The problem as an earlier revision, if all is as it was for one; or else as a new one."""
    opened = _with_flags_as_before(state, opened)
    others = [revision for revision in state.revisions.values() if revision is not state.current]
    current_first = [state.current, *others] if state.current else []
    for revision in current_first:
        old = revision.problem
        reads = states_now(old, opened.path) | opened.reads
        now = structs.replace(opened, reads=reads, written=old.written)
        if not differences(old, now):
            data = old.data | opened.data
            answers = opened.answers | old.answers
            return structs.replace(now, number=old.number, data=data, answers=answers)

    number = max(state.revisions, default=0) + 1
    reads = _changed_reads(state, opened.path) | opened.reads
    return structs.replace(opened, number=number, reads=reads)


def differences(old: Opened, new: Opened) -> list[str]:
    """What makes `new` another revision than `old`, in words. Empty if it is the same one."""
    changed = changed_parts(old, new)
    if "device" in changed and _model(old.device) == _model(new.device):
        changed[changed.index("device")] = "cold or warm cache"
    if changed:
        return changed
    shared_shapes = old.data.keys() & new.data.keys()
    if any(old.data[shape] != new.data[shape] for shape in shared_shapes):
        return ["input data"]
    if answers_differ(old, new):
        return ["reference's answer"]
    return []


def _kernel_parts(program: Program, kernels: Sequence[Kernel]) -> dict[str, Any]:
    """The source files, and what each kernel states as its own identity."""
    files = [(Path(path).name, text) for path, text in program.files.items()]
    parts: dict[str, Any] = {"source": sorted(files)}
    for kernel in kernels:
        for name, part in kernel.identity().items():
            parts.setdefault(name, []).append(part)
    return parts


def _source_of_answers(problem: Problem, program: Program) -> object:
    """What gives the expected results: a reference kernel, a function, or the default schedule."""
    if program.reference:
        return _kernel_parts(program.reference, program.reference.launches)
    if problem.reference or problem.can.builds_itself:
        return problem.reference
    if problem.first_launch.is_captured:
        return "the author's configs"  # Each key has its own, whatever the default is.
    default = problem.default_config or {}
    return sorted(default.items())


def _tolerances(problem: Problem) -> list[object]:
    """A capture's own `rtol` follows from its launches, and gains an entry with each new type."""
    kernel = problem.describe_captured()
    if kernel and kernel.rtol == kernel.captured_rtol:
        return ["as captured", problem.atol]
    return [problem.rtol, problem.atol]


def _with_flags_as_before(state: StudyState, opened: Opened) -> Opened:
    """Keep a stored hash of the flags if they differ only in the paths of a project that has moved.

    The stored programs were given the new paths as the study was read, but their hashes were not.
    """
    if "flags" not in opened.parts:
        return opened
    parts = dict(opened.parts)
    for revision in state.revisions.values():
        old = revision.problem
        is_comparable = old.identity_version == IDENTITY_VERSION
        if is_comparable and _flags(old.program) == _flags(opened.program):
            parts["flags"] = old.parts["flags"]
    return structs.replace(opened, parts=parts, key=digest(parts)[:16])


def _changed_reads(state: StudyState, problem_path: str) -> dict[str, str]:
    """The present state of whatever the current revision has read, and has since changed."""
    if state.current is None:
        return {}
    previous = state.current.problem
    now = states_now(previous, problem_path)
    return {name: now[name] for name in now if now[name] != previous.reads[name]}


def _model(device: DeviceInfo) -> list[str]:
    return [device.kind, device.name, device.arch, device.timing]


def _flags(program: Program) -> list[Sequence[str]]:
    return [launch.flags for launch in program.launches]
