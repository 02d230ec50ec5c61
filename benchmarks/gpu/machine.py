"""What the figures were measured on."""

import contextlib
import ctypes
import hashlib
import os
import platform
from importlib import metadata
from typing import Any

from benchmarks.gpu import EMULATED, ROOT

PACKAGES = (
    "pycuda",
    "cuda-bindings",
    "numpy",
    "torch",
    "triton",
    "kernel_tuner",
    "cupy",
    "cupy-cuda12x",
    "cupy-cuda13x",
)
# Attributes of cuDeviceGetAttribute.
CAPABILITY_MAJOR = 75
CAPABILITY_MINOR = 76


def gpu() -> dict[str, Any]:
    """The first GPU, with None for each fact where there is no working one."""
    device = ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        driver = None
    if not driver or driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return dict.fromkeys(("gpu", "arch", "driver"))
    name = ctypes.create_string_buffer(256)
    version = ctypes.c_int()
    major = ctypes.c_int()
    minor = ctypes.c_int()
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDriverGetVersion(ctypes.byref(version))
    driver.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, device)
    cuda = f"CUDA {version.value // 1000}.{version.value % 1000 // 10}"
    return {"gpu": name.value.decode(), "arch": f"sm_{major.value}{minor.value}", "driver": cuda}


def conditions() -> dict[str, Any]:
    """Results share a file only while all of these stay the same."""
    return gpu() | {
        "timing_source": "emulated" if EMULATED else "measured",
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "packages": _package_versions(),
        "ktui_source": _source_hash(),
    }


def _package_versions() -> dict[str, str]:
    versions = {}
    for name in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _source_hash() -> str:
    paths = [path for path in (ROOT / "ktui").rglob("*") if path.suffix in (".py", ".cu", ".cuh")]
    source = b"".join(path.read_bytes() for path in sorted(paths))
    return hashlib.sha256(source).hexdigest()[:12]
