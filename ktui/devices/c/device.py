"""Loading shared libraries into this process, and timing calls to them."""

import _ctypes
import ctypes
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ktui.core.device_info import Build, Peaks
from ktui.core.errors import InputError
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Fields
from ktui.core.states import Status
from ktui.devices.c.compiler import ENTRY
from ktui.devices.c.isolation import (
    Modes,
    end_openmp_threads,
    poisoned_heap,
    scheduling,
    start_blas_threads,
    thread_ids,
)
from ktui.devices.c.peaks import measure_peaks
from ktui.devices.host import HostBuffer, host_array, host_info
from ktui.devices.protocol import (
    Argument,
    Arguments,
    DeviceWithBuffers,
    KernelFailure,
    Launcher,
    Placed,
    Sample,
)

SHORTEST_SAMPLE_NS = 50_000
"""Quicker kernels are called several times a sample, which keeps the clock's own cost out of it."""
LONGEST_SAMPLE_NS = 10_000_000
"""They are called fewer times where restoring their arguments takes this long."""
MOST_REPEATS = 100


class CDevice(DeviceWithBuffers):
    def __init__(self) -> None:
        self.info = host_info("c")
        self._launchers: list[CLauncher] = []
        start_blas_threads()

    def allocate(self, size: int) -> HostBuffer:
        return HostBuffer(size)

    def load(
        self, program: Program, build: Build, config: Config, fields: Fields, arguments: Arguments
    ) -> Launcher:
        calls = CLauncher()
        self._launchers.append(calls)
        for launch, binary, symbol in zip(
            program.launches, build.binaries, build.symbols, strict=True
        ):
            names = arguments if launch.args is None else launch.args
            calls.add(binary, symbol, [c_value(name, arguments[name]) for name in names])
        return calls

    def has_leftovers(self) -> bool:
        launchers = self._launchers
        self._launchers = []
        return any(launcher.has_leftovers for launcher in launchers)

    def peaks(self) -> Peaks | None:
        return measure_peaks(self.info)


class CLauncher:
    """One schedule's loaded libraries, and the calls that make up one run."""

    def __init__(self) -> None:
        self._libraries: list[ctypes.CDLL] = []
        self._calls: list[tuple[Any, list[Any]]] = []
        self._repeats = 1
        self._modes = Modes()
        self._threads = thread_ids()
        self._scheduling = scheduling()
        self.has_leftovers = False

    def add(self, binary: str, function: str, values: list[Any]) -> None:
        """Load a library, and append a call of one of its functions."""
        try:
            # A library built with -ffast-math flushes denormals from when it is loaded.
            with self._modes:
                library = ctypes.CDLL(binary)
        except OSError as error:
            reason = str(error).replace(f"{binary}: ", "")
            if "undefined symbol" in reason:
                reason += "; name its source file or its library in `flags`"
            raise KernelFailure(Status.COMPILE_ERROR, reason) from None
        self._libraries.append(library)
        self._modes.follow_openmp()
        try:
            pointer: Any = library[function]
        except AttributeError:
            reason = (
                f"the source exports no function {function}; "
                'of several overloads, one must be extern "C"'
            )
            raise KernelFailure(Status.COMPILE_ERROR, reason) from None
        if function == ENTRY:
            pointer.restype = ctypes.c_void_p
            pointer = ctypes.CFUNCTYPE(None)(pointer())
        pointer.restype = None
        pointer.argtypes = [type(value) for value in values]
        self._calls.append((pointer, values))

    def run(self) -> None:
        with self._modes, poisoned_heap():
            self._call()

    def _call(self) -> None:
        for function, values in self._calls:
            function(*values)

    def time(self, restore: Callable[[], None]) -> Sample:
        spent_ns = 0
        repeats = 0
        until_ns = time.perf_counter_ns() + LONGEST_SAMPLE_NS
        with self._modes:
            while repeats < self._repeats:
                restore()
                start_ns = time.perf_counter_ns()
                self._call()
                spent_ns += time.perf_counter_ns() - start_ns
                repeats += 1
                if start_ns > until_ns:
                    break
        wanted = SHORTEST_SAMPLE_NS * repeats // max(spent_ns, 1)
        self._repeats = min(max(wanted, 1), MOST_REPEATS)
        return Sample(spent_ns / repeats / 1e6)

    def close(self) -> None:
        end_openmp_threads()
        self.has_leftovers = not thread_ids() <= self._threads or scheduling() != self._scheduling
        # A thread that the schedule left behind may still be in its code.
        if not self.has_leftovers:
            for library in self._libraries:
                _ctypes.dlclose(library._handle)
        self._libraries = []
        self._calls = []


def c_value(name: str, argument: Argument) -> Any:
    """An argument as the ctypes value that a C function receives."""
    if isinstance(argument, Placed):
        return ctypes.c_void_p(host_array(argument).ctypes.data)
    assert isinstance(argument, np.generic)
    dtype: Any = argument.dtype
    if dtype.kind == "c":  # Passed exactly as a struct of its two parts.
        dtype = np.dtype([("real", argument.real.dtype), ("imag", argument.real.dtype)])
    try:
        return np.ctypeslib.as_ctypes_type(dtype).from_buffer_copy(argument.tobytes())
    except NotImplementedError:
        raise InputError(
            f"C cannot take the scalar {name} as {dtype}; pass it as np.float32 or in an array."
        ) from None
