"""Runs experiments on a kernel in a child process, which is replaced after a crash or a hang."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from ktui.bench.in_process import InProcessRunner
from ktui.bench.loading.problem_source import ProblemSource
from ktui.bench.protocol import RunnerSetup
from ktui.core.device_info import DeviceInfo
from ktui.core.errors import DeviceError, InputError
from ktui.core.states import Status
from ktui.core.study.settings import Settings
from ktui.devices import device_kind
from ktui.devices.protocol import DeviceOptions, DeviceWithBuffers, KernelFailure
from ktui.devices.source.read_sources import read_program
from ktui.drafting.draft import Draft
from ktui.process.supervisor import ProcessDied, SupervisedProcess

P = ParamSpec("P")
R = TypeVar("R")


class LaunchFailed(Exception):
    """An experiment's kernel did not build, or it crashed or hung. The message says which."""


class DeviceHolder:
    """The object in the child process. It opens the device when an experiment first needs it."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._device: DeviceWithBuffers | None = None

    def info(self) -> DeviceInfo:
        return self._opened().info

    def run(self, experiment: Callable[..., Any], *arguments: object) -> Any:
        """Run an experiment. Raises DeviceError if this process is unfit for another."""
        try:
            return experiment(self._opened(), *arguments)
        except KernelFailure as failure:
            if failure.fatal or self._opened().info.on_host:
                raise DeviceError(failure.reason) from None
            raise InputError(failure.reason) from None
        except MemoryError:
            raise DeviceError("its arrays do not fit in this machine's memory") from None

    def check(self, path: Path, text: str) -> str:
        """Why the default of the problem file with this text fails. Empty if it passes."""
        source = ProblemSource(str(path), text)
        problem = source.load()
        setup = RunnerSetup(source, problem.kind, read_program(problem), Settings())
        runner = InProcessRunner(setup)
        fields = problem.sizes[0].fields
        built = runner.build(problem.some_configs(1)[0], fields)
        if built.build.status != Status.OK:
            return built.build.reason
        failure = runner.check(built, fields, built.config)
        return failure.reason if failure else ""

    def _opened(self) -> DeviceWithBuffers:
        if self._device is None:
            kind = device_kind(self._draft.kind)
            device = kind.open_device(self._draft.problem(), "0", DeviceOptions(cold=False))
            assert isinstance(device, DeviceWithBuffers)
            self._device = device
        return self._device


class Observer:
    """The parent's handle on that process."""

    def __init__(self, draft: Draft) -> None:
        # Crashes are expected here, so the supervisor's log of them is not for the terminal.
        logging.getLogger("ktui.process").addHandler(logging.NullHandler())
        self._loop = asyncio.Runner()
        self._process = SupervisedProcess(partial(DeviceHolder, draft))

    def device(self) -> DeviceInfo:
        """The device that runs the kernel. Raises LaunchFailed if this machine has none."""
        return self._call(DeviceHolder.info)

    def run(
        self,
        experiment: Callable[Concatenate[DeviceWithBuffers, P], R],
        /,
        *arguments: P.args,
        **_: P.kwargs,
    ) -> R:
        """Run a function of `experiments` on the device. Raises LaunchFailed."""
        result: R = self._call(DeviceHolder.run, experiment, *arguments)
        return result

    def check(self, path: Path, text: str) -> str:
        """Check a finished draft as `ktui check --run` does. Returns why it fails, if it does."""
        self._end_process()  # The check opens the device for itself.
        try:
            return self._call(DeviceHolder.check, path, text)
        except LaunchFailed as failure:
            return str(failure)

    def close(self) -> None:
        self._end_process()
        self._loop.close()

    def _end_process(self) -> None:
        """End the child. The next call starts another."""

        async def end() -> None:  # The supervisor needs a running loop for this.
            self._process.close()

        self._loop.run(end())

    def _call(self, method: Callable[..., R], *arguments: object) -> R:
        try:
            return self._loop.run(self._process.call(method, *arguments))
        except InputError as error:
            raise LaunchFailed(str(error)) from None
        except (ProcessDied, DeviceError) as error:
            self._end_process()
            raise LaunchFailed(str(error)) from None
