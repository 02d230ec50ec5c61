"""Running a built schedule's benchmark, and handing its times out as samples."""

import os
import random
from collections.abc import Callable
from pathlib import Path
from statistics import median

from ktui.core.device_info import Build
from ktui.core.problem.command import filled
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.devices.command.builder import OUT, cannot_start
from ktui.devices.command.child import GRACE_S, run_to_end
from ktui.devices.command.in_place import InPlaceBuilds
from ktui.devices.command.output import samples_of
from ktui.devices.command.selection import Selected
from ktui.devices.command.sources import changed_sources, edited_during_search
from ktui.devices.protocol import Arguments, Device, DeviceOptions, KernelFailure, Launcher, Sample


class CommandDevice(Device):
    def __init__(self, selected: Selected, options: DeviceOptions) -> None:
        self.info, self._selected, self._options = selected.info, selected, options
        self._in_place, self.order = InPlaceBuilds(options), random.Random(options.seed)
        self.loaded = 0

    def load(self, program: Program, build: Build, config: Config, fields: Fields, arguments: Arguments) -> Launcher:
        out = Path(build.binaries[0]).with_name(OUT)
        self.loaded += 1
        return CommandLauncher(self, program, {"device": self._selected.selector, **fields, **config, "out": str(out)})

    def unload(self) -> None:
        self.loaded -= 1
        if not self.loaded:
            self._in_place.release()

    def execute(self, program: Program, values: Config) -> list[float]:
        """Run the benchmark once, and return its times."""
        command = program.command
        assert command
        if not command.builds_apart:
            if changed := changed_sources(program):
                raise edited_during_search(changed)
            if command.build:
                self._in_place.build(program, values)
        words, timeout_s = filled(command.run, values), self._options.timeout_s
        # The run is ended here, which keeps its output. The runner's own deadline is for a process that will not die.
        self._options.allow(2 * timeout_s + GRACE_S + 30)
        try:
            os.utime(Path(str(values["out"])).parent)  # The cache keeps what was used lately.
            ended = run_to_end(words, program.folder, self._selected.environment, timeout_s)
        except (OSError, ValueError) as error:
            raise KernelFailure(Status.LAUNCH_ERROR, cannot_start(words, values, error)) from None
        return samples_of(ended, command, timeout_s)


class CommandLauncher(Launcher):
    def __init__(self, device: CommandDevice, program: Program, values: Config) -> None:
        self._device, self._program, self._values = device, program, values
        self._unused: list[float] | None = None

    def run(self) -> None:
        """Each timed run is checked as well, so only a trial's first call runs the program, and none in a race."""
        if self._unused is None and self._device.loaded == 1:
            self._unused = self._shuffled_run()

    def time(self, restore: Callable[[], None]) -> Sample:
        if self._device.loaded > 1:  # In a race schedules take turns, so one run's times cannot serve several rounds.
            return Sample(median(self._device.execute(self._program, self._values)))
        self._unused = self._unused or self._shuffled_run()
        return Sample(self._unused.pop())

    def close(self) -> None:
        self._device.unload()

    def _shuffled_run(self) -> list[float]:
        """A run's times in a random order, since a trial may need only some, and a program's first are its coldest."""
        samples = self._device.execute(self._program, self._values)
        self._device.order.shuffle(samples)
        return samples
