"""`ktui.Captured`: a kernel that `ktui capture` recorded, as a problem's function and arguments."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ktui.capture.arguments import argument, scratch_argument
from ktui.capture.kernel_folder import KernelFolder
from ktui.capture.loaded_key import LoadedKey, LoadedLaunch
from ktui.capture.records import Block, SavedLaunch
from ktui.capture.writing.space import offered_values
from ktui.core.errors import InputError, did_you_mean
from ktui.core.problem.arguments import Alias
from ktui.core.problem.autotuned import AutotunedKernel
from ktui.core.schedule import Config, Fields, Value


class Captured:
    """A kernel that `ktui capture` recorded, with the launches that its program made.

    The problem file that the capture writes uses it twice: as the function of `ktui.Python`, and
    for its `args`. `folder` is the `.inputs` folder beside that file. `scratch` names tensors that
    start as zeros and are not checked, such as a workspace or locks.

    Example:
        >>> import subprocess, sys
        >>> from pathlib import Path
        >>> import ktui
        >>> _ = Path("app.py").write_text('''
        ... import torch
        ... import triton
        ... import triton.language as tl
        ... @triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], ["n"])
        ... @triton.jit
        ... def twice(y, x, n, BLOCK: tl.constexpr):
        ...     i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        ...     tl.store(y + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)
        ... x = torch.rand(100, device="cuda" if torch.cuda.is_available() else "cpu")
        ... twice[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](torch.empty_like(x), x, 100)
        ... ''')
        >>> capture = [sys.executable, "-m", "ktui", "capture", "-o", "kernels"]
        >>> _ = subprocess.run([*capture, "--", sys.executable, "app.py"], check=True)
        >>> kernel = ktui.Captured("kernels/twice.inputs")
        >>> [config["BLOCK"] for config in kernel.configs]
        [32, 64]

    What a capture holds:

    - Each key keeps its costliest launch, on which configs are timed, and one of another size, on
      which the final checks them too. A launch with real data replaces a warm-up's.
    - Where constexprs outside the key differ, as a causal flag may, the four costliest sets of them
      each keep their launches, whose arguments are named `x__2` and so on. A config must be right
      on all of them.
    - Tensors are saved as they were before the launch, with their strides and overlaps. Those that
      the kernel updates are restored before every launch, which covers `reset_to_zero`,
      `restore_value` and `post_hook`.
    - The kernel, its heuristics, grid, `early_config_prune` and each config's `pre_hook` are read
      from their source files each time, without running the rest of those files.
    - With a `perf_model`, the author's configs of a key are the `top_k` that it picks there.

    In the problem file, a value that a config omits is written as "unset". Outputs are compared
    with those of the config that the capture ran, unless the author's other configs outvote it.
    `rtol` is at least 1e-3 for float32, 1e-2 with `tl.dot`, and four times the usual with atomics.
    """

    reference = None
    """Stored problem files give this as `reference`. With none, the author's configs are it."""

    def __init__(self, folder: str | os.PathLike[str], scratch: Sequence[str] = ()) -> None:
        self._folder = KernelFolder(Path(folder).absolute())
        self._scratch = [scratch] if isinstance(scratch, str) else scratch
        saved = self._folder.saved
        self.__name__ = saved.name
        self.frontend = saved.frontend
        tensors = {view.name for launch in saved.launches for view in launch.views}
        for name in self._scratch:
            if name not in tensors:
                raise InputError(
                    f"`scratch` names {name}, which is no tensor of {saved.name}. "
                    f"{did_you_mean(name, tensors)}"
                )

    def __reduce__(self) -> tuple[Any, ...]:
        return Captured, (self._folder.path, self._scratch)

    def __call__(self, /, *values: object, **knobs: Value) -> NoReturn:
        """It takes every knob, but a device launches it through `load`."""
        raise InputError(
            f"The captured kernel {self.__name__} cannot be called from Python. Give it to "
            "ktui.Python as it is."
        )

    @property
    def configs(self) -> list[dict[str, Value]]:
        """The author's configs, as schedules."""
        return self._folder.saved.configs

    def args(self, rng: np.random.Generator, **fields: Value) -> dict[str, Any]:
        """The arguments of a key's timed launches, as the program had them.

        With any seed but the search's own, which is 0, they are those of all its saved launches,
        with their floats changed a little. The second launch's names end in `__2`, and so on.
        """
        is_fresh = bool(getattr(rng.bit_generator.seed_seq, "entropy", 0))
        arguments: dict[str, Any] = {}
        for index, launch in enumerate(self._folder.launches_at(fields)):
            if launch.timed or is_fresh:
                arguments |= self._launch_args(launch, _ending(index), rng if is_fresh else None)
        return arguments

    def _launch_args(
        self, launch: SavedLaunch, ending: str, rng: np.random.Generator | None
    ) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for block in launch.blocks:
            first, *others = [view.name + ending for view in block.views]
            if self._is_scratch(block):
                arguments[first] = scratch_argument(block)
            else:
                arguments[first] = argument(block, self._folder.path, rng)
            if not block.flat:
                arguments |= dict.fromkeys(others, Alias(first))
        for name, value in launch.scalars.items():
            arguments[name + ending] = value
        return arguments

    def _is_scratch(self, block: Block) -> bool:
        return any(view.name in self._scratch for view in block.views)

    # The `CapturedFunction` protocol

    def load(self, arguments: Mapping[str, Any], config: Config, fields: Fields) -> LoadedKey:
        launches = []
        for index, launch in enumerate(self._folder.launches_at(fields)):
            ending = _ending(index)
            own = _arguments_of(launch, ending, arguments)
            if own is None:
                continue
            checked = [block for block in launch.outputs if not self._is_scratch(block)]
            results = [block.views[0].name + ending for block in checked]
            launches.append(LoadedLaunch(launch, own, results))
        return LoadedKey(self._folder, launches, config)

    def release(self) -> None:
        self._folder.release()

    def offered_values(self) -> dict[str, list[Value]]:
        return offered_values(self._folder.saved)

    def paths(self) -> list[str]:
        return self._folder.paths()

    def describe(self) -> AutotunedKernel:
        return self._description

    @cached_property
    def _description(self) -> AutotunedKernel:
        return self._folder.describe(self._scratch)


def _ending(index: int) -> str:
    """What is added to the argument names of a key's launch at this index."""
    return f"__{index + 1}" if index else ""


def _arguments_of(
    launch: SavedLaunch, ending: str, arguments: Mapping[str, Any]
) -> dict[str, Any] | None:
    """One launch's arrays and scalars under their own names; None if `args` left it out."""
    names = [block.views[0].name for block in launch.blocks]
    names += launch.scalars
    if not launch.timed and names[0] + ending not in arguments:
        return None
    for name in names:
        if name + ending not in arguments:
            raise InputError(f"The captured launch takes {name + ending}, which `args` lacks.")
    return {name: arguments[name + ending] for name in names}
