"""Whether a schedule should have a trial, given the results so far and the user's steering."""

from collections.abc import Iterable, Iterator, Sequence

from ktui.core.schedule import Config, schedule_id
from ktui.core.states import Origin, Stage
from ktui.core.study.actions import Try
from ktui.core.study.live_status import Job
from ktui.core.study.state import StudyState

IGNORING_HOLDS = (Origin.USER, Origin.PIN, Origin.DEFAULT, Origin.KNOWN, Origin.CROSS)
"""Holding a knob at a value narrows the search, but does not stop trials of these origins."""


def wanted_jobs(
    state: StudyState, configs: Iterable[Config], shapes: Sequence[str], origin: Origin
) -> Iterator[Job]:
    """A job for each config on each shape, unless it has been tried or is not wanted."""
    for config in configs:
        id = schedule_id(config)
        for shape in shapes:
            is_retry = origin == Origin.USER and state.awaits_retry(shape, id)
            if has_outcome(state, shape, id) and not is_retry:
                continue
            job = Job(id, shape, config, Stage.QUEUED, origin)
            if is_wanted(state, job):
                yield job


def has_outcome(state: StudyState, shape: str, id: str) -> bool:
    """Whether a schedule has had its trial on a shape, or was pruned there."""
    revision = state.revision
    return id in revision.by_shape[shape] or (shape, id) in revision.pruned


def is_wanted(state: StudyState, job: Job) -> bool:
    """Whether the space and the steering, as they now stand, allow a job."""
    revision = state.revision
    steering = state.steering
    if job.origin == Origin.USER and not _is_still_requested(state, job):
        return False
    if job.origin == Origin.PIN and job.id not in steering.pins:
        return False
    if job.shape in revision.finished_keys.keys and job.origin not in (Origin.USER, Origin.PIN):
        return False
    if not revision.in_space(job.config, job.shape):
        return False  # The user added one of its values, and took that back.
    if revision.has_no_answers(job.shape) and job.id not in revision.authors[job.shape]:
        return False
    fields = revision.fields[job.shape]
    if job.origin in IGNORING_HOLDS:
        return not steering.excludes(job.id, job.config, fields)
    return steering.allows_proposal(job.id, job.config, fields)


def _is_still_requested(state: StudyState, job: Job) -> bool:
    """Whether the action that asked for a job is in force, and has not been undone."""
    if state.awaits_retry(job.shape, job.id):
        return True
    if (job.shape, job.config) in state.trials_of_added_values():
        return True
    tries = [action for action in state.requests.values() if isinstance(action, Try)]
    return any(job.config in action.configs for action in tries)
