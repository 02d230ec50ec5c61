"""The runner: the child process that loads, checks and times schedules on a device.

A kernel may crash or damage this process. That costs one trial, and the engine starts another.
"""

import functools
import math
import os
import random
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Concatenate, ParamSpec, TypeVar

from msgspec import structs

from ktui.bench.checking.checked_inputs import EVERY_SCHEDULE, CheckedInputs
from ktui.bench.checking.expected_results import ExpectedResults, Reference
from ktui.bench.checking.reference import reference_knobs
from ktui.bench.checking.skipped_work import GLANCE, as_fine_as_a_race
from ktui.bench.input_cache import InputCache
from ktui.bench.inputs.arrays import Array
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.inputs.parameter_check import mismatch
from ktui.bench.inputs.shared_files import SharedFiles
from ktui.bench.loaded_schedule import LoadedSchedule, adding_to_reason
from ktui.bench.loading import compiled_log, observing
from ktui.bench.protocol import (
    GOLDEN,
    BuiltSchedule,
    Evidence,
    InputSpec,
    Prepared,
    RunnerSetup,
    Timing,
)
from ktui.bench.timing.samples import CLEARLY_SLOWER, LEAST_ROUNDS, Sampler, raise_clock, warm_up
from ktui.core.dependencies import VARIABLE
from ktui.core.device_info import Baseline, DeviceInfo, Peaks
from ktui.core.errors import KtuiError
from ktui.core.failure import Failure
from ktui.core.problem.problem import Problem
from ktui.core.schedule import Config
from ktui.core.states import Status
from ktui.core.statistics import median
from ktui.core.study.steering import REPEATABLE
from ktui.devices import device_kind, read_journal
from ktui.devices.protocol import DeviceOptions, KernelFailure
from ktui.devices.source.launch_warnings import unfilled_constant_warnings
from ktui.devices.visible_gpus import first_gpu_kept
from ktui.process import deadline

UNSEEN_SEEDS = 3 * 2**30
"""No trial, and no check but `check_gain`, draws inputs with the seeds from this one on."""

P = ParamSpec("P")
T = TypeVar("T")
RunnerMethod = Callable[Concatenate["Runner", P], T]


class DeviceLister:
    """Lists a kind's devices. It runs in a child process, as even listing them loads the driver."""

    def __init__(self, setup: RunnerSetup) -> None:
        self._setup = setup

    def find_devices(self) -> list[str]:
        return device_kind(self._setup.kind).find_devices(self._setup.source.load())


def _failure_as_result(method: RunnerMethod[P, T]) -> RunnerMethod[P, T | Failure]:
    """Make a method return a Failure, with the schedule to blame, when a kernel fails in it."""

    @functools.wraps(method)
    def wrapped(self: "Runner", /, *args: P.args, **kwargs: P.kwargs) -> T | Failure:
        try:
            return method(self, *args, **kwargs)
        except KernelFailure as failure:
            culprit = _deadline_subject()
            return Failure(failure.status, failure.reason, failure.log, culprit, failure.fatal)
        except (KtuiError, OSError):
            raise
        except Exception as error:
            # A kernel on the host shares this process's memory, so it can break ktui's own objects.
            culprit = _deadline_subject()
            if not culprit or not self.info().on_host:
                raise
            reason = (
                f"the runner raised {type(error).__name__}; most likely the kernel wrote outside "
                "its own memory"
            )
            return Failure(Status.CRASH, reason, traceback.format_exc(), culprit, fatal=True)

    return wrapped


class Runner:
    """Loads the problem, opens one device, and then serves one request at a time."""

    def __init__(self, setup: RunnerSetup, selector: str) -> None:
        self._setup = setup
        self._selector = selector
        with first_gpu_kept():
            self._problem = setup.source.load()
        options = DeviceOptions(
            cold=setup.settings.cold,
            seed=setup.settings.seed,
            timeout_s=setup.settings.timeout_s,
            compile_timeout_s=setup.settings.compile_timeout_s,
            allow=_move_deadline,
        )
        self._device = device_kind(setup.kind).open_device(self._problem, selector, options)
        files = SharedFiles(setup.scratch)
        self._input_cache = InputCache(self._problem, self._device, files)
        self._children_are_expected = False
        self._race_rng = random.Random(setup.settings.seed)
        self._race_clocks: dict[str, float] = {}
        """The GPU's clock at each schedule's first sample of the present race."""
        if read_journal.is_open():
            _observe_reads(self._problem)

    def info(self) -> DeviceInfo:
        return self._device.info

    def has_leftovers(self) -> bool:
        """Whether a schedule has left processes, threads or settings that would reach the next."""
        if self._problem.can.runs_host_code:
            observing.note_libraries()
        if not self._children_are_expected and _has_children():
            return True
        return self._device.has_leftovers()

    def release(self) -> None:
        """Free this runner's memory on the device and the host, so that another runner has room.

        The next request makes again what it needs. No schedule stays loaded between requests.
        """
        self._device.release()
        self._input_cache.clear()

    def prepare(self, spec: InputSpec) -> Prepared:
        """Make a shape's inputs and expected results, and describe them."""
        inputs = self._input_cache.get(spec)
        host_inputs = inputs.host_inputs
        config: Config = {}
        if reference_knobs(host_inputs):
            config = self._problem.some_configs(1, fields=spec.fields)[0]
        expected = self._input_cache.expected(inputs, config)

        warnings = list(host_inputs.warnings)
        if expected:
            warnings += expected.warnings()
        warnings += unfilled_constant_warnings(self._setup.program, host_inputs.arguments)
        # Results that depend on a config cannot show that the reference has changed, since an edit
        # to the space may pick another config.
        moments = []
        if expected and not config:
            moments = expected.moments()
        knobs = sorted(host_inputs.argument_knobs)
        return Prepared(host_inputs.digest(), moments, host_inputs.is_comparable, warnings, knobs)

    def mismatch(self, spec: InputSpec, schedule: BuiltSchedule) -> str:
        """Why the arguments do not suit the schedule's kernels; empty if they do."""
        program = schedule.program or self._setup.program
        host_inputs = self._input_cache.get(spec).host_inputs
        return mismatch(program, schedule.build, host_inputs, schedule.config)

    @_failure_as_result
    def measure(self, spec: InputSpec, schedule: BuiltSchedule, best_ms: float) -> Timing:
        """A trial: check a launch, warm up, take samples, and check again if it may win."""
        with self._loaded_for_checking(spec, schedule) as loaded:
            metrics = loaded.check()
            first_checksums = loaded.launch_check.checksums()

            start = time.monotonic()
            warm = None
            if self._device.info.can.warms_up:
                warm = warm_up(loaded.sample, best_ms)
            sampler = Sampler()
            samples = sampler.trial(loaded.sample, best_ms, self._setup.settings.samples, warm)
            sampling_s = time.monotonic() - start

            if first_checksums:
                metrics[REPEATABLE] = float(loaded.launch_check.checksums() == first_checksums)
            timing = self._timing({schedule.id: samples}, sampler, sampling_s, metrics)
            if median(samples) <= best_ms * CLEARLY_SLOWER:
                loaded.check_timed(median(samples))
            return timing

    @_failure_as_result
    def check(
        self,
        spec: InputSpec,
        schedule: BuiltSchedule,
        repeats: int,
        on_host: bool = False,
        probes: bool = True,
    ) -> None:
        """Check `repeats` launches. `on_host` gives a second opinion to the device's check.

        More than one makes this the final's harder check. The kernel first runs on the trials'
        inputs, so that an answer kept from those is wrong. Last, with `probes`, it is probed for
        skipped work and for lost terms.
        """
        if repeats <= 1:
            with self._loaded_for_checking(spec, schedule) as loaded:
                loaded.check(on_host)
            return
        trial_inputs = self._input_cache.earlier(spec.fields)
        with self._loaded_for_checking(spec, schedule) as loaded:
            loaded.launch_on(trial_inputs)
            with adding_to_reason("; its buffers held other inputs at the launch before"):
                loaded.check(on_host)
            for _ in range(repeats - 1):
                loaded.check(on_host)
            if probes:
                loaded.check_skips_no_work(GLANCE, first_seed=spec.seed)
                loaded.check_loses_no_terms()

    @_failure_as_result
    def check_gain(
        self, spec: InputSpec, schedule: BuiltSchedule, rounds: int, seconds: float
    ) -> None:
        """Probe a schedule for skipped work, as finely as a race of this length measures."""
        with self._loaded_for_checking(spec, schedule) as loaded:
            loaded.check()
            loaded.check_skips_no_work(as_fine_as_a_race(rounds, seconds), first_seed=UNSEEN_SEEDS)

    @_failure_as_result
    def evidence(self, spec: InputSpec, schedule: BuiltSchedule, repeats: int) -> Evidence:
        """Check a captured kernel's config `repeats` times, and say which launches passed."""
        distinct_results = set()
        with self._loaded_for_checking(spec, schedule) as loaded:
            for _ in range(repeats):
                loaded.check()
                distinct_results.add(tuple(loaded.launch_check.checksums()))
            constants = loaded.checked_constants()
        return Evidence(constants, is_repeatable=len(distinct_results) == 1)

    @_failure_as_result
    def launch(self, spec: InputSpec, schedule: BuiltSchedule) -> None:
        """Launch once with no reference and no check, for a profiler."""
        inputs = self._input_cache.upload(HostInputs(self._problem, spec))
        with self._loaded(inputs, schedule) as loaded:
            loaded.launch()

    @_failure_as_result
    def race(
        self,
        spec: InputSpec,
        schedules: Sequence[BuiltSchedule],
        rounds: int,
        seconds: float,
        check: bool,
    ) -> Timing:
        """Time each schedule once a round, for `rounds` rounds or until `seconds` have passed.

        A race is sent in batches. `check` marks the first, in which every schedule is checked.
        Later batches check only the schedules that are near the lead. A batch's checks and warm-up
        cost several rounds, so the first takes all the rounds that every race needs.
        """
        if check:
            self._race_clocks = {}
        with ExitStack() as stack:
            racers = []
            for schedule in schedules:
                racers.append(stack.enter_context(self._loaded_for_checking(spec, schedule)))
            self._ready_for_race(racers, check)
            start = time.monotonic()
            sampler = Sampler(self._race_clocks)
            least_rounds = LEAST_ROUNDS if check else 1
            samples = self._run_rounds(racers, sampler, rounds, seconds, least_rounds)
            timing = self._timing(samples, sampler, time.monotonic() - start, {})
            _check_timed_launches(racers, samples, only_leaders=not check)
            return timing

    def baseline(self, spec: InputSpec) -> Baseline | None:
        """The median time of what the user would call in place of the kernel."""
        if self._problem.baseline is None:
            return None
        # This import loads other kinds of device than the runner's own.
        from ktui.bench.timing.baseline import time_baseline

        host_inputs = self._input_cache.get(spec).host_inputs
        return time_baseline(host_inputs, self._device, self._selector, self._setup.settings)

    @_failure_as_result
    def peaks(self) -> Peaks | None:
        """Measure the device's peak arithmetic rate and bandwidth, if it can."""
        deadline.current.expect(self._setup.settings.compile_timeout_s)
        return self._device.peaks()

    def _ready_for_race(self, racers: list[LoadedSchedule], check: bool) -> None:
        for racer in racers:
            if check:
                racer.check()
            else:
                racer.launch()
        # This comes after all the checks, since a GPU idles during those and its clock falls.
        if self._device.info.can.warms_up:
            for racer in racers:
                raise_clock(racer.sample)

    def _run_rounds(
        self,
        racers: list[LoadedSchedule],
        sampler: Sampler,
        rounds: int,
        seconds: float,
        least_rounds: int,
    ) -> dict[str, list[float]]:
        """Each racer's samples, by id. The racers go in a new order in each round."""
        samples: dict[str, list[float]] = {racer.id: [] for racer in racers}
        order = list(racers)
        end_s = time.monotonic() + seconds
        for done in range(1, rounds + 1):
            self._race_rng.shuffle(order)
            for racer in order:
                samples[racer.id].append(sampler.take(racer.sample, racer.id))
            if done >= least_rounds and time.monotonic() > end_s:
                break
        return samples

    def _timing(
        self,
        samples: dict[str, list[float]],
        sampler: Sampler,
        sampling_s: float,
        metrics: dict[str, float],
    ) -> Timing:
        """The samples, with what the device reports of its state just after they were taken."""
        telemetry = self._device.telemetry()
        metrics = dict(metrics)
        if telemetry.memory_bytes:
            metrics["memory_bytes"] = float(telemetry.memory_bytes)
        if telemetry.other_processes:
            metrics["other_processes"] = float(telemetry.other_processes)
        return Timing(
            samples, metrics, sampler.dropped, sampler.disturbed, telemetry, sampling_s=sampling_s
        )

    @contextmanager
    def _loaded_for_checking(
        self, spec: InputSpec, schedule: BuiltSchedule
    ) -> Iterator[LoadedSchedule]:
        """Load a schedule on the inputs of `spec`, with the results that are expected of it."""
        inputs = self._input_cache.get(spec)
        golden = spec.golden
        if golden and inputs.host_inputs.is_comparable and inputs.golden_id != golden.id:
            inputs.expected[EVERY_SCHEDULE] = self._expected_from_golden(golden, inputs)
            inputs.golden_id = golden.id
        expected = self._input_cache.expected(inputs, schedule.config)
        with self._loaded(inputs, schedule, expected) as loaded:
            yield loaded

    def _expected_from_golden(
        self, golden: BuiltSchedule, inputs: CheckedInputs
    ) -> ExpectedResults:
        """Run the default schedule or the reference kernel, whose results are the right ones."""
        golden = structs.replace(golden, id=GOLDEN)
        cache = self._input_cache

        def run_on_cached(host_inputs: HostInputs) -> dict[str, Array]:
            return self._checked_results_of(golden, inputs)

        first_run: Reference = run_on_cached
        rerun: Reference = functools.partial(self._results_of, golden)
        # A reference kernel may be slow. The default schedule is launched again in each process,
        # so that a process which another schedule has damaged cannot pass its results on.
        if golden.program is not None:
            first_run = cache.saving_results(first_run, GOLDEN)
            rerun = cache.saving_results(rerun, GOLDEN)
        values = first_run(inputs.host_inputs)
        return ExpectedResults(inputs.host_inputs, values, rerun, cache.files)

    def _checked_results_of(self, golden: BuiltSchedule, inputs: CheckedInputs) -> dict[str, Array]:
        """Launch the golden schedule, check what needs no reference, and return its results."""
        with self._loaded(inputs, golden) as loaded:
            if self._problem.verify:  # It cannot be called yet, as it needs the expected results.
                loaded.launch()
                loaded.launch_check.check_memory()
            else:
                loaded.check()
            return loaded.arguments.results()

    def _results_of(self, golden: BuiltSchedule, host_inputs: HostInputs) -> dict[str, Array]:
        """Launch the golden schedule on inputs that are not cached, and return its results."""
        inputs = self._input_cache.upload(host_inputs)
        with self._loaded(inputs, golden) as loaded:
            loaded.launch()
            results = loaded.arguments.results()
        inputs.free()
        return results

    @contextmanager
    def _loaded(
        self,
        inputs: CheckedInputs,
        schedule: BuiltSchedule,
        expected: ExpectedResults | None = None,
    ) -> Iterator[LoadedSchedule]:
        """Load a schedule, and unload it after a success or a failure that the process survives.

        After a fatal failure or any other error, the parent replaces the whole process.
        """
        # Processes that `reference` or a Python kernel's libraries start are no leftovers.
        self._children_are_expected = self._problem.can.compiles_on_call or _has_children()
        loaded = LoadedSchedule(self._setup, self._input_cache, inputs, schedule, expected)
        try:
            yield loaded
        except KernelFailure as failure:
            if not failure.fatal:
                # Closing names this schedule as the subject, but another racer may be to blame.
                culprit = _deadline_subject()
                loaded.close()
                deadline.current.expect(math.inf, culprit)
            raise
        loaded.close()


def _check_timed_launches(
    racers: list[LoadedSchedule], samples: dict[str, list[float]], only_leaders: bool
) -> None:
    """Check one timed launch of each racer, or with `only_leaders` of those near the best time."""
    medians_ms = {id: median(times_ms) for id, times_ms in samples.items() if times_ms}
    if not medians_ms:
        return
    best_ms = min(medians_ms.values())
    for racer in racers:
        is_leader = medians_ms[racer.id] <= best_ms * CLEARLY_SLOWER
        if is_leader or not only_leaders:
            racer.check_timed(medians_ms[racer.id])


def _observe_reads(problem: Problem) -> None:
    """Record what the user's code reads from now on. The engine has seen what loading it read."""

    def note_variable(name: str) -> None:
        if name.startswith(VARIABLE):
            read_journal.note(name)

    # A captured kernel has a digest of its own, of just the code that it uses.
    if problem.first_launch.is_captured:
        compiled_log.discard()
        observing.observe(note_variable)
    else:
        observing.observe(read_journal.note)


def _deadline_subject() -> str:
    """What the runner last said that it was working on, which is usually a schedule's id."""
    _, _, subject = deadline.current.read()
    return subject


def _move_deadline(seconds: float) -> None:
    deadline.current.expect(seconds, _deadline_subject())


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
