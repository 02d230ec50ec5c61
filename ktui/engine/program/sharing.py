"""Sharing an engine's trials and its time for finals among a program's kernels."""

from collections.abc import Callable, Sequence

from ktui.core.programs.allotment import allot
from ktui.engine.allowance import Allowance, Needs
from ktui.engine.program.budget import ProgramBudget
from ktui.engine.program.kernel import KernelRun

NEW_PROCESS_S = 1.0
"""What each final is taken to need beyond its checks and races, for it runs in a new process."""
MOST_FOR_FINALS = 0.5
"""The largest share of the budget that is kept back for the finals."""


class Sharing:
    def __init__(
        self, kernels: Sequence[KernelRun], budget: ProgramBudget, on_change: Callable[[], None]
    ) -> None:
        """`kernels` are in the order of their cost, the costliest first."""
        self.budget = budget
        self._kernels = kernels
        self._on_change = on_change
        self._allotted: dict[KernelRun, int] = {}
        """How many trials each running kernel should have under way."""
        self._slots = 1

    @property
    def _running(self) -> list[KernelRun]:
        return [kernel for kernel in self._kernels if kernel.engine]

    def note_needs(self, kernel: KernelRun, needs: Needs) -> None:
        """Hear what a kernel needs, and share out the trials again."""
        if needs != kernel.needs:
            kernel.needs = needs
            self.reallot()
        self._on_change()

    def reallot(self) -> None:
        """Share out the trials, and wake the kernels that may now start one, or their final."""
        running = self._running
        active = [kernel for kernel in running if kernel.needs.under_way or kernel.needs.wanted]
        # What keeps the machine busy for one kernel does so for several.
        self._slots = max((kernel.needs.queue_length for kernel in active), default=1)
        counts = allot([kernel.claimant() for kernel in active], self._slots)
        self._allotted = dict(zip(active, counts, strict=True))
        for kernel in running:
            needs = kernel.needs
            may_search = (
                needs.wanted and not needs.is_asking and self.trials_for(kernel, needs.under_way)
            )
            may_end = needs.awaits_final and self.may_start_final(kernel)
            if kernel.engine and (may_search or may_end):
                kernel.engine.wake()

    def trials_for(self, kernel: KernelRun, under_way: int) -> int:
        """How many more trials a kernel may start, when it has `under_way` of them."""
        others = sum(other.needs.under_way for other in self._running if other is not kernel)
        free_slots = self._slots - others - under_way
        return max(min(self._allotted.get(kernel, 0) - under_way, free_slots), 0)

    def deserves_start(self, pending: KernelRun) -> bool:
        """Whether a kernel that has yet to start would get a trial, if it had."""
        claimants = [kernel.claimant() for kernel in self._allotted if kernel.engine]
        counts = allot([*claimants, pending.claimant()], self._slots)
        return counts[-1] > 0

    def may_start_final(self, kernel: KernelRun) -> bool:
        """Each device holds one final at a time. The costliest kernels go first."""
        running = self._running
        under_way = sum(1 for other in running if other.needs.is_in_final and other is not kernel)
        costlier = running[: running.index(kernel)]
        ahead = sum(1 for other in costlier if other.needs.awaits_final)
        return under_way + ahead < kernel.needs.devices

    def all_finals_s(self) -> float:
        """How long to leave for the finals that have yet to end."""
        budget_s = self.budget.seconds
        if budget_s is None:
            return 0.0
        return min(sum(map(_final_s, self._running)), MOST_FOR_FINALS * budget_s)

    def share_of_finals(self, kernel: KernelRun) -> float:
        """A kernel's part of the time of the finals that have yet to end."""
        total_s = sum(map(_final_s, self._running))
        if not total_s:
            return 1.0
        return min(_final_s(kernel) * kernel.needs.devices / total_s, 1.0)


def _final_s(kernel: KernelRun) -> float:
    """How long a kernel's final holds up the program, whose other devices hold other finals."""
    if not kernel.has_results:
        return 0.0
    return (kernel.needs.finals_s + NEW_PROCESS_S) / kernel.needs.devices


class KernelAllowance(Allowance):
    """One kernel's view of the sharing."""

    is_shared = True

    def __init__(self, sharing: Sharing, kernel: KernelRun) -> None:
        self._sharing = sharing
        self._kernel = kernel

    def report(self, needs: Needs) -> None:
        self._sharing.note_needs(self._kernel, needs)

    def trials(self, under_way: int) -> int:
        return self._sharing.trials_for(self._kernel, under_way)

    def may_start_final(self) -> bool:
        return self._sharing.may_start_final(self._kernel)

    def all_finals_s(self) -> float:
        return self._sharing.all_finals_s()

    def share_of_finals(self) -> float:
        return self._sharing.share_of_finals(self._kernel)

    def elapsed_s(self) -> float:
        return self._sharing.budget.elapsed_s if self._kernel.is_searching else 0.0
