"""The process that touches the device. Whatever a kernel does to it costs one trial."""

import functools
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Concatenate, ParamSpec, TypeVar

from msgspec import structs

from ktui.bench.checking.reference import Expected, reference_knobs
from ktui.bench.inputs.device_inputs import DeviceInputs, ScheduleArguments
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.inputs.input_cache import InputCache
from ktui.bench.inputs.parameter_check import mismatch, with_passed_arguments
from ktui.bench.protocol import STANDARD, BuiltSchedule, InputSpec, Prepared, RunnerSetup, Timing
from ktui.bench.timing.samples import Sampler, raise_clock, warm_up
from ktui.core.device_info import Baseline, DeviceInfo, Peaks
from ktui.core.failure import Failure
from ktui.core.states import Status
from ktui.devices import device_kind
from ktui.devices.protocol import DeviceOptions, KernelFailure, Sample
from ktui.process import deadline

P = ParamSpec("P")
T = TypeVar("T")


class DeviceLister:
    """Lists a kind's devices. It is a child of its own because even that loads the driver."""

    def __init__(self, setup: RunnerSetup) -> None:
        self._setup = setup

    def find_devices(self) -> list[str]:
        return device_kind(self._setup.kind).find_devices(self._setup.source.load())


class LoadedSchedule:
    """A schedule on the device. Each step announces its deadline, and its own name for the blame."""

    def __init__(
        self, setup: RunnerSetup, stage: DeviceInputs, entrant: BuiltSchedule, expected: Expected | None
    ) -> None:
        self._id, self._settings = entrant.id, setup.settings
        self._pid, self._first_s = os.getpid(), self._settings.timeout_s
        if stage.device.info.can.compiles_on_call or (entrant.id == STANDARD and entrant.program):
            # A Python kernel may compile when it is first called, and a reference kernel may be far slower than any.
            self._first_s = max(self._first_s, self._settings.compile_timeout_s)
        self._announce(self._settings.compile_timeout_s)
        program, fields = entrant.program or setup.program, stage.workload.fields
        self.arguments = ScheduleArguments(stage, entrant.config, expected)
        try:
            if reason := mismatch(program, entrant.build, stage.workload, entrant.config):
                raise KernelFailure(Status.LAUNCH_ERROR, reason)
            program = with_passed_arguments(program, entrant.build, stage.workload)
            self._launcher = stage.device.load(program, entrant.build, entrant.config, fields, self.arguments.values)
        except KernelFailure as failure:
            if not failure.fatal:
                self.arguments.free()
            raise

    def launch(self) -> None:
        self._announce(self._settings.compile_timeout_s)
        self.arguments.reset()
        self._announce(self._first_s)
        self._launcher.run()
        self._first_s = self._settings.timeout_s
        self._announce(self._settings.compile_timeout_s)

    def check(self, on_host: bool = False) -> dict[str, float]:
        self.launch()
        try:
            return self.arguments.judge(on_host)
        finally:
            self._announce(self._settings.compile_timeout_s)  # The user's `verify` ran under its own name.

    def sample(self) -> Sample:
        self._announce(self._settings.timeout_s)
        return self._launcher.time(self.arguments.restore)

    def close(self) -> None:
        self._announce(self._settings.compile_timeout_s)
        self._launcher.close()
        self.arguments.free()

    def _announce(self, seconds: float) -> None:
        if os.getpid() != self._pid:  # The kernel forked, and this is its copy of us.
            os._exit(0)
        deadline.current.expect(seconds, self._id)


def _failure_as_result(
    method: Callable[Concatenate["Runner", P], T],
) -> Callable[Concatenate["Runner", P], T | Failure]:
    @functools.wraps(method)
    def wrapped(self: "Runner", /, *args: P.args, **kwargs: P.kwargs) -> T | Failure:
        try:
            return method(self, *args, **kwargs)
        except KernelFailure as failure:
            fatal = failure.fatal or self._has_strays()
            return Failure(failure.status, failure.reason, failure.log, deadline.current.read()[2], fatal)

    return wrapped


class Runner:
    def __init__(self, setup: RunnerSetup, selector: str) -> None:
        self._setup, self._problem, self._selector = setup, setup.source.load(), selector
        options = DeviceOptions(setup.settings.cold, setup.settings.seed)
        self._device = device_kind(setup.kind).open_device(self._problem, selector, options)
        self._stages = InputCache(self._problem, self._device, setup.scratch)
        self._needs_warming = self._device.info.timing not in ("recorded", "synthetic")
        self._had_children = False
        self._order = random.Random(setup.settings.seed)
        self._race_clocks: dict[str, float] = {}

    def info(self) -> DeviceInfo:
        return self._device.info

    def prepare(self, case: InputSpec) -> Prepared:
        stage, problem = self._stages.get(case), self._problem
        workload = stage.workload
        config = problem.some_configs(1, fields=case.fields)[0] if reference_knobs(workload) else {}
        expected = self._stages.expected(stage, config)
        # A change to the space may pick another schedule, whose answer says nothing of a change to the reference.
        moments = expected.moments() if expected and not config else []
        knobs = sorted(workload.argument_knobs)
        return Prepared(workload.digest(), moments, workload.is_comparable, workload.warnings, knobs)

    def mismatch(self, case: InputSpec, entrant: BuiltSchedule) -> str:
        """Why the arguments do not suit the schedule's kernels; empty if they do."""
        program = entrant.program or self._setup.program
        return mismatch(program, entrant.build, self._stages.get(case).workload, entrant.config)

    @_failure_as_result
    def measure(self, case: InputSpec, entrant: BuiltSchedule, best_ms: float) -> Timing:
        stage, sampler = self._stage(case), Sampler()
        with self._loaded(stage, entrant) as loaded:
            metrics = loaded.check()
            if self._needs_warming:
                warm_up(loaded.sample, best_ms)
            samples = sampler.trial(loaded.sample, best_ms, self._setup.settings.samples)
            return self._timing({entrant.id: samples}, sampler, metrics)

    @_failure_as_result
    def check(self, case: InputSpec, entrant: BuiltSchedule, repeats: int) -> None:
        """The host compares, as a second opinion to the device's in a trial."""
        with self._loaded(self._stage(case), entrant) as loaded:
            for _ in range(repeats):
                loaded.check(on_host=True)

    @_failure_as_result
    def launch(self, case: InputSpec, entrant: BuiltSchedule) -> None:
        """Once, with no reference and no check, for a profiler."""
        stage = DeviceInputs(self._device, HostInputs(self._problem, case))
        with self._loaded(stage, entrant, checked=False) as loaded:
            loaded.launch()

    @_failure_as_result
    def race(
        self, case: InputSpec, entrants: Sequence[BuiltSchedule], rounds: int, seconds: float, check: bool
    ) -> Timing:
        """Time each entrant once a round, in a new order each time, for `rounds` or until `seconds` have passed."""
        if check:  # The first batch of a race.
            self._race_clocks = {}
        stage, sampler = self._stage(case), Sampler(self._race_clocks)
        samples: dict[str, list[float]] = {entrant.id: [] for entrant in entrants}
        with ExitStack() as stack:
            field = [(entrant.id, stack.enter_context(self._loaded(stage, entrant))) for entrant in entrants]
            for _, loaded in field:
                (loaded.check if check else loaded.launch)()
            for _, loaded in field if self._needs_warming else ():  # After the checks, during which a GPU idles.
                raise_clock(loaded.sample)
            until = time.monotonic() + seconds
            for _ in range(rounds):
                self._order.shuffle(field)
                for id, loaded in field:
                    samples[id].append(sampler.take(loaded.sample, id))
                if time.monotonic() > until:
                    break
            return self._timing(samples, sampler, {})

    def baseline(self, case: InputSpec) -> Baseline | None:
        """The median time of what the user would call instead."""
        if self._problem.baseline is None:
            return None
        from ktui.bench.timing.baseline import time_baseline  # It imports other kinds of device than this runner's.

        return time_baseline(self._stages.get(case).workload, self._device, self._selector, self._setup.settings)

    @_failure_as_result
    def peaks(self) -> Peaks | None:
        deadline.current.expect(self._setup.settings.compile_timeout_s)
        return self._device.peaks()

    def _stage(self, case: InputSpec) -> DeviceInputs:
        stage = self._stages.get(case)
        if case.standard and stage.workload.is_comparable and not stage.expected:
            standard = structs.replace(case.standard, id=STANDARD)
            with self._loaded(stage, standard, checked=False) as loaded:
                if self._problem.verify:
                    loaded.launch()
                    loaded.arguments.check_memory(on_host=True)
                else:
                    loaded.check(on_host=True)
                stage.expected[""] = Expected(stage.workload, standard.config, loaded.arguments.results())
        return stage

    @contextmanager
    def _loaded(self, stage: DeviceInputs, entrant: BuiltSchedule, checked: bool = True) -> Iterator[LoadedSchedule]:
        expected = self._stages.expected(stage, entrant.config) if checked else None
        # Those of `reference` are no kernel's; and a Python kernel's libraries keep compilers of their own running.
        self._had_children = self._problem.can.compiles_on_call or _has_children()
        loaded = LoadedSchedule(self._setup, stage, entrant, expected)
        try:
            yield loaded
        except KernelFailure as failure:
            if not failure.fatal:
                culprit = deadline.current.read()[2]
                loaded.close()
                deadline.current.expect(math.inf, culprit)
            raise
        loaded.close()

    def _timing(self, samples: dict[str, list[float]], sampler: Sampler, metrics: dict[str, float]) -> Timing:
        telemetry = self._device.telemetry()
        seen = {"memory_bytes": telemetry.memory_bytes, "other_processes": telemetry.other_processes}
        metrics = metrics | {name: float(value) for name, value in seen.items() if value}
        return Timing(samples, metrics, sampler.dropped, sampler.disturbed, telemetry, self._has_strays())

    def _has_strays(self) -> bool:
        return not self._had_children and _has_children()


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
