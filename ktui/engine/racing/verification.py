"""Checking finalists on fresh inputs, edge shapes and the other shapes, before one may win."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from ktui.bench.protocol import STRESSES, Evidence
from ktui.bench.requests import Check, CheckGain, GatherEvidence
from ktui.core.errors import InputError
from ktui.core.failure import Failure, stored_reason
from ktui.core.problem.program import Program
from ktui.core.schedule import Fields, describe, shape_key
from ktui.core.states import Status
from ktui.core.study.candidate import Candidate
from ktui.core.study.events import Noted
from ktui.core.study.revision import Revision
from ktui.core.study.settings import Settings
from ktui.engine.racing.race_device import RaceDevice
from ktui.engine.racing.rejection import rejection
from ktui.engine.workers.dispatcher import GoldenFailed

REPEATS = 3
EVIDENCE_REPEATS = 8
ALONE = "fresh random inputs, in a new process"
WRONG_ANYWHERE = (Status.WRONG, Status.CRASH)
"""On another shape, only these failures bar a schedule. Being too slow or large there does not."""


@dataclass(eq=False)
class Test:
    """One of the final's checks."""

    name: str
    """What it checks on, as the user reads it."""
    fields: Fields
    seed: int = 0
    stress: str = ""
    repeats: int = 1
    alone: bool = False
    """Whether it runs in a process in which no other schedule has."""
    on_host: bool = False
    """Whether the host compares the results, as a second opinion to the device's."""
    probes: bool = True
    """Whether it probes for skipped work and lost terms, if it has repeats."""

    @cached_property
    def shape(self) -> str:
        return shape_key(self.fields)

    @property
    def is_on_other_shape(self) -> bool:
        """Whether it is on another shape of the study, with the inputs of that shape's trials."""
        return self.seed == 0


class Verdict(Enum):
    PASSED = auto()
    NOT_APPLICABLE = auto()


Outcome = Verdict | Failure
OutcomeKey = tuple[str, str, int, str, bool, bool]


def fresh_seed(settings: Settings) -> int:
    """The seed of the inputs that no trial has had."""
    return settings.seed % 2**31 + 1


def _key(candidate: Candidate, test: Test) -> OutcomeKey:
    return candidate.id, test.shape, test.seed, test.stress, test.alone, test.on_host


class FinalistVerifier:
    """Runs the final's checks, each once for a schedule, and rejects the schedules that fail."""

    def __init__(self, device: RaceDevice) -> None:
        self._device = device
        self._writer = device.writer
        self._state = device.writer.state
        self._outcomes: dict[OutcomeKey, Outcome] = {}
        self._passed: dict[tuple[str, str], dict[str, Test]] = {}
        """By shape and schedule, the tests that it has passed, by name."""
        self._rejected_for: dict[Candidate, Failure] = {}
        self._unusable: set[str] = set()
        """The names of the tests whose expected results cannot be made."""
        self._passed_alone: set[str] = set()
        self._shape_tests = [
            Test(f"the shape {describe(shape.fields)}", shape.fields)
            for shape in self._state.revision.problem.shapes
        ]

    def before_race(self, shape: str) -> list[Test]:
        """The tests that every finalist takes."""
        settings = self._state.settings
        problem = self._state.revision.problem
        fields = self._state.revision.fields[shape]
        seed = fresh_seed(settings)
        edge_tests = [
            Test(f"the edge shape {describe(edge)}", edge, seed) for edge in problem.edge_shapes
        ]
        if not problem.device.can.checks_outputs:
            return edge_tests  # ktui does not make its inputs, so it cannot make fresh ones.
        fresh = Test(f"fresh random inputs, {REPEATS} times over", fields, seed, repeats=REPEATS)
        tests = [fresh, *edge_tests]
        if settings.stress:
            tests += [Test(f"{stress} inputs", fields, seed, stress) for stress in STRESSES]
        return tests

    def after_race(self, shape: str) -> list[Test]:
        """The tests on the study's other shapes. There may be many, so only a winner takes them."""
        return [test for test in self._shape_tests if test.shape != shape]

    def tests_passed(self, candidate: Candidate) -> list[Test]:
        return list(self._passed.get((candidate.shape, candidate.id), {}).values())

    async def examine(self, candidates: list[Candidate], tests: list[Test]) -> None:
        """Reject each candidate that fails a test.

        It goes test by test, so that each test's inputs are made once.
        """
        for test in tests:
            for candidate in candidates:
                await self._examine_one(candidate, test)

    async def examine_by_trials(self, candidates: list[Candidate], tests: list[Test]) -> None:
        """Like `examine`, for just the tests that a trial on another shape has already answered."""
        for test in tests:
            for candidate in candidates:
                if self._state.revision.get(test.shape, candidate.id):
                    await self._examine_one(candidate, test)

    async def examine_alone(self, candidate: Candidate) -> None:
        """Check a schedule in a new process, where nothing that another has left can help it.

        One pass serves for all shapes.
        """
        tests = self.before_race(candidate.shape)
        if not tests or candidate.id in self._passed_alone:
            return
        in_any_process = tests[0]
        was_probed = self._outcomes.get(_key(candidate, in_any_process)) is Verdict.PASSED
        alone = replace(in_any_process, name=ALONE, alone=True, probes=not was_probed)
        await self._examine_one(candidate, alone)
        if not candidate.ok:
            return
        self._passed_alone.add(candidate.id)
        if self._outcomes[_key(candidate, alone)] is Verdict.PASSED:
            self._outcomes.setdefault(_key(candidate, in_any_process), Verdict.PASSED)

    async def examine_on_host(self, candidate: Candidate) -> None:
        """Have the host compare one launch for each test that the device's checker has passed."""
        device = self._state.revision.problem.device
        if device.on_host or not device.can.checks_outputs:
            return
        for test in self.before_race(candidate.shape):
            await self._examine_one(candidate, replace(test, repeats=1, on_host=True))

    async def examine_gain(self, candidate: Candidate, rounds: int, seconds: float) -> None:
        """Reject a schedule that owes some of its speed to work kept from earlier launches.

        The test resolves as small a gain as a race of this many rounds and seconds would.
        """
        revision = self._state.revision
        if not candidate.ok or not revision.problem.device.can.checks_outputs:
            return
        fields = revision.fields[candidate.shape]
        schedule = await self._device.build(candidate.config, fields)
        inputs = await self._device.inputs(fields)
        failure = await self._device.check(CheckGain(inputs, schedule, rounds, seconds))
        if failure:
            self._reject(candidate, failure, "in the final check", fields)

    async def evidence(self, candidate: Candidate) -> Evidence:
        """Check a captured kernel's config repeatedly on fresh inputs. A failure rejects it."""
        test = self.before_race(candidate.shape)[0]
        if test.name in self._unusable:
            return Evidence()
        schedule = await self._device.build(candidate.config, test.fields)
        inputs = await self._device.inputs(test.fields, test.seed)
        result = await self._device.check(GatherEvidence(inputs, schedule, EVIDENCE_REPEATS))
        if isinstance(result, Failure):
            self._reject(candidate, result, "in the final's repeated check", test.fields)
            return Evidence()
        return result

    async def earlier_failure(self, winner: Candidate, earlier: Revision) -> str:
        """How an earlier revision's winner is wrong by today's tests. Empty if it is not."""
        for test in self.before_race(winner.shape):
            if test.name in self._unusable or not earlier.allows(winner.config, test.fields):
                continue
            outcome = await self._run(winner, test, earlier.problem.program)
            if isinstance(outcome, Failure) and outcome.status in WRONG_ANYWHERE:
                return stored_reason(f"{outcome.reason}; on {test.name}")
        return ""

    async def _examine_one(self, candidate: Candidate, test: Test) -> None:
        if not candidate.ok:
            return
        key = _key(candidate, test)
        if key not in self._outcomes:
            self._outcomes[key] = await self._find_outcome(candidate, test)
        outcome = self._outcomes[key]
        if outcome is Verdict.PASSED:
            self._passed.setdefault((candidate.shape, candidate.id), {})[test.name] = test
        if not isinstance(outcome, Failure):
            return
        if test.is_on_other_shape and outcome.status not in WRONG_ANYWHERE:
            return
        self._rejected_for[candidate] = outcome
        when = f"in the final check, on {test.name}"
        self._reject(candidate, outcome, when, test.fields, test.stress)

    async def _find_outcome(self, candidate: Candidate, test: Test) -> Outcome:
        """Take the outcome from a trial on the test's shape if there was one, or else run it."""
        revision = self._state.revision
        if test.name in self._unusable or not revision.allows(candidate.config, test.fields):
            return Verdict.NOT_APPLICABLE
        tried = revision.get(test.shape, candidate.id)
        if not test.is_on_other_shape or tried is None:
            return await self._run(candidate, test)
        if tried.ok:
            return Verdict.PASSED
        if tried.rejection and tried.rejection.checked_on not in (None, test.fields):
            return Verdict.PASSED  # It passed on this shape, and was rejected for another's sake.
        return self._rejected_for.get(tried, Failure(tried.status, tried.reason, tried.log))

    async def _run(
        self, candidate: Candidate, test: Test, earlier: Program | None = None
    ) -> Outcome:
        """Run a test on the device. One whose expected results cannot be made is given up."""
        schedule = await self._device.build(candidate.config, test.fields, earlier)
        if schedule.build.status != Status.OK:
            return Verdict.NOT_APPLICABLE
        try:
            self._require_default_allowed(test.fields)
            inputs = await self._device.inputs(test.fields, test.seed, test.stress)
            request = Check(inputs, schedule, test.repeats, test.alone, test.on_host, test.probes)
            failure = await self._device.check(request)
        except (GoldenFailed, InputError) as error:
            self._unusable.add(test.name)
            self._writer.record(Noted(f"The winner could not be checked on {test.name}. {error}"))
            return Verdict.NOT_APPLICABLE
        return failure or Verdict.PASSED

    def _require_default_allowed(self, fields: Fields) -> None:
        """Where the default schedule gives the expected results, the rules must let it run."""
        revision = self._state.revision
        problem = revision.problem
        if problem.program.reference or problem.autotuned or not problem.golden:
            return
        if not revision.allows(problem.golden, fields):
            raise GoldenFailed(fields, "the rules forbid it")

    def _reject(
        self, candidate: Candidate, failure: Failure, when: str, fields: Fields, stress: str = ""
    ) -> None:
        self._writer.record(rejection(candidate.shape, candidate.id, failure, when, fields, stress))
