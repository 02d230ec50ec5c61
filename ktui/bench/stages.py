"""The workloads that a runner keeps ready, so that inputs are made and uploaded once and references computed once."""

import contextlib
import time
from pathlib import Path

import numpy as np

from ktui.bench import pulse
from ktui.bench.answer import Answer
from ktui.bench.orders import ARGS, REFERENCE, Case
from ktui.bench.stage import Stage
from ktui.bench.workload import Array, Workload
from ktui.core.problem import Problem
from ktui.devices import cache
from ktui.devices.protocol import Device

MOST_BYTES = 4 * 2**30
SLOW_REFERENCE_S = 0.3


class Stages:
    def __init__(self, problem: Problem, device: Device, scratch: str) -> None:
        self._problem, self._device, self._scratch = problem, device, scratch
        self._room_bytes = min(device.info.memory_bytes // 4 or MOST_BYTES, MOST_BYTES)
        self._ready: dict[str, Stage] = {}

    def get(self, case: Case) -> Stage:
        key = cache.digest(case.fields, case.seed, case.stress)
        if (stage := self._ready.pop(key, None)) is None:
            while sum(other.size_bytes for other in self._ready.values()) > self._room_bytes:
                self._ready.pop(next(iter(self._ready))).free()
            with pulse.expecting(pulse.SLOW_WORK_S, ARGS):
                workload = Workload(self._problem, case)
            with pulse.expecting(pulse.SLOW_WORK_S, REFERENCE):
                expected = self._reference(workload, key) if self._problem.reference else {}
            stage = Stage(self._device, workload)
            self.expect(stage, expected)
        self._ready[key] = stage
        return stage

    def expect(self, stage: Stage, expected: dict[str, Array]) -> None:
        rtol, atol = self._problem.rtol, self._problem.atol
        if stage.workload.case.stress == "large":
            atol = None  # The user's was chosen for inputs of ordinary size.
        for name, values in expected.items():
            stage.answers[name] = Answer(name, values, stage.workload.results[name].dtype, rtol, atol)

    def _reference(self, workload: Workload, key: str) -> dict[str, Array]:
        if not self._scratch:
            return workload.reference()
        # The digest guards against an `args` that ignores its generator and gives each runner other inputs.
        saved = Path(self._scratch, f"reference-{key}-{workload.digest()}.npz")
        with contextlib.suppress(Exception), np.load(saved) as arrays:
            return {name: arrays[f"arr_{index}"] for index, name in enumerate(workload.results)}
        start = time.monotonic()
        expected = workload.reference()
        portable = all(values.dtype.kind in "biufc" for values in expected.values())
        if time.monotonic() - start > SLOW_REFERENCE_S and portable:
            try:
                np.savez(saved, *expected.values())
            except OSError:
                saved.unlink(missing_ok=True)
        return expected
