"""One schedule on a device: launching it, timing it and checking what it did."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ktui.bench.checking.checked_inputs import CheckedInputs
from ktui.bench.checking.expected_results import ExpectedResults
from ktui.bench.checking.launch_check import LaunchCheck
from ktui.bench.checking.mixed_signs import SignedCase
from ktui.bench.checking.probes import PROBES, FilledOutputs, Probe
from ktui.bench.checking.skipped_work import GLANCE, Effort, run_probe
from ktui.bench.input_cache import InputCache
from ktui.bench.inputs.device_inputs import ScheduleArguments
from ktui.bench.inputs.earlier_inputs import EarlierInputs
from ktui.bench.inputs.parameter_check import mismatch, with_passed_arguments
from ktui.bench.loading import compiled_log, observing
from ktui.bench.protocol import GOLDEN, BuiltSchedule, RunnerSetup
from ktui.core.errors import DeviceError, InputError
from ktui.core.problem.program import Program
from ktui.core.schedule import Fields
from ktui.core.states import Status
from ktui.devices.protocol import (
    KernelFailure,
    Launcher,
    LauncherWithConstants,
    Sample,
    ignoring_refusals,
)
from ktui.process import deadline

MOST_CHECKED_SAMPLES = 4
"""How many timed launches are checked, in search of one that is as quick as the samples were."""
AS_QUICK = 2.0
"""A launch is as quick as the samples if it takes at most this many times their median."""


class LoadedSchedule:
    """A schedule loaded on the device. Its methods raise KernelFailure when the schedule fails.

    Each step sets a deadline under the schedule's id, so that a crash or a hang is traced to it.
    """

    def __init__(
        self,
        setup: RunnerSetup,
        cache: InputCache,
        inputs: CheckedInputs,
        schedule: BuiltSchedule,
        expected: ExpectedResults | None,
    ) -> None:
        self.id = schedule.id
        self._pid = os.getpid()
        self._cache = cache
        self._inputs = inputs
        self._expected = expected
        self._launch_limit_s = setup.settings.timeout_s
        self._other_work_limit_s = setup.settings.compile_timeout_s
        self._compiles_on_call = inputs.device_inputs.device.info.can.compiles_on_call
        self._runs_host_code = inputs.device_inputs.device.info.can.runs_host_code
        self._next_run_limit_s = self._first_run_limit_s(schedule)

        self._set_deadline(self._other_work_limit_s)
        self.arguments = self._make_arguments(schedule)
        self.launch_check = LaunchCheck(self.arguments, expected, inputs.checks)
        try:
            with compiled_log.recording(self._runs_host_code):
                self._launcher = self._load(schedule.program or setup.program, schedule)
        except KernelFailure as failure:
            if not failure.fatal:
                self._free_arguments()
            raise

    def launch(self) -> None:
        """Reset the arguments and launch once, with no check."""
        self._reset()
        with compiled_log.recording(self._runs_host_code):
            self._run()

    def launch_on(self, other: EarlierInputs) -> None:
        """Launch on other values in the same buffers, which a kernel with state would remember."""
        self._reset()
        self.arguments.overwrite(other)
        with compiled_log.recording(self._runs_host_code):
            self._run()

    def check(self, on_host: bool = False) -> dict[str, float]:
        """Launch once, check the launch, and return its largest errors."""
        self.launch()
        return self._check_last_launch(on_host)

    def sample(self) -> Sample:
        """Take one timing sample."""
        return self._time(self.arguments.restore)

    def check_timed(self, usual_ms: float) -> None:
        """Check a timed launch that is as quick as the samples, since skipping work is quick."""
        has_results = bool(self._inputs.host_inputs.results)
        with adding_to_reason("; it passed before it was timed"):
            # A Python kernel's other streams are watched only in a launch that is not timed.
            may_use_streams = self._compiles_on_call and not self.arguments.device.info.on_host
            if may_use_streams or not has_results:
                self.check()
            if not has_results:
                return
            self._reset()
            for _ in range(MOST_CHECKED_SAMPLES):
                sample = self._time(self.arguments.restore_and_poison)
                self._check_last_launch()
                if sample.ms <= AS_QUICK * usual_ms:
                    return
        # Every launch on poisoned outputs was slow, so the samples may have reused their results.
        self.check_skips_no_work(GLANCE, probes=[FilledOutputs])

    def check_skips_no_work(
        self, effort: Effort, first_seed: int = 0, probes: Sequence[type[Probe]] = PROBES
    ) -> None:
        """Check that a launch gains nothing from the one before. Call this after `check`.

        Probes that need new inputs draw them with the seeds from `first_seed` on.
        """
        host_inputs = self._inputs.host_inputs
        if not host_inputs.results:
            return

        def draw(step: int) -> EarlierInputs:
            return self._cache.earlier(host_inputs.fields, first_seed + step)

        for make_probe in probes:
            probe = make_probe(self.arguments, draw)
            if probe.applies():
                timer = self._time_one_launch if probe.needs_single_launches else self._time
                run_probe(probe, timer, effort)

    def check_loses_no_terms(self) -> None:
        """Check long sums of one-signed inputs again with mixed signs, where a lost term shows."""
        if self._expected is None:
            return
        cases = self._inputs.mixed_signs(self._expected)
        if cases.mixed is None:
            return
        reason = ""
        with ignoring_refusals():
            mixed_reason = self._why_wrong_on(cases.mixed)
            # A kernel may rely on its input's sign. If it does, it fails on the negated input too.
            if mixed_reason and cases.negated and not self._why_wrong_on(cases.negated):
                reason = mixed_reason
        self._set_deadline(self._other_work_limit_s)
        if reason:
            raise KernelFailure(
                Status.WRONG,
                f"{reason}; with half of {cases.mixed.name} negated, which shows terms that a "
                "long sum has lost",
            )

    def close(self) -> None:
        self._set_deadline(self._other_work_limit_s)
        self._launcher.close()
        self._free_arguments()

    def _why_wrong_on(self, case: SignedCase) -> str:
        """Launch with one input's signs changed, and say what is wrong with the results, if any."""
        self._reset()
        self.arguments.replace(case.name, case.slot)
        self._run()
        return LaunchCheck(
            self.arguments, case.expected, self._inputs.checks
        ).why_results_are_wrong()

    def _first_run_limit_s(self, schedule: BuiltSchedule) -> float:
        """A Python kernel may compile at its first call, and a reference kernel may be slow."""
        is_reference_kernel = schedule.id == GOLDEN and schedule.program is not None
        if self._compiles_on_call or is_reference_kernel:
            return max(self._launch_limit_s, self._other_work_limit_s)
        return self._launch_limit_s

    def _make_arguments(self, schedule: BuiltSchedule) -> ScheduleArguments:
        make = partial(ScheduleArguments, self._inputs.device_inputs, schedule.config)
        try:
            return self._cache.with_room(make)
        except (DeviceError, InputError) as error:
            raise KernelFailure(Status.LAUNCH_ERROR, str(error), fatal=True) from None

    def checked_constants(self) -> list[Fields]:
        """After a passed check: the constants of the captured launches that it vouches for."""
        if not isinstance(self._launcher, LauncherWithConstants):
            return []
        return self._launcher.checked_constants(self.launch_check.blank_results())

    def _load(self, program: Program, schedule: BuiltSchedule) -> Launcher:
        host_inputs = self._inputs.host_inputs
        reason = mismatch(program, schedule.build, host_inputs, schedule.config)
        if reason:
            raise KernelFailure(Status.LAUNCH_ERROR, reason)
        program = with_passed_arguments(program, schedule.build, host_inputs)
        return self.arguments.device.load(
            program, schedule.build, schedule.config, host_inputs.fields, self.arguments.values
        )

    def _free_arguments(self) -> None:
        self.arguments.free()
        self._inputs.free_unused_copies()

    def _reset(self) -> None:
        self._set_deadline(self._other_work_limit_s)
        self.launch_check.prepare()

    def _run(self) -> None:
        self._set_deadline(self._next_run_limit_s)
        self._launcher.run()
        self._next_run_limit_s = self._launch_limit_s
        self._set_deadline(self._other_work_limit_s)

    def _check_last_launch(self, on_host: bool = False) -> dict[str, float]:
        try:
            return self.launch_check.check(on_host)
        finally:
            # The user's `verify` or `reference` may have set a deadline under its own name.
            self._set_deadline(self._other_work_limit_s)

    def _time(self, prepare: Callable[[], None]) -> Sample:
        """Take a sample with the device's timer, which calls `prepare` before each launch."""
        self._set_deadline(self._launch_limit_s)
        with observing.paused():
            sample = self._launcher.time(prepare)
        self._set_deadline(self._other_work_limit_s)
        return sample

    def _time_one_launch(self, prepare: Callable[[], None]) -> Sample:
        """Time one launch by the host's clock, where the device's timer may make a hundred."""
        self._set_deadline(self._other_work_limit_s)
        prepare()
        start_s = time.perf_counter()
        self._run()
        return Sample(ms=(time.perf_counter() - start_s) * 1e3)

    def _set_deadline(self, seconds: float) -> None:
        if os.getpid() != self._pid:  # The kernel forked, and this is the child's copy of ktui.
            os._exit(0)
        deadline.current.expect(seconds, self.id)


@contextmanager
def adding_to_reason(text: str) -> Iterator[None]:
    """Append `text` to the reason of any KernelFailure that the block raises."""
    try:
        yield
    except KernelFailure as failure:
        failure.reason += text
        raise
