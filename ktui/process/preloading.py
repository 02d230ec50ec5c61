"""Importing modules in the fork server, and checking that it can still be forked afterwards."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

GPU_FILES = ("/dev/nvidia", "/dev/dri/", "/dev/kfd", "/dev/dxg")
CUDA_ERROR_NOT_INITIALIZED = 3


class Preload(NamedTuple):
    """The modules that a fork server imports for its children."""

    own_modules: list[str]
    """Modules of ktui, which are known to start no thread and to open no device."""
    libraries: list[str] = []
    """Other modules, in the order in which a child would import them."""
    files: dict[str, str] = {}
    """For each top-level module, the file that a child would load it from."""
    variables: dict[str, str] = {}
    """Set before the imports. A problem file may have set them after the server started."""
    around_libraries: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    """Makes the context in which the libraries are imported."""


def import_modules(preload: Preload, library_count: int) -> int | None:
    """Import ktui's modules, and at most `library_count` of the libraries.

    If a library spoils this process for forking, this stops and returns that library's index.
    """
    os.environ.update(preload.variables)
    for name in preload.own_modules:
        import_module(name)
    for index, name in enumerate(preload.libraries[:library_count]):
        if name in sys.modules:
            continue
        obstacle = _try_import(name, preload)
        if obstacle:
            print(f"Each process imports {name} for itself: {obstacle}.", file=sys.stderr)
            return index
    return None


def module_files() -> dict[str, str]:
    """The file of each top-level module that this process has imported."""
    files = {}
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        # The names differ for an alias, such as the one that multiprocessing gives `__main__`.
        if spec and spec.name == name and "." not in name:
            files[name] = spec.origin
    return files


def _try_import(name: str, preload: Preload) -> str:
    """Import a library. Returns why children cannot inherit the result, or "" if they can."""
    known_modules = set(sys.modules)
    try:
        with preload.around_libraries():
            import_module(name)
    except (Exception, SystemExit) as error:
        return f"importing it ahead raised {error!r}"
    for module, path in module_files().items():
        if module not in known_modules and preload.files.get(module, path) != path:
            return f"the problem takes {module} from another folder"
    if _has_opened_gpu():
        return "it opens the GPU"
    if _has_threads():
        return "it starts a thread"
    return ""


def _has_opened_gpu() -> bool:
    """Whether a GPU's driver has been started, after which a forked child cannot use the GPU."""
    for descriptor in os.listdir("/proc/self/fd"):
        if os.path.realpath(f"/proc/self/fd/{descriptor}").startswith(GPU_FILES):
            return True
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    status: int = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return status != CUDA_ERROR_NOT_INITIALIZED


def _has_threads() -> bool:
    """Whether a thread runs that a child would lack.

    A library that supports forking, such as OpenBLAS, ends its threads at a fork. So fork first.
    """
    pid = os.fork()
    if pid == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task")) > 1
