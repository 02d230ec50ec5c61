"""One set of inputs on the device, together with all that is needed to check launches on it."""

from ktui.bench.checking.compare_on_device import DeviceChecks
from ktui.bench.checking.expected_results import ExpectedResults
from ktui.bench.checking.mixed_signs import MixedSigns
from ktui.bench.inputs.device_inputs import DeviceInputs

EVERY_SCHEDULE = ""
"""The key of the expected results where the reference depends on no knob, as is usual."""


class CheckedInputs:
    """The shared arrays on the device, their expected results, and the device's checks."""

    def __init__(self, device_inputs: DeviceInputs) -> None:
        self.device_inputs = device_inputs
        self.host_inputs = device_inputs.host_inputs
        self.expected: dict[str, ExpectedResults] = {}
        """The expected results, by the values of the knobs that the reference depends on."""
        self.golden_id = ""
        """The schedule that gave the expected results, where no function does."""
        self._mixed_signs: dict[ExpectedResults, MixedSigns] = {}
        self.checks = DeviceChecks(device_inputs.device)
        self.checks.checksum_backups(device_inputs.arrays.values())

    @property
    def size_bytes(self) -> int:
        return self.device_inputs.size_bytes + self.checks.copies.size_bytes

    def mixed_signs(self, expected: ExpectedResults) -> MixedSigns:
        """The cases that show lost terms. All schedules with these expected results share them."""
        return self._mixed_signs.setdefault(expected, MixedSigns(expected))

    def free_unused_copies(self) -> None:
        """Free the device's copies for arrays and expected results that no longer exist."""
        in_use: list[object] = list(self.device_inputs.arrays.values())
        for expected in self.expected.values():
            in_use += expected.outputs.values()
            if expected in self._mixed_signs:
                in_use += self._mixed_signs[expected].outputs
        self.checks.copies.free(keep=in_use)

    def free(self) -> None:
        self.checks.copies.free()
        self.device_inputs.free()
