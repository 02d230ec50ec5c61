"""Keeps one C schedule's modes, threads and heap contents from the next in the same process."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

import numpy as np

_LIBC = ctypes.CDLL(None)  # Python itself is linked with libm too.
_FENV_BYTES = 256
"""More than `fenv_t` takes on any processor."""
_OPENMP_RUNTIMES = ("libgomp.so.1", "libomp.so", "libomp.so.5", "libiomp5.so")
_OPENMP_BINDING = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"}
_OMP_PAUSE_SOFT = 1
_THREADED_PRODUCT_SIZE = 256
_M_PERTURB = -6
_PERTURB_BYTE = 0x81
"""With this byte, new blocks read as floats of 8e37 and freed ones as -5e-38."""


class Modes:
    """One schedule's floating-point modes and OpenMP thread count, in force inside `with`."""

    def __init__(self) -> None:
        self._outside = ctypes.create_string_buffer(_FENV_BYTES)
        self._inside = ctypes.create_string_buffer(_FENV_BYTES)
        _LIBC.fegetenv(self._inside)
        self._runtimes: list[ctypes.CDLL] = []
        self._threads: list[int] = []

    def follow_openmp(self) -> None:
        """Call this once the schedule's libraries are loaded."""
        self._runtimes = _openmp_runtimes()
        self._threads = [runtime.omp_get_max_threads() for runtime in self._runtimes]

    def __enter__(self) -> None:
        self._swap(self._outside, self._inside)

    def __exit__(self, *error: object) -> None:
        self._swap(self._inside, self._outside)

    def _swap(self, saved: object, restored: object) -> None:
        _LIBC.fegetenv(saved)
        _LIBC.fesetenv(restored)
        for index, runtime in enumerate(self._runtimes):
            wanted = self._threads[index]
            self._threads[index] = runtime.omp_get_max_threads()
            runtime.omp_set_num_threads(wanted)


@contextlib.contextmanager
def poisoned_heap() -> Iterator[None]:
    """Have glibc poison what `malloc` returns, which could hold zeros or an earlier result."""
    mallopt = getattr(_LIBC, "mallopt", lambda *_: 0)
    mallopt(_M_PERTURB, _PERTURB_BYTE)
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)


def start_blas_threads() -> None:
    """Have NumPy's BLAS start its threads now, so that no schedule seems to have left them behind.

    A runner is a fork, in which BLAS starts them at its first large product.
    """
    matrix = np.ones((_THREADED_PRODUCT_SIZE, _THREADED_PRODUCT_SIZE))
    np.matmul(matrix, matrix.copy())


def thread_ids() -> set[str]:
    return set(os.listdir("/proc/self/task"))


def scheduling() -> tuple[object, ...]:
    """This thread's priority and cores.

    The cores are left out where the user has OpenMP bind it.
    """
    priority = os.nice(0)
    if _OPENMP_BINDING.isdisjoint(os.environ):
        return priority, os.sched_getaffinity(0)
    return priority, None


def end_openmp_threads() -> None:
    """End OpenMP's parked threads, and their modes with them."""
    for runtime in _openmp_runtimes():
        with contextlib.suppress(AttributeError):
            runtime.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _openmp_runtimes() -> list[ctypes.CDLL]:
    """The OpenMP runtimes that are loaded. From now on they are never unloaded."""
    found = []
    for name in _OPENMP_RUNTIMES:
        with contextlib.suppress(OSError):
            found.append(ctypes.CDLL(name, os.RTLD_NOLOAD | os.RTLD_NODELETE))
    return found
