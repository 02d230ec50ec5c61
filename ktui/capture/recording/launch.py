"""Saving one launch of an autotuned kernel: its tensors, its other arguments and its functions."""

import contextlib
import math
import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from ktui.bench.loading.user_code import is_users
from ktui.capture.recording.memory import live_blocks, save_bytes
from ktui.capture.records import SavedKernel, SavedLaunch
from ktui.capture.schedules import knob_names, schedule_of
from ktui.capture.source.definitions import locate
from ktui.capture.source.identity import digest_of
from ktui.capture.source.pickling import LaunchPickler
from ktui.capture.source.traits import traits_of
from ktui.core.environment import variables
from ktui.core.errors import InputError
from ktui.core.schedule import Fields, shape_key
from ktui.devices.triton.internals import Launch, changed_config, python_function

KERNEL = "kernel.json"
TRITON_VARIABLES = r"TRITON_(?:INTERPRET|F32_DEFAULT|DEFAULT_FP_FUSION)"
SMALL_BYTES = 2**20
"""A tensor that only the grid or a hook uses keeps its values up to this size, and beyond it only its shape."""


def launch_id(fields: Fields) -> str:
    return digest_of([shape_key(fields)])


class LaunchRecording:
    """Made before the launch, and saved after it. Raises InputError for a launch that cannot be repeated."""

    def __init__(self, launch: Launch, fields: Fields, id: str) -> None:
        self.launch, self._fields, self._id = launch, fields, id
        function = python_function(launch.kernel.jit)
        if not locate(function):
            raise InputError("Python has no source for it, as after `python -c`. Put the program in a file.")
        self._traits = traits_of(function)
        if self._traits.follows_addresses:
            raise InputError("It loads addresses from a tensor, and those mean nothing outside the program.")
        self._tensors: dict[str, Any] = {}
        self._parameters: dict[str, str] = {}
        for name, value in launch.named.items():
            self._find_tensors(name, value)
        if not self._tensors:
            raise InputError("It takes no PyTorch tensor, and ktui can save no other kind.")
        self._pickler = LaunchPickler(self._tensor_id)
        try:
            self._pickler.dump(launch)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"Its grid, a hook or an argument uses an object that cannot be saved ({error})."
            ) from None
        self._blocks = live_blocks(self._tensors)
        self._read, self._written = (
            {name for name, parameter in self._parameters.items() if parameter in parameters}
            for parameters in (self._traits.read, self._traits.written)
        )

    @property
    def size_bytes(self) -> int:
        """The most that will be saved."""
        outputs = self._written - self._read
        return sum(live.block.size for live in self._blocks if not all(v.name in outputs for v in live.block.views))

    def remember_inputs(self) -> None:
        for block in self._blocks:
            block.remember()

    def save(self, folder: Path, data_folder: Path, ran: Any) -> None:
        launch, function = self.launch, python_function(self.launch.kernel.jit)
        listed = launch.kernel.configs
        knobs, configs = knob_names(listed), [*launch.pruned(listed), ran, *listed]
        plain = {name: value for name, value in launch.named.items() if type(value) in (bool, int, float, str)}
        saved = SavedLaunch(
            id=self._id,
            fields=self._fields,
            blocks=[block.save(data_folder, self._read, self._written) for block in self._blocks],
            scalars={
                name: v for name, v in plain.items() if isinstance(v, str) or (math.isfinite(v) and abs(v) < 2**63)
            },
            call=save_bytes(data_folder, self._pickler.buffer.getvalue(), ".pickle"),
            sources={
                path: save_bytes(data_folder, text.encode(), ".txt") for path, text in self._pickler.texts.items()
            },
            ran=schedule_of(ran, knobs),
            configs=[schedule_of(config, knobs) for config in configs],
            in_grid=[knob for knob in knobs if self._moves_grid(ran, knob)],
        )
        file = function.__code__.co_filename
        kernel = SavedKernel(
            name=function.__name__,
            file=os.path.abspath(file) if os.path.exists(file) else file,
            traits=self._traits,
            import_path=[f for f in map(os.path.abspath, sys.path) if is_users(f) and os.path.isdir(f)],
            environment=variables(TRITON_VARIABLES),
        )
        folder.mkdir(exist_ok=True)
        for name, record in ((KERNEL, kernel), (f"{saved.id}.json", saved)):
            (partial := folder / f"{os.getpid()}.part").write_bytes(msgspec.json.encode(record))
            partial.replace(folder / name)

    def _find_tensors(self, parameter: str, value: Any) -> None:
        """Name the tensors in an argument, which may be a tuple or a descriptor."""
        found: list[Any] = []
        if hasattr(value, "data_ptr") and not hasattr(getattr(value, "base", value), "untyped_storage"):
            raise InputError(
                f"Its argument {parameter} is a {type(value).__name__}; ktui saves only PyTorch's tensors."
            )
        try:
            LaunchPickler(lambda tensor: found.append(tensor) or 1).dump(value)  # type: ignore[func-returns-value]
        except Exception as error:
            raise InputError(f"Its argument {parameter} cannot be saved ({error}).") from None
        for index, tensor in enumerate(found):
            name = parameter if len(found) == 1 else f"{parameter}_{index}"
            self._tensors[name], self._parameters[name] = tensor, parameter

    def _tensor_id(self, tensor: Any) -> object:
        def layout(each: Any) -> object:
            return each.data_ptr(), each.dtype, each.shape, each.stride()

        if name := next((name for name, other in self._tensors.items() if layout(other) == layout(tensor)), None):
            return "argument", name
        values = tensor.tolist() if tensor.numel() * tensor.element_size() <= SMALL_BYTES else None
        return "other", tensor.dtype, tuple(tensor.shape), values

    def _moves_grid(self, config: Any, knob: str) -> bool:
        with contextlib.suppress(Exception):  # The grid function was not written for such a value.
            grid = self.launch.grid(config)
            return any(self.launch.grid(changed_config(config, {knob: size})) != grid for size in (1, 2**20))
        return False
