"""Choosing the example for `ktui demo`: the CUDA one where CUDA works, the C one, or Triton's."""

import ctypes
import os
import subprocess
import sys
from importlib.util import find_spec

from ktui.core.errors import InputError
from ktui.core.resources import bundled

CPU = "sgemm_cpu.py"
GPU = "sgemm_cuda.py"
PROBE = """
import sys
from ktui.core.errors import KtuiError
from ktui.devices.cuda.device import CudaDevice
from ktui.devices.protocol import DeviceOptions
try:
    CudaDevice("0", DeviceOptions(cold=False))
except KtuiError as error:
    sys.exit(" ".join(str(error).split()))
"""
"""Opening the device compiles and loads a kernel, so this also finds a compiler that is too new for
the driver.
"""


def demo_problem() -> tuple[str, str]:
    """The example's file name, and why CUDA cannot be used if the machine has an NVIDIA driver."""
    if not _has_nvidia_driver():
        return CPU, ""
    if find_spec("pycuda") is None:
        return CPU, "PyCUDA is not installed; `ktui doctor` says how to install it."
    command = [sys.executable, "-P", "-c", PROBE]
    try:
        probe = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    except subprocess.TimeoutExpired:
        return CPU, "the NVIDIA driver does not answer; see `ktui doctor`."
    if probe.returncode:
        error = probe.stderr.strip().rpartition("\n")[2]
        return CPU, f"CUDA does not start ({error}); see `ktui doctor`."
    return GPU, ""


def triton_demo() -> list[str]:
    """The command that runs the example Triton program; with no GPU, in Triton's interpreter."""
    for library in ("torch", "triton"):
        if find_spec(library) is None:
            raise InputError(
                f"The Triton demo needs {library}. Install ktui in the Python that has PyTorch "
                "and Triton."
            )
    command = [sys.executable, str(bundled("examples") / "triton_program.py")]
    has_gpu = _has_nvidia_driver() or os.path.exists("/dev/kfd")  # The latter is AMD's.
    return command if has_gpu else ["env", "TRITON_INTERPRET=1", *command]


def _has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
