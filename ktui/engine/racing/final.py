"""The final: the leaders, the pins and the default are checked again and raced on fresh samples."""

import math
from collections import Counter

from ktui.bench.protocol import InputSpec
from ktui.bench.requests import TimeBaseline
from ktui.core.device_info import Baseline
from ktui.core.errors import InputError, KtuiError
from ktui.core.states import RacePurpose
from ktui.core.study.candidate import Candidate
from ktui.core.study.events import Noted, Raced
from ktui.engine.racing.crowning import Crowning, Outcome
from ktui.engine.racing.final_race import USUAL_ROUNDS, race_finalists
from ktui.engine.racing.finalists import choose_finalists, close_contenders, qualify
from ktui.engine.racing.judge import Judge, needs_judging
from ktui.engine.racing.places import affordable_places
from ktui.engine.racing.race import Race
from ktui.engine.racing.race_device import RaceDevice
from ktui.engine.racing.verification import FinalistVerifier

SHARE_OF_SEARCH = 0.15
LEAST_S = 3.0
MOST_S = 60.0
"""The finals' races get that share of the search's time, within these bounds."""
CHECKS_SHARE_OF_SEARCH = 1 / 3
LEAST_CHECKS_S = 1.0
"""After a short search of slow trials, those limit how many finalists are checked."""
QUALIFYING_SHARE = 0.25
GAIN_SHARE = 0.15
"""The share of a final's time for each test of whether the winner keeps work between launches."""
MOST_REJECTIONS = 40


class Final:
    def __init__(self, device: RaceDevice, share_of_time: float) -> None:
        """`share_of_time` is its part of the budget that is left. Other kernels need the rest."""
        self.field: list[Candidate] = []
        """The schedules that are racing now, for viewers."""
        self._device = device
        self._writer = device.writer
        self._state = device.writer.state
        self._verifier = FinalistVerifier(device)
        self._rejections: Counter[str] = Counter()
        """By shape."""
        self._has_new_process = False
        self._ends_s = math.inf
        """When its time is up, on the study's clock."""
        budget_s = self._state.budget.seconds
        # A final that follows a user's request comes after the budget, and must be as sound as
        # the one that it replaces.
        follows_request = self._state.started and self._state.started.requests_only
        if budget_s is not None and not follows_request:
            elapsed_s = self._writer.elapsed_s
            self._ends_s = elapsed_s + share_of_time * (budget_s - elapsed_s)

    async def run(self) -> None:
        """Find a winner for every shape that needs one, then compare with the earlier revisions."""
        state = self._state
        while True:
            # A rejection leaves a shape without a winner, so it may come round again.
            shapes = [shape for shape in state.shapes if state.needs_final(shape)]
            if not shapes:
                break
            for done, shape in enumerate(shapes):
                shapes_left = len(shapes) - done
                await self._decide(shape, self._seconds_for_races() / shapes_left)
        if needs_judging(state):
            await Judge(self._device, self._verifier).run()

    def _seconds_for_races(self) -> float:
        elapsed_s = self._writer.elapsed_s
        allowed_s = min(max(SHARE_OF_SEARCH * self._searched_s(), LEAST_S), MOST_S)
        left_s = max(self._ends_s - elapsed_s, 0)
        return min(allowed_s, left_s / 2)  # The checks and the baseline need the other half.

    def _searched_s(self) -> float:
        """How long the search took. In a program, the clock has also run for the other kernels."""
        trials = [candidate.trial for candidate in self._state.revision.trials]
        return min(self._writer.elapsed_s, sum(trial.build_s + trial.run_s for trial in trials))

    async def _decide(self, shape: str, seconds: float) -> None:
        """Hold one shape's final. Nothing is stored if the winner fails a check.

        The races take about `seconds`, and the finalists' checks no longer.
        """
        await self._move_to_new_process(shape)
        checks_s = max(CHECKS_SHARE_OF_SEARCH * self._searched_s(), LEAST_CHECKS_S)
        places = affordable_places(self._state, shape, min(seconds, checks_s))
        self.field = close_contenders(self._state, shape, places)
        qualifying_s = seconds * QUALIFYING_SHARE
        qualified = await qualify(self._device, self.field, places.final, qualifying_s)
        self.field = await self._checked_finalists(shape, qualified, places.final)

        race = Race(self._device, shape, RacePurpose.FINAL)
        await race.enter(finalist.config for finalist in self.field)
        await race_finalists(race, self._state, self.field, seconds * (1 - QUALIFYING_SHARE))
        if not race.running:
            return
        outcome = await self._outcome(race, shape)
        if outcome.winner is None:
            return

        for candidate in (outcome.winner, outcome.proposal):
            if candidate and not await self._passes_last_checks(candidate, race, seconds):
                return
        baseline = await self._time_baseline(shape)
        # Once stored, it would pass for the final of a field that has since changed.
        self._device.require_wanted()
        self._writer.record(self._result(race, outcome.winner, outcome, baseline))

    async def _move_to_new_process(self, shape: str) -> None:
        """Check the first leader in a new process, which the races then use too.

        The leader usually wins, and then needs no second new process.
        """
        leader = next(self._state.leaders(shape), None)
        if leader and not self._has_new_process:
            await self._verifier.examine_alone(leader)
            self._has_new_process = True

    async def _checked_finalists(
        self, shape: str, qualified: list[Candidate], places: int
    ) -> list[Candidate]:
        """Choose and check the finalists. The next in line takes the place of one that fails."""
        verifier = self._verifier
        while True:
            finalists = choose_finalists(self._state, shape, qualified, places)
            await verifier.examine(finalists, verifier.before_race(shape))
            await verifier.examine_by_trials(finalists, verifier.after_race(shape))
            passed = [finalist for finalist in finalists if finalist.ok]
            failed = [finalist for finalist in finalists if not finalist.ok]
            if not failed:
                return passed
            self._rejections[shape] += len(failed)
            if not passed:
                self._stop_if_all_fail(failed[0])
            if self._rejections[shape] >= MOST_REJECTIONS:
                return passed

    async def _outcome(self, race: Race, shape: str) -> Outcome:
        """The fastest wins, unless the kernel was captured: then `crowning.py` decides."""
        revision = self._state.revision
        if revision.problem.autotuned is None:
            return Outcome(revision.by_shape[shape][race.ranked()[0]])
        outcome = await Crowning(self._writer, self._verifier, race, shape).decide()
        if outcome.winner is None and outcome.passed_over:
            why = next(iter(outcome.passed_over.values()))
            raise KtuiError(
                f"None of the author's configs can win at {shape}, and the fastest of ktui's may "
                f"not: {why}."
            )
        return outcome

    async def _passes_last_checks(self, candidate: Candidate, race: Race, seconds: float) -> bool:
        """Run the checks that are too costly for every finalist."""
        verifier = self._verifier
        await verifier.examine_alone(candidate)
        await verifier.examine_on_host(candidate)
        rounds = max(race.rounds, USUAL_ROUNDS)  # A race that ended early makes no probe coarser.
        await verifier.examine_gain(candidate, rounds, seconds * GAIN_SHARE)
        await verifier.examine([candidate], verifier.after_race(candidate.shape))
        if not candidate.ok:
            self._rejections[candidate.shape] += 1
            self._stop_if_all_fail(candidate)
        return candidate.ok

    def _stop_if_all_fail(self, rejected: Candidate) -> None:
        """Give up after many rejections, or a flawed kernel would send every schedule here."""
        count = self._rejections[rejected.shape]
        if count >= MOST_REJECTIONS:
            raise KtuiError(
                f"The {count} fastest schedules failed the final check, such as: {rejected.reason}."
            )

    async def _time_baseline(self, shape: str) -> Baseline | None:
        """The time of the user's baseline. One that fails gives a warning, and costs no winner."""
        inputs = InputSpec(self._state.revision.fields[shape])
        try:
            result = await self._device.time(TimeBaseline(inputs))
        except InputError as error:
            self._writer.record(Noted(str(error)))
            return None
        return result if isinstance(result, Baseline) else None

    def _result(
        self, race: Race, winner: Candidate, outcome: Outcome, baseline: Baseline | None
    ) -> Raced:
        """The event that stores a final."""
        tests = self._verifier.tests_passed(winner)
        own_fields = self._state.revision.fields[winner.shape]
        other_fields = [test.fields for test in tests if test.fields != own_fields]
        proposal = outcome.proposal
        proposal_tests = self._verifier.tests_passed(proposal) if proposal else []
        return Raced(
            winner.shape,
            RacePurpose.FINAL,
            race.standings(winner.id),
            checks=[test.name for test in tests],
            stressed=self._state.settings.stress,
            checked_shapes=[own_fields, *other_fields] if tests else [],
            disturbed=race.disturbed,
            unwatched=race.unwatched,
            capped_mhz=race.capped_mhz,
            baseline_ms=baseline.median_ms if baseline else None,
            baseline_timer=baseline.timer if baseline else "",
            worker=self._device.worker.name,
            constants=outcome.constants,
            proposal=proposal.id if proposal else "",
            proposal_checks=[test.name for test in proposal_tests],
            passed_over=outcome.passed_over,
        )
