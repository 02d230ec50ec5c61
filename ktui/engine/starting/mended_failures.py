"""At the start of a run, asking for failed trials to be taken again where their cause is gone.

The cause is gone where a limit on time or memory has been raised, a missing header, library or
package has been installed, or the shape or `--stress` on which a finalist failed no longer applies.
These trials are outside the budget.
"""

import importlib.util
import re

from ktui.bench.retry_rules import MISSING_FILE
from ktui.bench.worker import Worker
from ktui.core.failure import cause, stored_reason
from ktui.core.formatting import counted
from ktui.core.schedule import shape_key
from ktui.core.states import Status
from ktui.core.study.actions import Try
from ktui.core.study.candidate import Candidate
from ktui.core.study.events import Noted, Opened, Steered
from ktui.core.study.outdated_failures import failures, outdated_failures
from ktui.core.study.settings import Settings
from ktui.core.study.state import StudyState
from ktui.process.memory_limit import limit_bytes
from ktui.storage.writer import StudyWriter

MOST_PROBES = 8
MISSING_MODULE = re.compile(r"No module named '(\w+)'")


async def retry_mended_failures(
    writer: StudyWriter, worker: Worker, old_problem: Opened, old_settings: Settings
) -> None:
    """`old_problem` and `old_settings` are those under which the current revision last ran."""
    state = writer.state
    mended = outdated_failures(state, old_problem, old_settings)
    mended += await _with_files_found(state, worker)
    for failed in failures(state):
        if _has_its_module(failed) or _has_more_memory(failed):
            mended.append(failed)
    mended += _rejected_because_of(state, mended)

    retry = []
    for failed in dict.fromkeys(mended):
        if not state.awaits_retry(failed.shape, failed.id):
            retry.append((failed.shape, failed.id))
    if not retry:
        return
    note = (
        f"Trying {counted(len(retry), 'failure')} again, since a rule, a shape, a limit or a "
        "file has changed."
    )
    writer.record(Steered(Try([], state.shapes[0], retry)), Noted(note, "revision"))


async def _with_files_found(state: StudyState, worker: Worker) -> list[Candidate]:
    """The schedules that missed a header or a library which is there now.

    For each distinct error, one schedule is built to find out.
    """
    by_cause: dict[str, list[Candidate]] = {}
    for failed in failures(state):
        message = failed.log or failed.reason
        if failed.status == Status.COMPILE_ERROR and MISSING_FILE.search(message):
            by_cause.setdefault(cause(failed.status, failed.reason), []).append(failed)
    found = []
    for old_cause, group in list(by_cause.items())[:MOST_PROBES]:
        probe = group[0]
        build = await worker.build(probe.config, state.revision.fields[probe.shape])
        if cause(build.status, stored_reason(build.reason)) != old_cause:
            found += group
    return found


def _has_its_module(failed: Candidate) -> bool:
    """Whether a Python kernel missed a package that has since been installed."""
    missing = MISSING_MODULE.search(failed.reason)
    if missing is None:
        return False
    try:
        return importlib.util.find_spec(missing[1]) is not None
    except (ImportError, ValueError):
        return False


def _has_more_memory(failed: Candidate) -> bool:
    """Whether a schedule was ended for its use of host memory, and the limit is now higher."""
    return 0 < failed.trial.memory_limit_bytes < limit_bytes()


def _rejected_because_of(state: StudyState, mended: list[Candidate]) -> list[Candidate]:
    """The schedules that were rejected on one shape for a mended failure on another."""
    mended_pairs = {(failed.shape, failed.id) for failed in mended}
    rejected = []
    for failed in failures(state):
        if failed.rejection is None:
            continue
        failed_on = shape_key(failed.rejection.checked_on or {})
        if (failed_on, failed.id) in mended_pairs:
            rejected.append(failed)
    return rejected
