"""How long a kernel takes over all its captured calls: before tuning, after, and with proposals.

*Before* is the author's best config for each key, which Triton's own autotuning would choose.
"""

from typing import NamedTuple

from ktui.core.programs.record import ProgramKernel
from ktui.core.study.candidate import Candidate
from ktui.core.study.proposals import Proposal, proposal
from ktui.core.study.results import ShapeResults, reported_ms
from ktui.core.study.state import StudyState


class KernelTimes(NamedTuple):
    before_ms: float
    after_ms: float | None = None
    """None if no key has a winner."""
    proposals: tuple[tuple[Proposal, float], ...] = ()
    """Each key's proposal, with the milliseconds that it would save, the largest first."""

    @property
    def now_ms(self) -> float:
        return self.before_ms if self.after_ms is None else self.after_ms

    @property
    def with_proposals_ms(self) -> float:
        return self.now_ms - sum(saved_ms for _, saved_ms in self.proposals)


def kernel_times(kernel: ProgramKernel, state: StudyState, is_searching: bool) -> KernelTimes:
    """While it `is_searching`, the best so far counts; afterwards only what an export gives."""
    before_ms = 0.0
    saved_ms = 0.0
    tuned_as_captured_ms = 0.0
    has_winner = False
    proposals = []
    for shape in state.revision.problem.shapes:
        key = shape.key
        baseline = state.authors_best(key) or _passed(state.default(key))
        results = ShapeResults(state, key, state.best(key))
        baseline_ratio = results.ratio(baseline) if baseline else None
        if baseline is None or baseline_ratio is None or key not in kernel.ms_per_call:
            continue
        captured_ms = kernel.ms_per_call[key] * shape.weight
        key_ms = _baseline_ms(results, baseline, captured_ms, shape.weight)
        tuned_as_captured_ms += captured_ms
        before_ms += key_ms

        winner = results.best if is_searching else state.winner(key)
        winner_ratio = results.ratio(winner) if winner else None
        if winner_ratio is None:
            continue
        has_winner = True
        after_ms = key_ms * winner_ratio / baseline_ratio
        saved_ms += key_ms - after_ms
        offered = proposal(state, key)
        if offered:
            proposals.append((offered, after_ms - after_ms / offered.gain))

    before_ms += max(kernel.captured_ms - tuned_as_captured_ms, 0.0)
    if not has_winner:
        return KernelTimes(before_ms)
    proposals.sort(key=lambda pair: pair[1], reverse=True)
    return KernelTimes(before_ms, before_ms - saved_ms, tuple(proposals))


def _baseline_ms(
    results: ShapeResults, baseline: Candidate, captured_ms: float, calls: float
) -> float:
    """The time of all of a key's calls with the author's best config.

    There are two estimates, and each errs on the high side, so the lower counts. A trial times the
    key's costliest launch. The capture timed all launches, but with their overhead, and perhaps
    with a slower config.
    """
    by_trial_ms = calls * reported_ms(results.state, baseline)
    captured = _passed(_captured_candidate(results.state, baseline.shape))
    if captured is None:
        return min(by_trial_ms, captured_ms)
    slowdown = reported_ms(results.state, captured) / reported_ms(results.state, baseline)
    return min(by_trial_ms, captured_ms / slowdown)


def _captured_candidate(state: StudyState, key: str) -> Candidate | None:
    """The result of the config that the capture ran, which a key lists first."""
    first = next(iter(state.revision.authors.get(key, {})), None)
    return state.revision.get(key, first) if first else state.default(key)


def _passed(candidate: Candidate | None) -> Candidate | None:
    return candidate if candidate and candidate.ok else None
