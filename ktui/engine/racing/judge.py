"""Judging an edit: this revision's winners are raced against those of the best revision so far.

The earlier winner is rebuilt from the study's copy of its source. Where it cannot be, as for a
Python kernel, its stored samples stand in. A correction is not held against the user: revisions are
not compared if only the inputs, the reference or the tolerances changed.
"""

from ktui.core.problem.shape import pick_shapes
from ktui.core.states import RacePurpose
from ktui.core.statistics import Comparison, compare
from ktui.core.study.candidate import Candidate
from ktui.core.study.events import Judged, Opened
from ktui.core.study.revision import Revision
from ktui.core.study.revision_verdict import (
    TASK_PARTS,
    UNCONFIRMED,
    answers_differ,
    best_earlier_revision,
    changed_parts,
    is_improvement,
    lost_in,
)
from ktui.core.study.state import StudyState
from ktui.engine.racing.race import Race
from ktui.engine.racing.race_device import RaceDevice
from ktui.engine.racing.retime import RETIME_S, race_until_clear
from ktui.engine.racing.verification import FinalistVerifier

PYTHON_PARTS = {"imported modules", "set-up code", "installed packages"}
"""Beside a kernel that is built from source, these parts of a revision only set its task."""
NOT_STORED = {"linked files", "libraries", "files that were read"}
"""A study has no copy of these, so it cannot rebuild a revision in which they were different."""
COMMAND_PARTS = {"source", "command", "knob names"}
"""The parts that a study stores of a command. An old winner would find all else as it is today."""


def needs_judging(state: StudyState) -> bool:
    """Whether this revision's winners have yet to be raced against an earlier revision's."""
    revision = state.revision
    if revision.judged_current or not revision.finals:
        return False
    return best_earlier_revision(state) is not None


class Judge:
    def __init__(self, device: RaceDevice, verifier: FinalistVerifier) -> None:
        self._device = device
        self._verifier = verifier
        self._state = device.writer.state

    async def run(self) -> None:
        """Compare with each rival revision, and store one verdict: a loss, if there is any."""
        verdicts = []
        for rival, shapes in self._rivals().items():
            verdicts.append(await self._judge(rival, shapes))
        losses = [verdict for verdict in verdicts if lost_in(verdict)]
        compared = [verdict for verdict in verdicts if verdict.comparisons]
        deciding = losses or compared or verdicts
        self._device.writer.record(deciding[0])

    def _rivals(self) -> dict[Revision, list[str]]:
        """The earlier revisions to compare with, each with its shapes.

        The best one comes first. For a shape that it lacks, the best that has it is a rival too.
        """
        state = self._state
        best = best_earlier_revision(state)
        rivals = {best: state.shapes} if best else {}
        for shape in state.shapes:
            rival = best_earlier_revision(state, shape)
            if rival and rival is not best:
                rivals.setdefault(rival, []).append(shape)
        return rivals

    async def _judge(self, earlier: Revision, shapes: list[str]) -> Judged:
        """The verdict against one revision, or the reason why that revision no longer counts."""

        def outdated(why: str) -> Judged:
            return Judged(earlier.number, {}, outdated=why)

        old = earlier.problem
        new = self._state.revision.problem
        changed = set(changed_parts(old, new))
        if UNCONFIRMED in changed:
            return outdated("an earlier version of ktui made it")
        if _is_same_kernel(new, changed):
            return outdated("it is the same kernel, with other inputs or another check")

        can_rebuild = _can_rebuild(old, changed)
        judged = await self._compare(earlier, shapes, can_rebuild)
        if not judged.interleaved and _inputs_differ(old, new) and answers_differ(old, new):
            return outdated("it cannot be run again, and was timed on other inputs")

        # With other arguments, such as a transposed matrix, a right kernel would fail too.
        can_check = can_rebuild and "arguments" not in changed
        if can_check and not is_improvement(judged):
            failure = await self._failure_of_unbeaten_winner(earlier, judged)
            if failure:
                return outdated(f"its winner fails this revision's check: {failure}")
        return judged

    async def _compare(self, earlier: Revision, keys: list[str], can_rebuild: bool) -> Judged:
        """Compare the winners on the shapes that both revisions have.

        They race if the old one can be rebuilt. Otherwise their stored samples are compared.
        """
        state = self._state
        old_state = state.at_revision(earlier.number)
        shared_keys = earlier.fields.keys() & keys
        shared = [shape for shape in state.revision.problem.shapes if shape.key in shared_keys]
        picked = {shape.key for shape in pick_shapes(shared, state.settings.shape_policy)}
        comparisons: dict[str, Comparison] = {}
        missing = []
        all_raced = True
        for shape in shared:
            old = old_state.best(shape.key)
            new = state.best(shape.key)
            if old is None:
                continue
            if new is None:
                missing.append(shape.key)
                continue
            # A shape that the policy leaves out is compared only if it seems to have got slower.
            if shape.key not in picked and new.median_ms <= old.median_ms:
                continue
            comparison = await self._race(new, old, earlier) if can_rebuild else None
            if comparison is None:
                all_raced = False
                comparison = compare(new.samples_ms, old.samples_ms)
            comparisons[shape.key] = comparison
        return Judged(earlier.number, comparisons, interleaved=all_raced, missing=missing)

    async def _race(self, new: Candidate, old: Candidate, earlier: Revision) -> Comparison | None:
        """Race the new winner against the old, built from its stored source. None if one fails."""
        race = Race(self._device, new.shape, RacePurpose.RETIME)
        await race.enter([new.config])
        await race.enter([old.config], earlier.problem.program)
        await race_until_clear(race, new.id, RETIME_S)
        if len(race.running) < 2:
            return None
        new_id, old_id = race.running
        return race.versus(new_id, old_id)

    async def _failure_of_unbeaten_winner(self, earlier: Revision, judged: Judged) -> str:
        """How an old winner that is still the faster fails today's checks. Empty if none does."""
        old_state = self._state.at_revision(earlier.number)
        comparisons = judged.comparisons
        unbeaten = [shape for shape in comparisons if comparisons[shape].verdict != "faster"]
        for shape in unbeaten + judged.missing:
            old_winner = old_state.best(shape)
            if old_winner is None:
                continue
            failure = await self._verifier.earlier_failure(old_winner, earlier)
            if failure:
                return failure
        return ""


def _is_same_kernel(new: Opened, changed: set[str]) -> bool:
    """Whether only the task has changed, such as the inputs or the tolerance."""
    if new.program.launches:
        return changed <= TASK_PARTS | PYTHON_PARTS
    return changed <= TASK_PARTS


def _can_rebuild(old: Opened, changed: set[str]) -> bool:
    """Whether building a revision's stored source today gives the kernel that it had."""
    if old.program.command:
        return changed <= COMMAND_PARTS
    return old.program.is_buildable and changed.isdisjoint(NOT_STORED)


def _inputs_differ(old: Opened, new: Opened) -> bool:
    shared_shapes = old.data.keys() & new.data.keys()
    return any(old.data[shape] != new.data[shape] for shape in shared_shapes)
