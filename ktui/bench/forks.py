"""The fork server from which a device's runners and compile workers start."""

import contextlib
import os
from functools import partial
from importlib import import_module

from ktui.bench.loading import compiled_log, compiled_reads, imported_libraries
from ktui.core.capabilities import CAPABILITIES
from ktui.core.problem.autotuned import describe_captured
from ktui.core.problem.problem import Problem
from ktui.devices import KINDS, read_journal
from ktui.devices.command.preload import loading_variables
from ktui.devices.visible_gpus import only_gpu
from ktui.process.fork_server import ForkServer
from ktui.process.preloading import Preload, module_files

OWN_MODULES = ["ktui.bench.runner_server", "ktui.bench.builder"]
GPU_ARRAY_LIBRARIES = ("torch", "cupy")


class DeviceForks:
    """A device's fork server, with the variables and the log that its runners have."""

    def __init__(self, kind: str, selector: str) -> None:
        self.variables = runner_variables(kind, selector)
        self.reads_log = compiled_reads.new_log() if _logs_compiled_reads(kind) else ""
        """Where compiled code's reads go, in the server's imports and then in each runner."""
        self.server = ForkServer(self.preload(kind), self.variables)

    def preload(self, kind: str) -> Preload:
        """ktui's modules for a kind of device, and the libraries that problems have imported."""
        return Preload(
            own_modules=[*OWN_MODULES, KINDS[kind]],
            libraries=imported_libraries.names(),
            files=module_files(),
            variables=os.environ | self.variables,
            around_libraries=partial(compiled_log.recording_to, self.reads_log),
        )


def import_device_libraries(problem: Problem) -> None:
    """Import what a runner imports to open the device, so that its fork server does so too.

    That is the array library, and what a captured kernel's source needs. A problem file need not
    import either.
    """
    array_library, _ = problem.first_launch.array_library
    with imported_libraries.noting():
        if array_library in GPU_ARRAY_LIBRARIES:
            with contextlib.suppress(ImportError):  # The runner gives the remedy.
                import_module(array_library)
        describe_captured(problem.launches)


def runner_variables(kind: str, selector: str) -> dict[str, str]:
    """The variables that a runner needs from its start, beyond those of this process."""
    can = CAPABILITIES[kind]
    variables: dict[str, str] = {}
    if can.numbers_as_cuda:
        variables |= only_gpu(selector)
    if can.gpu == "unused" and "OPENBLAS_NUM_THREADS" not in os.environ:
        # BLAS threads spin after the reference is done, on cores that are about to be timed.
        variables["OPENBLAS_NUM_THREADS"] = "1"
    if _logs_compiled_reads(kind):
        variables |= loading_variables()
    return variables


def _logs_compiled_reads(kind: str) -> bool:
    checks_outputs = CAPABILITIES[kind].checks_outputs
    return checks_outputs and read_journal.is_open() and compiled_reads.is_available()
