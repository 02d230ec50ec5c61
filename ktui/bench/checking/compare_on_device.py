"""Checking a launch on the device, where that offers a checker. Whatever is not settled here is left to the host.

A stray write can land in the device's copies of the inputs and the expected values. So each has a checksum, which is
confirmed whenever the copy is relied on, and a damaged one is replaced from the host's.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ktui.bench.checking.accuracy import ExpectedOutput, Verdict, verdict_alone
from ktui.bench.checking.device_copies import Copies, Sealed
from ktui.bench.checking.guard_bands import Guarded
from ktui.bench.checking.result_layout import Part, parts
from ktui.bench.inputs.arrays import Array, is_float
from ktui.core.errors import DeviceError
from ktui.devices.checker_protocol import CheckableBuffer, Checker, Tally, Target
from ktui.devices.protocol import Device

WHOLE = 0
"""The part of an answer that holds all its values. For an integer output, the poison is made from the same copy."""
STRUCTS, GAPS = "structs", "gaps"
Results = Mapping[str, ExpectedOutput | None]


@dataclass
class Findings:
    """By the arrays' names. What is missing is unknown."""

    whole_bands: set[str] = field(default_factory=set)
    changes: dict[str, range] = field(default_factory=dict)
    """The part of its buffer in which bytes changed that should not have; empty where none did."""
    verdicts: dict[str, Verdict] = field(default_factory=dict)


class DeviceChecks:
    """For one stage. A check waits for the device twice: once before the launch, and once after it."""

    def __init__(self, device: Device) -> None:
        self._device, self.copies = device, Copies(device)
        self._checker: Checker | None = None
        self._asked = False
        self._pristine: dict[Guarded, Sealed] = {}

    def watch(self, arrays: Collection[Guarded]) -> None:
        """Take the checksums of the arrays' second copies, before any kernel runs."""
        with self._or_the_host():
            if checker := self._checker_of(arrays):
                self._pristine = {a: Sealed.of(checker, a.pristine, a.size_bytes) for a in arrays if a.pristine}

    def prepare(self, arrays: Collection[Guarded], answers: Mapping[str, ExpectedOutput]) -> None:
        """Repair what a reset copies from, which any earlier launch may have damaged, a timed one too."""
        with self._or_the_host():
            if not (checker := self._checker_of(arrays)):
                return
            integers = [answers[a.name] for a in arrays if a.name in answers and a.slot.role == "output"]
            integers = [answer for answer in integers if answer.exact]
            held = [copy for answer in integers for copy in self.copies.held(answer, _poison_part(answer)) or ()]
            inputs = {array: copy.intact(checker) for array, copy in self._pristine.items()}
            if not _all_intact(checker, held):
                self.copies.free()
            for array, intact in inputs.items():
                if not intact():
                    array.upload()
            for answer in integers:
                self.copies.get(checker, answer, _poison_part(answer), partial(_values, answer))

    def can_poison(self, answer: ExpectedOutput) -> bool:
        """Whether `prepare` found room for what this output's poison is made from."""
        return answer.exact and self.copies.held(answer, _poison_part(answer)) is not None

    def poison(self, array: Guarded, answer: ExpectedOutput) -> None:
        copies = self.copies.held(answer, _poison_part(answer))
        with self._or_the_host():
            if self._checker and copies:
                self._checker.write_flipped(array.buffer, array.body, copies[0].buffer)
                return
        array.reset(answer.poison())

    def examine(self, arrays: Collection[Guarded], results: Results) -> Findings:
        """Check bands, inputs and `results` after a launch. A result with no expected values is checked for NaNs."""
        with self._or_the_host():
            if checker := self._checker:
                return self._examine(checker, arrays, results)
        return Findings()

    def _examine(self, checker: Checker, arrays: Collection[Guarded], results: Results) -> Findings:
        used: list[Sealed] = []
        verdicts = {a.name: self._judge(checker, a, results[a.name], used) for a in arrays if a.name in results}
        changes = {a.name: self._changes(checker, a, used) for a in arrays if a.has_fixed_bytes}
        bands = {a.name: [checker.differs(a.buffer, band, a.word) for band in a.bands] for a in arrays}
        if not _all_intact(checker, used):
            self.copies.free()  # The next reset repairs the inputs.
            return Findings()
        return Findings(
            {name for name, sides in bands.items() if not any(differs() for differs in sides)},
            {name: span() for name, span in changes.items() if span},
            {name: verdict() for name, verdict in verdicts.items() if verdict},
        )

    def _changes(self, checker: Checker, array: Guarded, used: list[Sealed]) -> Callable[[], range] | None:
        mask = None
        if array.slot.role != "input":
            if not (gaps := self.copies.get(checker, array, GAPS, partial(_gaps, array))):
                return None
            used += gaps
            mask = gaps[0].buffer
        used.append(original := self._pristine[array])
        return checker.changes(array.buffer, array.body, original.buffer, mask)

    def _judge(
        self, checker: Checker, array: Guarded, answer: ExpectedOutput | None, used: list[Sealed]
    ) -> Callable[[], Verdict] | None:
        if answer is None and not is_float(array.slot.dtype):
            return Verdict
        found, tallies = list(parts(array.placed, answer)), list[Callable[[], Tally]]()
        if not all(checker.can_tally(part.elements) for part in found):
            return None
        for index, part in enumerate(found):
            if (copies := self.copies.get(checker, answer or array, index, partial(_operands, checker, part))) is None:
                return None
            used += copies
            rtol, atol = (part.answer.rtol, part.answer.atol) if part.answer else (0.0, 0.0)
            target = Target(tuple(copy.buffer for copy in copies), rtol, atol)
            tallies.append(checker.tally(part.elements, target))

        def verdict() -> Verdict:
            for part, tally in zip(found, tallies, strict=True):
                if part.answer is None:
                    return verdict_alone(array.name, array.slot.shape, tally())
                if part.answer is answer or tally().wrong:
                    return part.answer.verdict(tally(), part.value_at)
            return Verdict()

        return verdict

    def _checker_of(self, arrays: Collection[Guarded]) -> Checker | None:
        if arrays and not self._asked:
            self._asked, buffer = True, next(iter(arrays)).buffer
            self._checker = buffer.checker(self._device.info) if isinstance(buffer, CheckableBuffer) else None
        return self._checker

    @contextmanager
    def _or_the_host(self) -> Iterator[None]:
        """A checker that cannot run, as for want of memory, is given up. A broken device fails the host's reads too."""
        try:
            yield
        except DeviceError as error:
            print(f"Results are now checked on the host, because the device's check failed: {error}", file=sys.stderr)
            self._checker = None
            self.copies.free()


def _all_intact(checker: Checker, copies: list[Sealed]) -> bool:
    queued = [copy.intact(checker) for copy in copies]
    return all(intact() for intact in queued)


def _poison_part(answer: ExpectedOutput) -> int | str:
    return STRUCTS if answer.fields else WHOLE


def _values(answer: ExpectedOutput) -> list[Array]:
    return [answer.values]


def _operands(checker: Checker, part: Part) -> list[Array]:
    return checker.operands(part.placed.dtype, part.expected_values())


def _gaps(array: Guarded) -> list[Array]:
    """A mask of the buffer, with all bits set between the elements."""
    mask = np.full(array.body.stop, 0xFF, np.uint8)
    array.slot.only_gaps(mask[array.body.start :])
    return [mask]
