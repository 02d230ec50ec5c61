"""A workload's arguments on the device, and the verdict on what a kernel did to them."""

from collections.abc import Callable
from typing import Any

from ktui.bench.checking.accuracy import judge_alone
from ktui.bench.checking.compare_on_device import DeviceChecks, Findings
from ktui.bench.checking.guard_bands import Guarded
from ktui.bench.checking.reference import Expected, call_verify
from ktui.bench.inputs.arrays import Array, Slot
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.core.errors import DeviceError, InputError
from ktui.core.problem.arguments import Alias, Output, Scratch
from ktui.core.schedule import Config
from ktui.core.states import Status
from ktui.devices.protocol import Device, KernelFailure


class DeviceInputs:
    """The arrays that all schedules share. Inputs are uploaded once, and restored from a second copy on the device."""

    def __init__(self, device: Device, workload: HostInputs, make_room: Callable[[], bool] = lambda: False) -> None:
        """`make_room` frees device memory that other stages can do without, and says whether there was any."""
        self.device, self.workload, self._make_room = device, workload, make_room
        self.expected: dict[str, Expected] = {}
        """By the values of the knobs that the reference depends on; most depend on none."""
        self.checks = DeviceChecks(device)
        self.arrays = {name: self.place(name, slot, i) for i, (name, slot) in enumerate(workload.slots.items())}
        self.checks.watch(self.arrays.values())

    @property
    def size_bytes(self) -> int:
        arrays = sum(slot.size_bytes * (1 if slot.memory is None else 2) for slot in self.workload.slots.values())
        return arrays + self.checks.copies.size_bytes

    def place(self, name: str, slot: Slot, index: int) -> Guarded:
        """Put an array on the device, if need be in the place of expected values."""
        try:
            return Guarded(self.device, name, slot, index)
        except DeviceError:
            if not any([self.checks.copies.free(), self._make_room()]):
                raise
        return Guarded(self.device, name, slot, index)

    def free_unused(self) -> None:
        """Free the device's copies of answers that are no longer among those expected."""
        answers = [answer for expected in self.expected.values() for answer in expected.answers.values()]
        self.checks.copies.free(keep=[*answers, *self.arrays.values()])

    def free(self) -> None:
        self.checks.copies.free()
        for array in self.arrays.values():
            array.free()


class ScheduleArguments:
    """One schedule's arguments: the stage's arrays, and the buffers and scalars that depend on its knobs."""

    def __init__(self, stage: DeviceInputs, config: Config, expected: Expected | None = None) -> None:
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
                    self._own[name] = stage.place(name, resolved, index)
            except (DeviceError, InputError) as error:
                what = "the scratch buffer" if isinstance(value, Scratch) else "the argument"
                raise KernelFailure(Status.LAUNCH_ERROR, f"cannot make {what} {name}; {error}", fatal=True) from None
        self._arrays = stage.arrays | self._own
        for name, value in given.items():
            if isinstance(self.values[name], Slot):
                self.values[name] = self._arrays[value.name if isinstance(value, Alias) else name].placed
        self._in_place = [array for array in self._arrays.values() if array.slot.role in ("inout", "scratch")]

    def reset(self) -> None:
        """Before a launch that is to be checked."""
        checks = self._stage.checks
        checks.prepare(self._arrays.values(), self._answers)
        for name, array in self._arrays.items():
            answer = self._answers.get(name) if array.slot.role == "output" else None
            array.reset(None if answer is None or checks.can_poison(answer) else answer.poison())
            if answer and checks.can_poison(answer):
                checks.poison(array, answer)

    def restore(self) -> None:
        """Before a launch that is to be timed."""
        for array in self._in_place:
            array.restore()

    def results(self) -> dict[str, Array]:
        return {name: self._arrays[name].read().copy() for name in self._stage.workload.results}

    def check_memory(self, on_host: bool) -> None:
        """Raises KernelFailure where the kernel wrote to anything but its results and scratch buffers."""
        self._check_memory(Findings() if on_host else self._stage.checks.examine(self._arrays.values(), {}))

    def judge(self, on_host: bool) -> dict[str, float]:
        """The largest errors of a right result. Raises KernelFailure for a wrong one.

        `on_host` has the host compare, even where the device could.
        """
        workload, errors = self._stage.workload, dict[str, float]()
        results = {} if workload.problem.verify else {name: self._answers.get(name) for name in workload.results}
        findings = Findings() if on_host else self._stage.checks.examine(self._arrays.values(), results)
        self._check_memory(findings)
        if workload.problem.verify:
            if reason := call_verify(workload, self._config, self.results(), self._expected):
                raise KernelFailure(Status.WRONG, reason)
            return errors
        for name, answer in results.items():
            if (verdict := findings.verdicts.get(name)) is None:
                actual = self._arrays[name].read()
                verdict = answer.judge(actual) if answer else judge_alone(name, actual)
            if verdict.reason:
                raise KernelFailure(Status.WRONG, verdict.reason)
            if answer:
                errors["max_abs_error"] = max(errors.get("max_abs_error", 0.0), verdict.max_abs_error)
                errors["max_rel_error"] = max(errors.get("max_rel_error", 0.0), verdict.max_rel_error)
        return errors

    def free(self) -> None:
        for array in self._own.values():
            array.free()
        self._stage.free_unused()

    def _check_memory(self, findings: Findings) -> None:
        """The host looks at whatever the device has not found to be in order."""
        for name, array in self._arrays.items():
            if name not in findings.whole_bands:
                array.check_bands(self._stage.device.info.on_host)
        for name, array in self._arrays.items():
            if within := findings.changes.get(name, array.body):
                array.check_unchanged(within)
