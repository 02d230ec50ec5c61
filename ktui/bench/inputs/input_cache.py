"""The workloads that a runner keeps ready, so that inputs are made and uploaded once and references computed once."""

import contextlib
import time
from pathlib import Path

import numpy as np

from ktui.bench.checking.reference import Expected, call_reference, reference_knobs
from ktui.bench.inputs.arrays import Array
from ktui.bench.inputs.device_inputs import DeviceInputs
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.protocol import ARGS, REFERENCE, InputSpec
from ktui.core.problem.problem import Problem
from ktui.core.schedule import Config, describe
from ktui.devices import compile_cache
from ktui.devices.protocol import Device
from ktui.process import deadline

MOST_BYTES = 4 * 2**30
SLOW_REFERENCE_S = 0.3
MOST_VARIANTS = 8
"""Answers kept for a reference that depends on knobs."""


class InputCache:
    def __init__(self, problem: Problem, device: Device, scratch: str) -> None:
        self._problem, self._device, self._scratch = problem, device, scratch
        self._room_bytes = min(device.info.memory_bytes // 4 or MOST_BYTES, MOST_BYTES)
        self._ready: dict[str, DeviceInputs] = {}

    def get(self, case: InputSpec) -> DeviceInputs:
        key = _key(case)
        if (stage := self._ready.pop(key, None)) is None:
            while sum(other.size_bytes for other in self._ready.values()) > self._room_bytes:
                self._ready.pop(next(iter(self._ready))).free()
            with deadline.expecting(deadline.SLOW_WORK_S, ARGS):
                workload = HostInputs(self._problem, case)
            stage = DeviceInputs(self._device, workload, self._make_room)
        self._ready[key] = stage
        return stage

    def expected(self, stage: DeviceInputs, config: Config) -> Expected | None:
        """What a schedule's results should be; None until the standard has run, or where nothing says."""
        workload = stage.workload
        variant = describe({knob: config[knob] for knob in sorted(reference_knobs(workload))})
        if variant not in stage.expected and callable(self._problem.reference):
            if len(stage.expected) >= MOST_VARIANTS:
                del stage.expected[next(iter(stage.expected))]
            with deadline.expecting(deadline.SLOW_WORK_S, REFERENCE):
                stage.expected[variant] = Expected(workload, config, self._reference(workload, config, variant))
        return stage.expected.get(variant)

    def _make_room(self) -> bool:
        freed = [stage.checks.copies.free() for stage in self._ready.values()]
        return any(freed)

    def _reference(self, workload: HostInputs, config: Config, variant: str) -> dict[str, Array]:
        if not self._scratch:
            return call_reference(workload, config)
        # The digest guards against an `args` that ignores its generator and gives each runner other inputs.
        digest = compile_cache.digest(_key(workload.spec), variant, workload.digest())
        saved = Path(self._scratch, f"reference-{digest}.npz")
        with contextlib.suppress(Exception), np.load(saved) as arrays:
            return {str(name): arrays[f"arr_{index}"] for index, name in enumerate(arrays["names"])}
        start = time.monotonic()
        expected = call_reference(workload, config)
        portable = all(values.dtype.kind in "biufc" for values in expected.values())
        if time.monotonic() - start > SLOW_REFERENCE_S and portable:
            try:
                np.savez(saved, *expected.values(), names=list(expected))
            except OSError:
                saved.unlink(missing_ok=True)
        return expected


def _key(case: InputSpec) -> str:
    return compile_cache.digest(case.fields, case.seed, case.stress)
