"""The process that touches the device. Whatever a kernel does to it costs one trial."""

import functools
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Concatenate, ParamSpec, TypeVar

from ktui.bench import pulse
from ktui.bench.orders import BASELINE, STANDARD, Case, Entrant, Prepared, Setup, Timing
from ktui.bench.sampling import Sampler, warm_up
from ktui.bench.stage import Stage
from ktui.bench.stages import Stages
from ktui.bench.user_code import users_fault
from ktui.bench.workload import Workload
from ktui.core.device import DeviceInfo, Peaks
from ktui.core.failure import Failure
from ktui.core.statistics import median
from ktui.devices import device_kind
from ktui.devices.protocol import Device, DeviceOptions, KernelFailure, Sample

P = ParamSpec("P")
T = TypeVar("T")
BASELINE_S, BASELINE_SAMPLES = 0.5, 30


class Scout:
    """Lists a kind's devices. It is a child of its own because even that loads the driver."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def find_devices(self) -> list[str]:
        return list(device_kind(self._setup.kind).find_devices(self._setup.source.load()))


class Loaded:
    """A schedule on the device. Each step announces its deadline, and its own name for the blame."""

    def __init__(self, device: Device, setup: Setup, stage: Stage, entrant: Entrant) -> None:
        self._stage, self._id, self._settings = stage, entrant.id, setup.settings
        self._pid, self._compiles_on_call = os.getpid(), setup.kind == "python"
        self._announce(self._settings.compile_timeout_s)
        program, fields = entrant.program or setup.program, stage.workload.case.fields
        for name in (name for k in program.launches for name in k.args or () if name not in stage.workload.arguments):
            raise KernelFailure("launch_error", f"it takes the argument {name}, which `args` no longer returns")
        self._scratch = stage.scratch(entrant.config)
        self._in_place = [a for a in (stage.arrays | self._scratch).values() if a.slot.role in ("inout", "scratch")]
        try:
            self._launcher = device.load(program, entrant.build, entrant.config, fields, stage.arguments(self._scratch))
        except KernelFailure as failure:
            if not failure.fatal:
                self._free_scratch()
            raise

    def launch(self) -> None:
        self._announce(self._settings.compile_timeout_s)
        self._stage.reset(self._scratch)
        self._announce(self._settings.compile_timeout_s if self._compiles_on_call else self._settings.timeout_s)
        self._launcher.run()
        self._compiles_on_call = False

    def check(self) -> dict[str, float]:
        self.launch()
        self._announce(self._settings.compile_timeout_s)
        return self._stage.judge(self._scratch)

    def sample(self) -> Sample:
        self._announce(self._settings.timeout_s)
        return self._launcher.time(self._restore)

    def close(self) -> None:
        self._announce(self._settings.compile_timeout_s)
        self._launcher.close()
        self._free_scratch()

    def _free_scratch(self) -> None:
        for array in self._scratch.values():
            array.free()

    def _restore(self) -> None:
        for array in self._in_place:
            array.restore()

    def _announce(self, seconds: float) -> None:
        if os.getpid() != self._pid:  # The kernel forked, and this is its copy of us.
            os._exit(0)
        pulse.current.expect(seconds, self._id)


def _failure_as_result(
    method: Callable[Concatenate["Runner", P], T],
) -> Callable[Concatenate["Runner", P], T | Failure]:
    @functools.wraps(method)
    def wrapped(self: "Runner", /, *args: P.args, **kwargs: P.kwargs) -> T | Failure:
        try:
            return method(self, *args, **kwargs)
        except KernelFailure as failure:
            fatal = failure.fatal or self._has_strays()
            return Failure(failure.status, failure.reason, failure.log, pulse.current.read()[2], fatal)

    return wrapped


class Runner:
    def __init__(self, setup: Setup, selector: str) -> None:
        self._setup, self._problem = setup, setup.source.load()
        options = DeviceOptions(setup.settings.cold, setup.settings.seed)
        self._device: Device = device_kind(setup.kind).open_device(self._problem, selector, options)
        self._stages = Stages(self._problem, self._device, setup.scratch)
        self._needs_warming = self._device.info.timing not in ("recorded", "synthetic")
        self._had_children = False
        self._order = random.Random(setup.settings.seed)

    def info(self) -> DeviceInfo:
        return self._device.info

    def prepare(self, case: Case) -> Prepared:
        stage = self._stages.get(case)
        moments = [moment for answer in stage.answers.values() for moment in answer.moments()]
        return Prepared(stage.workload.digest(), moments, bool(stage.workload.results))

    @_failure_as_result
    def measure(self, case: Case, entrant: Entrant, best_ms: float) -> Timing:
        stage, sampler = self._stage(case), Sampler()
        with self._loaded(stage, entrant) as loaded:
            metrics = loaded.check()
            if self._needs_warming:
                warm_up(loaded.sample, best_ms)
            samples = sampler.trial(loaded.sample, best_ms, self._setup.settings.samples)
            return self._timing({entrant.id: samples}, sampler, metrics)

    @_failure_as_result
    def check(self, case: Case, entrant: Entrant, repeats: int) -> None:
        with self._loaded(self._stage(case), entrant) as loaded:
            for _ in range(repeats):
                loaded.check()

    @_failure_as_result
    def launch(self, case: Case, entrant: Entrant) -> None:
        """Once, with no reference and no check, for a profiler."""
        with self._loaded(Stage(self._device, Workload(self._problem, case)), entrant) as loaded:
            loaded.launch()

    @_failure_as_result
    def race(self, case: Case, entrants: Sequence[Entrant], rounds: int, seconds: float, check: bool) -> Timing:
        """Time each entrant once a round, in a new order each time, for `rounds` or until `seconds` have passed."""
        stage, sampler = self._stage(case), Sampler()
        samples: dict[str, list[float]] = {entrant.id: [] for entrant in entrants}
        with ExitStack() as stack:
            field = [(entrant.id, stack.enter_context(self._loaded(stage, entrant))) for entrant in entrants]
            for _, loaded in field:
                (loaded.check if check else loaded.launch)()
                if self._needs_warming:
                    loaded.sample()
            deadline = time.monotonic() + seconds
            for _ in range(rounds):
                self._order.shuffle(field)
                for id, loaded in field:
                    samples[id].append(sampler.take(loaded.sample))
                if time.monotonic() > deadline:
                    break
            return self._timing(samples, sampler, {})

    def baseline(self, case: Case) -> float | None:
        """The median time of what the user would call instead, by the host's clock."""
        if self._problem.baseline is None:
            return None
        call, samples = self._stages.get(case).workload.bind(self._problem.baseline), list[float]()
        with users_fault(BASELINE), pulse.expecting(self._setup.settings.compile_timeout_s, BASELINE):
            call()
            while len(samples) < 3 or (sum(samples) < BASELINE_S * 1000 and len(samples) < BASELINE_SAMPLES):
                start = time.perf_counter()
                call()
                samples.append((time.perf_counter() - start) * 1000)
        return median(samples)

    @_failure_as_result
    def peaks(self) -> Peaks | None:
        pulse.current.expect(self._setup.settings.compile_timeout_s)
        return self._device.peaks()

    def _stage(self, case: Case) -> Stage:
        stage = self._stages.get(case)
        # Those of `reference` are no kernel's; and a Python kernel's libraries keep compilers of their own running.
        self._had_children = self._setup.kind == "python" or _has_children()
        if case.standard and stage.workload.results and not stage.answers:
            standard = Entrant(STANDARD, case.standard.config, case.standard.build)
            with self._loaded(stage, standard) as loaded:
                loaded.check()
                self._stages.expect(stage, {name: stage.arrays[name].read().copy() for name in stage.workload.results})
        return stage

    @contextmanager
    def _loaded(self, stage: Stage, entrant: Entrant) -> Iterator[Loaded]:
        loaded = Loaded(self._device, self._setup, stage, entrant)
        try:
            yield loaded
        except KernelFailure as failure:
            if not failure.fatal:
                culprit = pulse.current.read()[2]
                loaded.close()
                pulse.current.expect(math.inf, culprit)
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
