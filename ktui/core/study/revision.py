"""One revision of a study: the results measured with the same source, inputs and device.

For a captured kernel, "the author's configs" are the ones in its `@triton.autotune` list, and each
autotuning key is a shape.
"""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import TypeVar

from msgspec import structs

from ktui.core.device_info import Peaks
from ktui.core.expression import parse
from ktui.core.problem.shape_names import shape_names
from ktui.core.schedule import Config, Fields, Value, schedule_id, with_values_of
from ktui.core.states import RacePurpose, Status
from ktui.core.study.candidate import Candidate
from ktui.core.study.events import (
    Deferred,
    Judged,
    Opened,
    Pruned,
    Raced,
    Read,
    Rejected,
    Sampled,
    Trial,
    Varied,
    Voted,
)
from ktui.core.study.finished_keys import FinishedKeys, has_edited_space
from ktui.core.study.steering import REPEATABLE
from ktui.core.study.widening import widened

T = TypeVar("T")
RACES_KEPT = 32
FINAL_DEPENDS_ON = ("knobs", "rules", "default", "known", "shapes", "edge_shapes")
"""The fields of `Opened` that can change within a revision. A change outdates its finals.

A captured kernel's finals are outdated key by key, since each new key changes these fields.
"""


class Revision:
    """The trials, races and votes of one revision. `StudyState.apply` feeds it its events."""

    def __init__(self, opened: Opened) -> None:
        self.opened = opened
        """The problem as last opened. Knob values, rules and shapes can change in a revision."""
        self.problem = opened
        """`opened`, with the knob values that the user has added."""
        self.opened_at = opened.at
        self.shapes: list[str] = []
        """The keys of the problem's current shapes."""
        self.fields: dict[str, Fields] = {}
        """Each shape's fields by its key, including shapes that the problem no longer lists."""
        self.shape_names: dict[str, str] = {}
        """The name under which each of those shapes is shown."""
        self.known: set[str] = set()
        """The ids of the problem's known schedules."""
        self.authors: dict[str, dict[str, Config]] = {}
        """For a captured kernel, the author's configs by shape and id."""

        self.trials: list[Candidate] = []
        """Every result, in the order first tried."""
        self.by_shape: dict[str, dict[str, Candidate]] = {}
        """The same results, by shape and schedule id."""
        self.trial_count = 0
        """The number of trials on the current shapes, which is what the budget counts."""
        self.statuses: Counter[Status] = Counter()
        self.pruned: dict[tuple[str, str], Pruned] = {}
        """By shape and id, the schedules that the device's limits rule out."""
        self.deferred_builds: dict[tuple[str, str], Deferred] = {}
        """By shape and id, every build that was deferred, even if it has been finished since."""

        self.races: tuple[Raced, ...] = ()
        """The latest races. They show whether two schedules have been timed in the same rounds."""
        self.finals: dict[str, Raced] = {}
        """Each shape's latest final. `StudyState.final` says whether it is still valid."""
        self.final_trials: dict[str, int] = {}
        """How many trials each shape had at its final. Removed when that final is outdated."""
        self.votes: dict[str, Voted] = {}
        self.disputed: frozenset[str] = frozenset()
        """The shapes that await a vote, because the author's configs give different results."""
        self.judged: Judged | None = None
        """The latest comparison with an earlier revision."""
        self.judged_current = False
        """False once a trial or another final has followed that comparison."""
        self.peaks: Peaks | None = None
        self.elapsed_s = 0.0

        self.finished_keys = FinishedKeys()
        """For a captured kernel, the keys that the search leaves alone."""

        self._final_terms: dict[str, object] = {}
        """By captured key, what its final depended on when the problem last listed that key."""
        self._authors_ids: set[str] = set()
        """The ids of the author's configs, on any shape."""
        self._rankings: dict[str, list[Candidate]] = {}
        """By shape. A ranking is built on first use, and then kept in order."""
        self._shared_count = 0
        """The candidates up to this number are shared with a snapshot, and must not change."""
        self._copied: set[int] = set()
        """The numbers of those candidates that have since been replaced by a private copy."""
        self.reopen(opened)

    # The problem.

    @property
    def number(self) -> int:
        return self.problem.number

    @property
    def values(self) -> dict[str, list[Value]]:
        """Each knob's values, including those that only known schedules have."""
        return with_values_of(self.problem.known, self.problem.knobs)

    def in_space(self, config: Config, shape: str) -> bool:
        """Whether the current knob values and rules allow a schedule on a shape."""
        return self.lists(config) and self.allows(config, self.fields[shape])

    def lists(self, config: Config) -> bool:
        """Whether the problem lists all of a schedule's knob values.

        A known schedule may have any values. The author's configs are an exception: a capture
        lists all of their values, so a missing value is one that the user removed.
        """
        if _has_only_values_of(config, self.problem.knobs):
            return True
        id = schedule_id(config)
        return id in self.known and id not in self._authors_ids

    def allows(self, config: Config, fields: Fields) -> bool:
        """Whether a schedule meets all of the problem's rules on a shape."""
        values = {**fields, **config}
        return all(parse(rule).holds(values) for rule in self.problem.rules)

    # The results.

    def get(self, shape: str, id: str) -> Candidate | None:
        return self.by_shape.get(shape, {}).get(id)

    def has_outcome(self, shape: str, id: str) -> bool:
        """Whether a schedule has been tried or pruned on a shape."""
        return self.get(shape, id) is not None or (shape, id) in self.pruned

    @property
    def still_deferred(self) -> list[Deferred]:
        """The deferred builds that have not been finished since."""
        deferred = self.deferred_builds.values()
        return [build for build in deferred if not self.has_outcome(build.shape, build.id)]

    def ranking(self, shape: str) -> list[Candidate]:
        """The shape's passing schedules, fastest first, including excluded ones.

        The list is the revision's own, so callers must not change it.
        """
        if shape not in self._rankings:
            tried = self.by_shape.get(shape, {}).values()
            passing = [candidate for candidate in tried if candidate.ok]
            # A sort by key is fast, and leaves the slow exact sort almost nothing to do.
            passing.sort(key=lambda candidate: candidate.median_ms)
            passing.sort()
            self._rankings[shape] = passing
        return self._rankings[shape]

    def snapshot(self) -> "Revision":
        """A read-only copy that later events do not change.

        The copy shares the candidates. From now on this revision copies one before changing it.
        """
        self._shared_count = len(self.trials)
        self._copied = set()
        snapshot = with_own_containers(self)
        snapshot.by_shape = {shape: tried.copy() for shape, tried in self.by_shape.items()}
        snapshot._rankings = {shape: ranking.copy() for shape, ranking in self._rankings.items()}
        return snapshot

    # Captured kernels.

    def is_authors(self, candidate: Candidate) -> bool:
        """Whether a candidate is one of the author's configs for its shape."""
        return candidate.id in self.authors.get(candidate.shape, ())

    def is_authors_only(self, shape: str) -> bool:
        """Whether the way the program launches this shape allows only the author's configs."""
        kernel = self.problem.autotuned
        if kernel is None or shape not in kernel.keys:
            return False
        return kernel.keys[shape].authors_only

    def working_config(self, shape: str) -> Config | None:
        """The first of the author's configs that has neither failed its trial nor been pruned."""
        for id, config in self.authors[shape].items():
            if not self.has_outcome(shape, id):
                return config
            tried = self.get(shape, id)
            if tried and tried.trial.status == Status.OK:
                return config
        return None

    def has_no_answers(self, shape: str) -> bool:
        """Whether nothing gives a shape's expected outputs, as all the author's configs failed."""
        if shape not in self.authors or self.problem.verified == "reference":
            return False
        return not self.working_config(shape)

    def has_no_majority(self, shape: str) -> bool:
        """Whether the author's configs have voted on a shape's outputs, with no clear majority."""
        return shape in self.votes and self.votes[shape].golden is None

    # Applying events.

    def reopen(self, opened: Opened, added: Mapping[str, Sequence[Value]] | None = None) -> None:
        """Take the problem as it now stands, with the knob values that the user has `added`."""
        problem = widened(opened, added or {})
        if problem.autotuned:
            self._reopen_captured(opened, problem)
            return
        if any(getattr(self.problem, name) != getattr(problem, name) for name in FINAL_DEPENDS_ON):
            self.final_trials.clear()
        self._take_problem(opened, problem)

    def _reopen_captured(self, opened: Opened, problem: Opened) -> None:
        """Take a captured kernel's problem, and outdate only the keys that the change touches."""
        old = self.problem
        old_authors = self.authors
        for shape in self.final_trials.keys() & old_authors.keys():
            self._final_terms[shape] = self._terms_of_final(shape)
        self._take_problem(opened, problem)
        for shape in self.final_trials.keys() & self.authors.keys():
            if self._final_terms.get(shape) != self._terms_of_final(shape):
                del self.final_trials[shape]

        if has_edited_space(old, problem):
            self.finished_keys = self.finished_keys.reopened()
        for shape, configs in self.authors.items():
            if shape in old_authors and configs.keys() - old_authors[shape].keys():
                self.finished_keys = self.finished_keys.without(shape)
        if old_authors.keys() != self.authors.keys():
            trials = {shape: len(self.by_shape[shape]) for shape in self.shapes}
            self.finished_keys = self.finished_keys.carried_over(trials)

    def _terms_of_final(self, shape: str) -> object:
        """All that the problem adds to the outcome of a captured key's final."""
        kernel = self.problem.autotuned
        if kernel is None:
            return None
        key = kernel.keys.get(shape)
        launches = key.checked_digest if key else ""
        tried = self.by_shape[shape].values()
        return (
            launches or kernel.inputs_digest,
            self.is_authors_only(shape),
            set(self.authors[shape]),
            {candidate.id for candidate in tried if self.in_space(candidate.config, shape)},
            self.problem.edge_shapes,
            kernel.free_options,
            kernel.users_values,
            kernel.scratch,
        )

    def _take_problem(self, opened: Opened, problem: Opened) -> None:
        self.opened = opened
        self.problem = problem
        self.known = {schedule_id(config) for config in problem.known}

        self.shapes = [shape.key for shape in problem.shapes]
        for key, shape in zip(self.shapes, problem.shapes, strict=True):
            self.fields[key] = shape.fields
            self.by_shape.setdefault(key, {})
        self.shape_names = self.shape_names | shape_names(problem.shapes)
        self.trial_count = sum(len(self.by_shape[key]) for key in self.shapes)
        self.disputed &= set(self.shapes)

        self.authors = _authors_by_shape(problem)
        self._authors_ids = set()
        for configs in self.authors.values():
            self._authors_ids.update(configs)

    def add_reads(self, event: Read) -> None:
        """Add to what the results depend on. Files that the user's code wrote do not count."""
        written = [*self.opened.written, *event.written]
        all_reads = self.opened.reads | event.states
        reads = {name: state for name, state in all_reads.items() if name not in written}
        self.opened = structs.replace(self.opened, reads=reads, written=written)
        self.problem = structs.replace(self.problem, reads=reads, written=written)

    def add_trial(self, trial: Trial) -> None:
        """Add a trial's result. A retry takes the place of the failure that it repeats."""
        if trial.retry:
            failed = self._take_for_change(trial.shape, trial.id)
            self.statuses[failed.status] -= 1
            self.final_trials.pop(trial.shape, None)
            candidate = Candidate.from_trial(failed.number, trial)
            self.trials[failed.number - 1] = candidate
        else:
            candidate = Candidate.from_trial(len(self.trials) + 1, trial)
            self.trials.append(candidate)

        tried = self.by_shape[trial.shape]
        if trial.id not in tried:
            self.trial_count += 1
        tried[trial.id] = candidate
        self.statuses[trial.status] += 1
        self.judged_current = False
        self._rank(candidate)
        self._note_disagreement(candidate)

    def add_samples(self, event: Sampled) -> None:
        for id, samples in event.samples_ms.items():
            candidate = self._take_for_change(event.shape, id)
            candidate.add_samples(samples)
            self._rank(candidate)

    def reject(self, event: Rejected) -> None:
        """Mark a schedule that had passed its trial as failed, and leave it out of the ranking."""
        candidate = self._take_for_change(event.shape, event.id)
        self._set_failure(candidate, event.status, event.reason)
        candidate.log = event.log
        candidate.median_ms = math.inf
        candidate.p95_ms = math.inf
        candidate.rejection = event
        failed_on_own_shape = event.checked_on in (None, self.fields[event.shape])
        if failed_on_own_shape:
            self._note_disagreement(candidate)

    def add_variation(self, event: Varied) -> None:
        """Mark a schedule as one whose output bits differ from launch to launch."""
        candidate = self._take_for_change(event.shape, event.id)
        metrics = candidate.trial.metrics | {REPEATABLE: 0.0}
        candidate.trial = structs.replace(candidate.trial, metrics=metrics)
        self._rank(candidate)

    def add_vote(self, event: Voted) -> None:
        """Record a vote among the author's configs. With no majority, no schedule is wrong."""
        self.votes[event.shape] = event
        self.disputed -= {event.shape}
        self.final_trials.pop(event.shape, None)
        self.finished_keys = self.finished_keys.without(event.shape)
        if event.golden is None:
            for candidate in list(self.by_shape[event.shape].values()):
                self._change_wrong_to_differs(candidate)

    def add_race(self, event: Raced) -> None:
        """Record a race, and give each schedule that ran in it its standing."""
        races = (*self.races, event)
        self.races = races[-RACES_KEPT:]
        for standing in event.standings:
            candidate = self._take_for_change(event.shape, standing.id)
            candidate.standing = standing
            if event.purpose == RacePurpose.RETIME:
                candidate.retimed = True
            self._rank(candidate)
        if event.purpose == RacePurpose.FINAL:
            self.finals[event.shape] = event
            self.final_trials[event.shape] = len(self.by_shape[event.shape])
            self.judged_current = False

    def _note_disagreement(self, candidate: Candidate) -> None:
        """Update the dispute over a shape's expected outputs, after a candidate's new result."""
        if self.is_authors(candidate) and self._calls_for_vote(candidate):
            self.disputed |= {candidate.shape}
        if self.has_no_majority(candidate.shape):
            self._change_wrong_to_differs(candidate)

    def _calls_for_vote(self, candidate: Candidate) -> bool:
        """Whether this result of an author's config could change which outputs count as right."""
        if self.problem.verified == "reference":
            return False
        vote = self.votes.get(candidate.shape)
        if vote and candidate.id in vote.voters:
            return False
        if candidate.status == Status.WRONG:
            return True
        return candidate.ok and self.has_no_majority(candidate.shape)

    def _change_wrong_to_differs(self, candidate: Candidate) -> None:
        """Stop calling a candidate wrong, on a shape whose right outputs are unknown."""
        if candidate.status != Status.WRONG:
            return
        candidate = self._take_for_change(candidate.shape, candidate.id)
        reason = "its results differ from another config's, and nothing shows which are right"
        self._set_failure(candidate, Status.DIFFERS, reason)

    def _set_failure(self, candidate: Candidate, status: Status, reason: str) -> None:
        self.statuses[candidate.status] -= 1
        self.statuses[status] += 1
        candidate.status = status
        candidate.reason = reason

    def _rank(self, candidate: Candidate) -> None:
        """Insert a passing candidate into its shape's ranking, if that has been built."""
        if candidate.shape in self._rankings and candidate.ok:
            insort(self._rankings[candidate.shape], candidate)

    def _take_for_change(self, shape: str, id: str) -> Candidate:
        """Remove a candidate from the ranking, and return an object that is safe to change.

        A candidate that a snapshot shares is first replaced by a copy. `_rank` puts it back.
        """
        candidate = self.by_shape[shape][id]
        ranking = self._rankings.get(shape)
        if ranking is not None and candidate.ok:
            del ranking[bisect_left(ranking, candidate)]

        number = candidate.number
        if number <= self._shared_count and number not in self._copied:
            candidate = candidate.independent_copy()
            self._copied.add(number)
            self.by_shape[shape][id] = candidate
            self.trials[number - 1] = candidate
        return candidate


def _has_only_values_of(config: Config, knobs: Mapping[str, Sequence[Value]]) -> bool:
    """Whether a schedule sets exactly these knobs, each to one of its values."""
    if config.keys() != knobs.keys():
        return False
    return all(value in knobs[name] for name, value in config.items())


def _authors_by_shape(opened: Opened) -> dict[str, dict[str, Config]]:
    """A captured kernel's author's configs, by shape and id. Empty for other kernels."""
    kernel = opened.autotuned
    if kernel is None:
        return {}
    # Older studies store the author's configs only as known schedules.
    configs = kernel.configs or opened.known
    ids = [schedule_id(config) for config in configs]
    authors = {}
    for shape in opened.shapes:
        indices: Iterable[int] = range(len(configs))
        if shape.key in kernel.keys:
            indices = kernel.keys[shape.key].authors
        authors[shape.key] = {ids[index]: configs[index] for index in indices}
    return authors


def with_own_containers(original: T) -> T:
    """A shallow copy whose list and dict attributes are shallow copies too."""
    result = copy(original)
    for name, value in vars(original).items():
        if isinstance(value, list | dict):
            setattr(result, name, copy(value))
    return result
