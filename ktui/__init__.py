"""ktui, an interactive autotuner for GPU kernels. Names are imported on first use, so `import ktui` costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ktui.core.arguments import Alias, Constant, InOut, Output, Scratch, Strided, Value
    from ktui.core.errors import DeviceError, InputError, KtuiError
    from ktui.core.kernel import C, Cuda, OpenCL, Python
    from ktui.core.problem import Problem
    from ktui.core.tensor_map import TensorMap
    from ktui.engine.client import Study
    from ktui.engine.tuning import tune
    from ktui.formats.winners_file import load_winners

_HOMES = {
    "ktui.core.arguments": ("Alias", "Constant", "InOut", "Output", "Scratch", "Strided", "Value"),
    "ktui.core.errors": ("DeviceError", "InputError", "KtuiError"),
    "ktui.core.kernel": ("C", "Cuda", "OpenCL", "Python"),
    "ktui.core.problem": ("Problem",),
    "ktui.core.tensor_map": ("TensorMap",),
    "ktui.engine.client": ("Study",),
    "ktui.engine.tuning": ("tune",),
    "ktui.formats.winners_file": ("load_winners",),
}

__all__ = [
    "Alias", "C", "Constant", "Cuda", "DeviceError", "InOut", "InputError", "KtuiError", "OpenCL", "Output", "Problem",
    "Python", "Scratch", "Strided", "Study", "TensorMap", "Value", "load_winners", "tune",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    from ktui.core.errors import did_you_mean

    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"ktui has no {name!r}. {did_you_mean(name, __all__)}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
