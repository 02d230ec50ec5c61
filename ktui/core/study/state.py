"""A study's state, built by applying its events in order.

The engine, the app and the exports all build it with `StudyState.apply`, so they cannot disagree.
"""

import itertools
from collections.abc import Iterable, Iterator
from copy import copy
from enum import Enum, auto
from typing import NamedTuple

from msgspec import structs

from ktui.core.errors import KtuiError
from ktui.core.schedule import Config, schedule_id
from ktui.core.states import Origin, Phase, StopReason
from ktui.core.study import events as e
from ktui.core.study.actions import (
    Action,
    ActionInForce,
    AddBudget,
    Approve,
    Finish,
    Pause,
    Retime,
    SetStrategy,
    Try,
    Undo,
)
from ktui.core.study.budget import Budget, Limits, initial_budget, limits_after
from ktui.core.study.candidate import Candidate
from ktui.core.study.finished_keys import FinishedKeys, asks_for_more_search, has_same_shapes
from ktui.core.study.revision import Revision, with_own_containers
from ktui.core.study.settings import Settings
from ktui.core.study.steering import Steering
from ktui.core.study.trust import unapproved_knobs, why_left_to_triton


class Eligibility(Enum):
    """Whether the space and the user's steering let a passing schedule win."""

    BARRED = auto()
    PROPOSAL = auto()
    """It could win if the user approved its knobs."""
    CAN_WIN = auto()


class _Run(NamedTuple):
    """How one run of the engine was set up, and how it ended."""

    settings: Settings
    started: e.Started | None
    stopped: e.Stopped | None


class StudyState:
    """Everything that a study's log says: its settings, revisions, steering and winners."""

    def __init__(self, events: Iterable[e.Event] = ()) -> None:
        self.position = 0
        """How many events have been applied."""
        self.updated_at = 0.0
        self.settings = Settings()
        self.started: e.Started | None = None
        self.stopped: e.Stopped | None = None
        """None while an engine runs, and after one died."""
        self.revisions: dict[int, Revision] = {}
        self.current: Revision | None = None
        self.notes: list[e.Noted] = []

        self.actions: dict[int, ActionInForce] = {}
        """The actions in force, by their position in the log. Undo takes back the last."""
        self.requests: dict[int, Retime | Try] = {}
        """The re-time and try actions that have yet to run, by their position in the log."""
        self.steering = Steering()
        """The combined effect of `actions`."""
        self.widened = False
        """Whether steering has allowed more schedules since the search exhausted the space."""

        self._has_settled = False
        """Whether the search stopped because it had settled, and has not gone on since."""
        self._eligible: dict[int, Eligibility] = {}
        """A cache by trial number. It is cleared when the space or the steering changes."""
        self._last_runs: dict[int, _Run] = {}
        """By revision number, the revision's last run before the current run."""
        for event in events:
            self.apply(event)

    @property
    def revision(self) -> Revision:
        """The current revision. Raises KtuiError if no problem has been opened yet."""
        if self.current is None:
            raise KtuiError("The study holds no results yet. Run its problem first.")
        return self.current

    @property
    def shapes(self) -> list[str]:
        return self.revision.shapes

    @property
    def strategy(self) -> str:
        return self.steering.strategy or self.settings.strategy

    @property
    def finished(self) -> bool:
        """Whether the last run reached the end of its search, and was not stopped early."""
        return self.stopped is not None and self.stopped.reason.phase == Phase.FINISHED

    def at_revision(self, number: int) -> "StudyState":
        """A read-only view of this state with another revision as the current one."""
        view = copy(self)
        view.current = self.revisions[number]
        view._eligible = {}
        if view.current is not self.current and number in self._last_runs:
            run = self._last_runs[number]
            view.settings = run.settings
            view.started = run.started
            view.stopped = run.stopped
        return view

    def snapshot(self) -> "StudyState":
        """A read-only copy that later events do not change, so that another thread can read it."""
        snapshot = with_own_containers(self)
        for number, revision in self.revisions.items():
            snapshot.revisions[number] = revision.snapshot()
        snapshot.current = snapshot.revisions[self.revision.number]
        return snapshot

    # The budget.

    @property
    def budget(self) -> Budget:
        return self._limits().budget

    @property
    def search_ends_s(self) -> float:
        """The elapsed time at which the final starts. Infinite if there is no time limit."""
        return self._limits().search_ends_s

    @property
    def stops_when_settled(self) -> bool:
        """Whether the search may end before its budget does, once gains are unlikely.

        A user who extends a settled search wants the whole addition spent.
        """
        if not self.settings.until_settled:
            return False
        return not any(entry.after_settling for entry in self.actions.values())

    @property
    def expected_trials(self) -> int | None:
        """How many trials the search will run in all. None if only time limits it."""
        budget = self.budget
        if budget.trials:
            return budget.trials
        if budget.seconds:
            return None
        if self.started and self.started.planned:
            return self.started.planned * len(self.shapes)
        return self.revision.problem.valid * len(self.shapes)

    def _limits(self) -> Limits:
        shapes = 1
        authors_trials = 0
        carried_trials = 0
        if self.current:
            # Keys that were finished before a new key came do not share its budget.
            carried = self.current.finished_keys.carried
            carried_trials = sum(carried.values())
            shapes = len(self.current.shapes) - len(carried)
            for shape, configs in self.current.authors.items():
                if shape not in carried:
                    authors_trials += len(configs)
        initial = initial_budget(self.settings, shapes, authors_trials)
        if initial.trials is not None:
            initial = initial._replace(trials=initial.trials + carried_trials)
        return limits_after(initial, self.actions.values())

    # Which schedules may win.

    def is_excluded(self, candidate: Candidate) -> bool:
        """Whether the user has excluded a candidate, by name or by a rule."""
        values = self.revision.fields[candidate.shape]
        if self.steering.rules:
            # A rule may also name what the trial found, such as its largest error.
            values = candidate.findings | values
        return self.steering.excludes(candidate.id, candidate.config, values)

    def can_win(self, candidate: Candidate) -> bool:
        """Whether a candidate passed, is in the space, and is neither excluded nor unapproved."""
        return candidate.ok and self._eligibility(candidate) is Eligibility.CAN_WIN

    def is_proposal(self, candidate: Candidate) -> bool:
        """Whether a candidate could win if the user approved its knobs."""
        return candidate.ok and self._eligibility(candidate) is Eligibility.PROPOSAL

    def _eligibility(self, candidate: Candidate) -> Eligibility:
        if candidate.number not in self._eligible:
            self._eligible[candidate.number] = self._find_eligibility(candidate)
        return self._eligible[candidate.number]

    def _find_eligibility(self, candidate: Candidate) -> Eligibility:
        revision = self.revision
        shape = candidate.shape
        if self.is_excluded(candidate) or not revision.in_space(candidate.config, shape):
            return Eligibility.BARRED
        if revision.problem.autotuned is None or revision.is_authors(candidate):
            return Eligibility.CAN_WIN
        # What remains is a config that ktui proposed for a captured kernel.
        if shape not in revision.authors or revision.is_authors_only(shape):
            return Eligibility.BARRED
        if unapproved_knobs(revision, self.steering, shape, candidate.config):
            return Eligibility.PROPOSAL
        return Eligibility.CAN_WIN

    # The best schedules of a shape.

    def leaders(self, shape: str) -> Iterator[Candidate]:
        """The schedules that can win, fastest first by all their samples."""
        return filter(self.can_win, self.revision.ranking(shape))

    def default(self, shape: str) -> Candidate | None:
        """The result of the problem's default schedule, if it has been tried."""
        config = self.revision.problem.default
        if not config:
            return None
        return self.revision.get(shape, schedule_id(config))

    def final(self, shape: str) -> e.Raced | None:
        """The shape's final, if no trial has followed it and its winner can still win."""
        revision = self.revision
        final = revision.finals.get(shape)
        if final is None or not final.standings:
            return None
        tried = revision.by_shape[shape]
        if revision.final_trials.get(shape) != len(tried):
            return None

        winner = tried[final.standings[0].id]
        if not self.can_win(winner):
            return None
        # A config that ktui proposed for a captured kernel applies only to launches like those
        # that it was checked on, so its final must have recorded their constants.
        needs_constants = revision.problem.autotuned and not revision.is_authors(winner)
        if needs_constants and not final.constants:
            return None
        return final

    def best(self, shape: str) -> Candidate | None:
        """The winner of the shape's final, or else the fastest schedule that can win."""
        final = self.final(shape)
        if final:
            return self.revision.by_shape[shape][final.standings[0].id]
        return next(self.leaders(shape), None)

    def winner(self, shape: str) -> Candidate | None:
        """The schedule that an export gives for a shape.

        That is `best`, except for a captured kernel. There, only the author's configs can win
        before the final, and a shape that is left to Triton has no winner.
        """
        if self.revision.problem.autotuned is None:
            return self.best(shape)
        if self.why_left_to_triton(shape):
            return None
        if self.final(shape):
            return self.best(shape)
        return self.authors_best(shape)

    def best_known(self, shape: str) -> Candidate | None:
        """The fastest of the problem's known schedules that passed. The final decides if it can."""
        revision = self.revision
        for finalist in self._finalists(shape):
            if finalist.id in revision.known:
                return finalist
        known = [revision.get(shape, id) for id in revision.known]
        passing = [candidate for candidate in known if candidate and candidate.ok]
        return min(passing, default=None)

    def authors_best(self, shape: str) -> Candidate | None:
        """The fastest of the author's configs that can win. The final decides if it can."""
        revision = self.revision
        if not revision.authors:
            return None
        best = self.best(shape)
        if best and revision.is_authors(best):
            return best
        for candidate in itertools.chain(self._finalists(shape), revision.ranking(shape)):
            if revision.is_authors(candidate) and self.can_win(candidate):
                return candidate
        return None

    def _finalists(self, shape: str) -> list[Candidate]:
        """The schedules that ran in the shape's valid final, fastest first."""
        final = self.final(shape)
        if final is None:
            return []
        standings = sorted(final.standings, key=lambda standing: standing.versus.ratio)
        return [self.revision.by_shape[shape][standing.id] for standing in standings]

    def loses_repeatability(self, candidate: Candidate) -> bool:
        """Whether ktui's config gives varying bits, where the author's best config does not."""
        if candidate.is_repeatable or self.revision.is_authors(candidate):
            return False
        authors_best = self.authors_best(candidate.shape)
        return authors_best is not None and authors_best.is_repeatable

    def why_left_to_triton(self, shape: str) -> str:
        """Why a captured kernel's shape gets no winner. Empty if it can have one."""
        return why_left_to_triton(self.revision, self.steering, shape, self._has_settled)

    def golden(self, shape: str) -> Config | None:
        """The schedule that is run to get a shape's expected outputs, if no function gives them.

        For a captured kernel it is one of the author's configs: the choice of a vote, or else the
        first that works.
        """
        revision = self.revision
        if shape not in revision.authors or revision.problem.verified == "reference":
            return revision.problem.golden
        vote = revision.votes.get(shape)
        if vote and vote.golden:
            return vote.golden
        working = revision.working_config(shape)
        if working:
            return working
        return next(iter(revision.authors[shape].values()), None)

    # The work that remains.

    def mandatory_finalists(self, shape: str) -> list[Candidate]:
        """The candidates that run in a final however slow they are, such as the user's pins."""
        candidates = [self.revision.get(shape, id) for id in self.steering.pins]
        candidates.append(self.default(shape))
        candidates.append(self.best_known(shape))
        candidates.append(self.authors_best(shape))
        return [candidate for candidate in candidates if candidate and self.can_win(candidate)]

    def needs_final(self, shape: str) -> bool:
        """Whether a shape lacks a valid final with all the finalists and checks that it needs."""
        if self.why_left_to_triton(shape):
            return False
        final = self.final(shape)
        if final is None:
            return self.best(shape) is not None
        if self.settings.stress and not final.stressed:
            return True
        raced = {standing.id for standing in final.standings}
        return any(finalist.id not in raced for finalist in self.mandatory_finalists(shape))

    @property
    def earlier_ending(self) -> StopReason | None:
        """Why the search ended, if it has finished every key of a captured kernel."""
        finished = self.revision.finished_keys
        return finished.reason if finished.keys.issuperset(self.shapes) else None

    def has_work_left(self) -> bool:
        """Whether a new run has work: more space, a vote, a final, or an untried request."""
        if self.widened or self.revision.disputed:
            return True
        if any(self.needs_final(shape) for shape in self.shapes):
            return True
        return any(self._awaits_trial(shape, config) for shape, config in self.pinned_and_added())

    def _awaits_trial(self, shape: str, config: Config) -> bool:
        """Whether a schedule is allowed on a shape, and has been neither tried nor pruned there."""
        revision = self.revision
        id = schedule_id(config)
        if self.steering.excludes(id, config, revision.fields[shape]):
            return False
        return not revision.has_outcome(shape, id) and revision.in_space(config, shape)

    def awaits_retry(self, shape: str, id: str) -> bool:
        """Whether the user has asked for this failed trial to be run again."""
        return any((shape, id) in request.retry for request in self.requests.values())

    def pinned_and_added(self) -> Iterator[tuple[str, Config]]:
        """The shapes and schedules that pins and added values ask for, whatever the budget."""
        for config in self.steering.pins.values():
            for shape in self.shapes:
                yield shape, config
        yield from self.trials_of_added_values()

    def trials_of_added_values(self) -> list[tuple[str, Config]]:
        """The shapes and schedules with which the user's added knob values are first tried."""
        trials = []
        for widening in self.steering.widenings:
            for shape, config in widening.trials:
                if shape in self.shapes:
                    trials.append((shape, config))
        return trials

    # Applying events.

    def apply(self, event: e.Event) -> None:
        """Update the state with the next event of the log."""
        self.position += 1
        self.updated_at = event.at
        match event:
            case e.Trial():
                self._add_trial(event)
            case e.Pruned():
                self.revision.pruned[event.shape, event.id] = event
                self._retire_finished_tries()
            case e.Deferred():
                self.revision.deferred_builds[event.shape, event.id] = event
            case e.Sampled():
                self.revision.add_samples(event)
            case e.Rejected():
                self.revision.reject(event)
            case e.Read():
                self.revision.add_reads(event)
            case e.Varied():
                self.revision.add_variation(event)
                self._eligible = {}
            case e.Voted():
                self.revision.add_vote(event)
            case e.Raced():
                self.revision.add_race(event)
                self._retire(event.request)
            case e.Judged():
                self.revision.judged = event
                self.revision.judged_current = True
            case e.Calibrated():
                self.revision.peaks = event.peaks
            case e.Steered():
                self._steer(event)
            case e.Noted():
                self.notes.append(event)
            case e.Stopped():
                self._stop(event)
            case e.Started():
                self._start(event)
                # Its elapsed time belongs to no revision, since the run has yet to open one.
                return
            case e.Opened():
                self._open(event)
        if self.current:
            self.current.elapsed_s = event.elapsed_s

    def _add_trial(self, trial: e.Trial) -> None:
        self.revision.add_trial(trial)
        if self._has_settled and trial.origin not in (Origin.USER, Origin.PIN):
            self._has_settled = False
        if trial.retry:
            self._eligible = {}
            self._retire_retry((trial.shape, trial.id))
        if self.requests:
            self._retire_finished_tries()

    def _start(self, event: e.Started) -> None:
        """Begin a run. A changed setting overrides the actions that had changed the same thing."""
        old = self.settings
        new = event.settings
        if self.current:
            self._last_runs[self.current.number] = _Run(old, self.started, self.stopped)
        if asks_for_more_search(old, self.budget.seconds, new):
            for revision in self.revisions.values():
                revision.finished_keys = FinishedKeys()
        if old.trials != new.trials or old.seconds != new.seconds:
            self._forget(AddBudget, Finish)
        if old.strategy != new.strategy:
            self._forget(SetStrategy)
        self._forget(Pause)
        self.settings = new
        self.started = event
        self.stopped = None
        self.widened = False

    def _stop(self, event: e.Stopped) -> None:
        self.stopped = event
        if event.reason == StopReason.SETTLED:
            self._has_settled = True
        if self.current and self.current.authors and self.finished:
            decided = filter(self._is_decided, self.shapes)
            self.current.finished_keys = self.current.finished_keys.with_keys(decided, event.reason)
        self._forget(Pause)

    def _is_decided(self, shape: str) -> bool:
        """Whether a captured key has had its final, or can have none."""
        revision = self.revision
        if revision.has_no_majority(shape) or revision.has_no_answers(shape):
            return True
        return self.final(shape) is not None

    def _open(self, event: e.Opened) -> None:
        """Make the event's revision the current one, and drop the actions that no longer apply."""
        if self.current:
            old = self.current.opened
            if old.number != event.number or not has_same_shapes(old, event):
                self._forget(AddBudget, Finish, Retime, Try)
            if old.autotuned and event.autotuned and old.autotuned.digest != event.autotuned.digest:
                # In the edited kernel, a knob may mean something else.
                self._forget(Approve)
        if event.number not in self.revisions:
            self.revisions[event.number] = Revision(event)
        self.current = self.revisions[event.number]
        self.current.reopen(event, self.steering.added_values)
        self._eligible = {}

    def _steer(self, event: e.Steered) -> None:
        """Apply one of the user's actions."""
        before = self.steering
        if isinstance(event.action, Undo):
            self._undo()
        else:
            self._add_action(event.action, event.elapsed_s)
        after = self.steering

        self._eligible = {}
        if after.widenings != before.widenings:
            self.revision.reopen(self.revision.opened, after.added_values)
        if after.readmits(before) or after.approved != before.approved:
            # A schedule that was kept out of a final may deserve to win it.
            for revision in self.revisions.values():
                revision.final_trials.clear()
        if isinstance(event.action, AddBudget | SetStrategy | Undo) or after.widens(before):
            self.revision.finished_keys = self.revision.finished_keys.reopened()
        was_exhausted = self.stopped is not None and self.stopped.reason == StopReason.EXHAUSTED
        if was_exhausted and after.widens(before):
            self.widened = True

    def _add_action(self, action: Action, elapsed_s: float) -> None:
        after_settling = self._has_settled and isinstance(action, AddBudget)
        if after_settling:
            self._has_settled = False
        trials = self.revision.trial_count
        self.actions[self.position] = ActionInForce(action, trials, elapsed_s, after_settling)
        self.steering = self.steering.after([action])
        if isinstance(action, Retime | Try):
            self.requests = self.requests | {self.position: action}
            self._retire_finished_tries()

    def _undo(self) -> None:
        if self.actions:
            self._retire(max(self.actions))
        self._rebuild_steering()

    def _retire_retry(self, done: tuple[str, str]) -> None:
        """Strike a shape and schedule id from the retries that the requests wait for."""
        requests: dict[int, Retime | Try] = {}
        for position, request in self.requests.items():
            waiting = [pair for pair in request.retry if pair != done]
            requests[position] = structs.replace(request, retry=waiting)
        self.requests = requests

    def _retire_finished_tries(self) -> None:
        for position, request in self.requests.items():
            if isinstance(request, Try) and self._is_finished(request):
                self._retire(position)

    def _is_finished(self, request: Try) -> bool:
        """Whether every schedule of a try action has been tried or pruned."""
        if request.retry:
            return False
        # The schedules run in order, so the last is the likeliest to be missing.
        for config in reversed(request.configs):
            if not self.revision.has_outcome(request.shape, schedule_id(config)):
                return False
        return True

    def _forget(self, *kinds: type) -> None:
        """Take back every action of these classes."""
        positions = [at for at, entry in self.actions.items() if isinstance(entry.action, kinds)]
        if not positions:
            return
        for position in positions:
            self._retire(position)
        self._rebuild_steering()

    def _retire(self, position: int) -> None:
        """Remove the action at a position in the log, if one is in force there."""
        self.actions.pop(position, None)
        # A new dictionary, because a caller may be looping over the old one.
        self.requests = {at: request for at, request in self.requests.items() if at != position}

    def _rebuild_steering(self) -> None:
        self.steering = Steering().after(entry.action for entry in self.actions.values())
