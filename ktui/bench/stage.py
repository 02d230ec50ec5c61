"""A workload's arguments on the device, and the verdict on what a kernel did to them."""

from typing import Any

from ktui.bench.answer import judge_alone
from ktui.bench.arrays import Array, Slot
from ktui.bench.guarded import Guarded
from ktui.bench.reference import Expected, call_verify
from ktui.bench.workload import Workload
from ktui.core.arguments import Alias, Output, Scratch
from ktui.core.errors import DeviceError, InputError
from ktui.core.schedule import Config
from ktui.devices.protocol import Device, KernelFailure


class Stage:
    """The arrays that all schedules share. Inputs are uploaded once, and restored from a second copy on the device."""

    def __init__(self, device: Device, workload: Workload) -> None:
        self.device, self.workload = device, workload
        self.expected: dict[str, Expected] = {}
        """By the values of the knobs that the reference depends on; most depend on none."""
        self.arrays = {name: Guarded(device, name, slot, i) for i, (name, slot) in enumerate(workload.slots.items())}
        self.size_bytes = sum(slot.size_bytes * (1 if slot.memory is None else 2) for slot in workload.slots.values())

    def free(self) -> None:
        for array in self.arrays.values():
            array.free()


class Arguments:
    """One schedule's arguments: the stage's arrays, and the buffers and scalars that depend on its knobs."""

    def __init__(self, stage: Stage, config: Config, expected: Expected | None = None) -> None:
        self._stage, self._config, self._expected = stage, config, expected
        self._answers = expected.answers if expected else {}
        self._own: dict[str, Guarded] = {}
        self.values: dict[str, Any] = {}
        """In call order, as a device takes them."""
        given = stage.workload.arguments
        for index, (name, value) in enumerate(given.items(), len(stage.arrays)):
            try:
                self.values[name] = resolved = stage.workload.resolve(name, config)
                if isinstance(value, Scratch | Output):
                    self._own[name] = Guarded(stage.device, name, resolved, index)
            except (DeviceError, InputError) as error:
                what = "the scratch buffer" if isinstance(value, Scratch) else "the argument"
                raise KernelFailure("launch_error", f"cannot make {what} {name}; {error}", fatal=True) from None
        self._arrays = stage.arrays | self._own
        for name, value in given.items():
            if isinstance(self.values[name], Slot):
                self.values[name] = self._arrays[value.name if isinstance(value, Alias) else name].placed
        self._in_place = [array for array in self._arrays.values() if array.slot.role in ("inout", "scratch")]

    def reset(self) -> None:
        """Before a launch that is to be checked."""
        for name, array in self._arrays.items():
            array.reset(self._answers[name].poison() if name in self._answers else None)

    def restore(self) -> None:
        """Before a launch that is to be timed."""
        for array in self._in_place:
            array.restore()

    def results(self) -> dict[str, Array]:
        return {name: self._arrays[name].read().copy() for name in self._stage.workload.results}

    def check_memory(self, on_host: bool) -> None:
        """Raises KernelFailure where the kernel wrote to anything but its results and scratch buffers."""
        for array in self._arrays.values():
            array.check_bands(self._stage.device.info.on_host)
        for array in self._arrays.values():
            array.check_unchanged()

    def judge(self, on_host: bool) -> dict[str, float]:
        """The largest errors of a right result. Raises KernelFailure for a wrong one.

        `on_host` has the host compare, even where the device could.
        """
        self.check_memory(on_host)
        workload, errors = self._stage.workload, dict[str, float]()
        if workload.problem.verify:
            if reason := call_verify(workload, self._config, self.results(), self._expected):
                raise KernelFailure("wrong", reason)
            return errors
        for name in workload.results:
            actual, answer = self._arrays[name].read(), self._answers.get(name)
            verdict = answer.judge(actual) if answer else judge_alone(name, actual)
            if verdict.reason:
                raise KernelFailure("wrong", verdict.reason)
            if answer:
                errors["max_abs_error"] = max(errors.get("max_abs_error", 0.0), verdict.max_abs_error)
                errors["max_rel_error"] = max(errors.get("max_rel_error", 0.0), verdict.max_rel_error)
        return errors

    def free(self) -> None:
        for array in self._own.values():
            array.free()
