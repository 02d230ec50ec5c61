"""Keeping one C schedule's floating-point mode and threads from the next, as they share a process."""

import contextlib
import ctypes
import os

_LIBM = ctypes.CDLL(None)  # Python itself is linked with it.
_FENV_BYTES = 256
"""More than `fenv_t` takes on any processor."""
_OPENMP_RUNTIMES = ("libgomp.so.1", "libomp.so", "libomp.so.5", "libiomp5.so")
_OMP_PAUSE_SOFT = 1


class FloatMode:
    """One schedule's rounding mode, denormal flags and traps. They are in force only inside a `with` block."""

    def __init__(self) -> None:
        self._outside, self._inside = (ctypes.create_string_buffer(_FENV_BYTES) for _ in range(2))
        _LIBM.fegetenv(self._inside)

    def __enter__(self) -> None:
        _LIBM.fegetenv(self._outside)
        _LIBM.fesetenv(self._inside)

    def __exit__(self, *error: object) -> None:
        _LIBM.fegetenv(self._inside)
        _LIBM.fesetenv(self._outside)


def thread_ids() -> set[str]:
    return set(os.listdir("/proc/self/task"))


def end_openmp_threads() -> None:
    """End OpenMP's parked threads, and their modes with them. The runtime itself is then never unloaded."""
    for name in _OPENMP_RUNTIMES:
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(name, os.RTLD_NOLOAD | os.RTLD_NODELETE).omp_pause_resource_all(_OMP_PAUSE_SOFT)
