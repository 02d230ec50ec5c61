"""A program's results: a row for each kernel, and their total.

The screen, the summary, `--json` and the report all take them from here, so that they agree.
"""

from collections.abc import Collection, Mapping
from enum import StrEnum, auto
from typing import NamedTuple

from ktui.core.formatting import counted, duration
from ktui.core.programs.live_status import KernelActivity, ProgramActivity
from ktui.core.programs.record import ProgramKernel, ProgramProgress, ProgramRecord
from ktui.core.programs.times import KernelTimes, kernel_times
from ktui.core.states import Phase, StopReason
from ktui.core.study.state import StudyState

DIGITS = 3
COLUMNS = ("kernel", "share", "before", "after", "gain", "proposal", "state")
FIGURE_COLUMNS = ("share", "before", "after", "gain")


class KernelState(StrEnum):
    WAITING = auto()
    STARTING = auto()
    SEARCHING = auto()
    FINAL = auto()
    PAUSED = auto()
    SETTLED = auto()
    """More trials are unlikely to gain, or nothing is left to try."""
    FINISHED = auto()
    """Its budget is spent."""
    STOPPED = auto()
    SKIPPED = auto()
    FAILED = auto()
    NOT_REACHED = "not reached"
    NOT_TUNABLE = "not tunable"


_STATE_IN_PHASE = {
    Phase.STARTING: KernelState.STARTING,
    Phase.SEARCHING: KernelState.SEARCHING,
    Phase.PAUSED: KernelState.PAUSED,
    Phase.FINAL: KernelState.FINAL,
}
_STATE_AFTER = {
    StopReason.SETTLED: KernelState.SETTLED,
    StopReason.EXHAUSTED: KernelState.SETTLED,
    StopReason.TIME: KernelState.FINISHED,
    StopReason.TRIALS: KernelState.FINISHED,
    StopReason.FAILED: KernelState.FAILED,
}


class KernelResult(NamedTuple):
    kernel: ProgramKernel
    state: KernelState
    reason: str
    """Why it cannot be tuned, has failed or has stopped."""
    times: KernelTimes
    study: StudyState | None
    """None if it has not been tuned since it was captured."""

    @property
    def trials(self) -> int:
        return self.study.revision.trial_count if self.study else 0

    @property
    def is_under_way(self) -> bool:
        return self.state == KernelState.WAITING or self.state in _STATE_IN_PHASE.values()

    @property
    def gain(self) -> float | None:
        after_ms = self.times.after_ms
        return self.times.before_ms / after_ms if after_ms else None

    @property
    def state_text(self) -> str:
        if self.reason:
            return f"{self.state}: {' '.join(self.reason.split())}"
        if self.trials:
            return f"{self.state}, {counted(self.trials, 'trial')}"
        return self.state

    @property
    def proposal_text(self) -> str:
        """The proposal that saves most, and what all of them would gain, as "BM=256 +17%"."""
        times = self.times
        if not times.proposals or not times.with_proposals_ms:
            return ""
        leading, _ = times.proposals[0]
        return f"{leading.values} +{times.now_ms / times.with_proposals_ms - 1:.0%}"


class ProgramResult(NamedTuple):
    kernels: list[KernelResult]

    @property
    def before_ms(self) -> float:
        return sum(result.times.before_ms for result in self.kernels)

    @property
    def after_ms(self) -> float:
        return sum(result.times.now_ms for result in self.kernels)

    @property
    def with_proposals_ms(self) -> float:
        return sum(result.times.with_proposals_ms for result in self.kernels)

    @property
    def gain(self) -> float:
        return self.before_ms / self.after_ms if self.after_ms else 1.0

    @property
    def gain_with_proposals(self) -> float:
        return self.before_ms / self.with_proposals_ms if self.with_proposals_ms else 1.0

    @property
    def proposal_count(self) -> int:
        """How many kernels have a proposal."""
        return sum(1 for result in self.kernels if result.times.proposals)

    @property
    def device(self) -> str:
        studies = [result.study for result in self.kernels if result.study]
        return studies[0].revision.problem.device.name if studies else ""

    @property
    def timing(self) -> str:
        """Where the times come from, as in `DeviceInfo.timing`."""
        studies = [result.study for result in self.kernels if result.study]
        return studies[0].revision.problem.device.timing if studies else "measured"

    @property
    def total_text(self) -> str:
        """The time of all kernels, such as "4.81 ms → 4.02 ms (1.20x)"."""
        before = duration(self.before_ms, DIGITS)
        if all(result.times.after_ms is None for result in self.kernels):
            return before
        return f"{before} → {duration(self.after_ms, DIGITS)} ({self.gain:.2f}x)"

    @property
    def proposals_text(self) -> str:
        """The total if all proposals were approved. Empty if there are none."""
        if not self.proposal_count:
            return ""
        time = duration(self.with_proposals_ms, DIGITS)
        gain = self.gain_with_proposals
        return f"with {counted(self.proposal_count, 'proposal')}: {time} ({gain:.2f}x)"

    def share(self, result: KernelResult) -> float:
        """A kernel's share of the time of all kernels, before tuning."""
        total_ms = self.before_ms
        return result.times.before_ms / total_ms if total_ms else 0.0

    def cells(self, result: KernelResult) -> dict[str, str]:
        """A kernel's row of the table, by the names in COLUMNS."""
        kernel = result.kernel
        after_ms = result.times.after_ms
        share = self.share(result)
        return {
            "kernel": f"{kernel.name} (plain)" if kernel.plain else kernel.name,
            "share": "<1%" if 0 < share < 0.005 else f"{share:.0%}",
            "before": duration(result.times.before_ms, DIGITS) if result.times.before_ms else "",
            "after": duration(after_ms, DIGITS) if after_ms else "",
            "gain": f"{result.gain:.2f}x" if result.gain else "",
            "proposal": result.proposal_text,
            "state": result.state_text,
        }


def program_result(
    record: ProgramRecord,
    progress: ProgramProgress,
    studies: Mapping[str, StudyState],
    activity: ProgramActivity | None,
    running_alone: Collection[str] = (),
) -> ProgramResult:
    """`studies` are by kernel, and `activity` is None if the program has no engine.

    `running_alone` names the kernels whose studies have engines of their own, as for an approval.
    """
    skipped = activity.skipped if activity else progress.skipped
    results = []
    for kernel in record.kernels:
        study = studies.get(kernel.name)
        if study and not _has_run_since(study, record.captured_at):
            study = None  # It may be of the kernel as that was before an edit.
        live = KernelActivity(error=progress.errors.get(kernel.name, ""))
        if activity:
            live = activity.kernels.get(kernel.name, KernelActivity())
        if study and live.phase is None and kernel.name in running_alone:
            is_for_requests = study.started is not None and study.started.requests_only
            live = KernelActivity(phase=Phase.FINAL if is_for_requests else Phase.SEARCHING)
        state, reason = _state_of(kernel, study, live, kernel.name in skipped, progress)
        times = KernelTimes(kernel.captured_ms)
        if study:
            times = kernel_times(kernel, study, is_searching=live.phase in _STATE_IN_PHASE)
        results.append(KernelResult(kernel, state, reason, times, study))
    return ProgramResult(results)


def _has_run_since(study: StudyState, moment: float) -> bool:
    return study.current is not None and study.started is not None and study.started.at >= moment


def _state_of(
    kernel: ProgramKernel,
    study: StudyState | None,
    live: KernelActivity,
    is_skipped: bool,
    progress: ProgramProgress,
) -> tuple[KernelState, str]:
    """A kernel's state, and the reason for it."""
    if not kernel.problem:
        return KernelState.NOT_TUNABLE, kernel.why_not
    if is_skipped:
        return KernelState.SKIPPED, ""
    if live.phase in _STATE_IN_PHASE:
        return _STATE_IN_PHASE[live.phase], ""
    if live.is_pending:
        return KernelState.WAITING, ""
    if live.error:
        return KernelState.FAILED, live.error
    if study is None:
        return (KernelState.NOT_REACHED if progress.finished else KernelState.WAITING), ""
    if study.stopped is None:
        return KernelState.STOPPED, ""
    return _STATE_AFTER.get(study.stopped.reason, KernelState.STOPPED), study.stopped.message
