"""ktui, an interactive autotuner for GPU kernels.

Names are imported on first use, so `import ktui` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ktui.capture.applying.apply import apply
    from ktui.capture.captured import Captured
    from ktui.client.study import Study
    from ktui.client.tune import tune
    from ktui.core.errors import DeviceError, InputError, KtuiError
    from ktui.core.problem.arguments import Alias, Constant, InOut, Output, Scratch, Strided, Value
    from ktui.core.problem.command import Command
    from ktui.core.problem.kernel import C, Cuda, CudaHost, OpenCL, Python
    from ktui.core.problem.problem import Problem
    from ktui.core.problem.source_string import source_in
    from ktui.core.problem.tensor_map import TensorMap
    from ktui.formats.vllm import load_vllm
    from ktui.formats.winners_reader import load_winners

# The module that defines each exported name.
_HOMES = {
    "ktui.core.problem.arguments": (
        "Alias",
        "Constant",
        "InOut",
        "Output",
        "Scratch",
        "Strided",
        "Value",
    ),
    "ktui.core.errors": ("DeviceError", "InputError", "KtuiError"),
    "ktui.core.problem.command": ("Command",),
    "ktui.core.problem.kernel": ("C", "Cuda", "CudaHost", "OpenCL", "Python"),
    "ktui.core.problem.problem": ("Problem",),
    "ktui.core.problem.source_string": ("source_in",),
    "ktui.core.problem.tensor_map": ("TensorMap",),
    "ktui.capture.applying.apply": ("apply",),
    "ktui.capture.captured": ("Captured",),
    "ktui.client.study": ("Study",),
    "ktui.client.tune": ("tune",),
    "ktui.formats.vllm": ("load_vllm",),
    "ktui.formats.winners_reader": ("load_winners",),
}

__all__ = [
    "Alias", "C", "Captured", "Command", "Constant", "Cuda", "CudaHost", "DeviceError", "InOut",
    "InputError", "KtuiError", "OpenCL", "Output", "Problem", "Python", "Scratch", "Strided",
    "Study", "TensorMap", "Value", "apply", "load_vllm", "load_winners", "source_in", "tune",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    from ktui.core.errors import did_you_mean

    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"ktui has no {name!r}. {did_you_mean(name, __all__)}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
