"""`ktui.Captured`: a kernel that `ktui capture` recorded, as the function and the arguments of a problem."""

import os
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from ktui.bench.inputs.arrays import Array, Slot
from ktui.bench.loading.user_code import is_users, users_fault
from ktui.capture.arguments import argument, first_byte
from ktui.capture.records import SavedLaunch, read_kernel
from ktui.capture.replay import Replay
from ktui.capture.schedules import knob_names, plain, schedule_of
from ktui.capture.source.definitions import locate
from ktui.capture.source.identity import digest_of, kernel_digest
from ktui.capture.source.rebuilding import Sources
from ktui.core.errors import InputError, did_you_mean
from ktui.core.formatting import listing
from ktui.core.problem.arguments import Alias
from ktui.core.problem.autotuned import AutotunedKernel
from ktui.core.schedule import Value, describe
from ktui.devices.python.frameworks import library
from ktui.devices.triton.internals import api, config_hook, config_values

LAUNCH = "captured_launch"
"""The first argument, which says whose inputs the others are."""


class Captured:
    """`scratch` names tensors that start as zeros and are not checked, such as a workspace or locks."""

    def __init__(self, folder: str | os.PathLike[str], scratch: Sequence[str] = ()) -> None:
        self._folder, self._scratch = Path(folder).absolute(), [scratch] if isinstance(scratch, str) else scratch
        self._saved = read_kernel(self._folder)
        self.__name__ = self._saved.name
        self._launches = {launch.id: launch for launch in self._saved.launches}
        self._replays: dict[tuple[str, str], Replay] = {}
        self._sources: dict[str, Sources] = {}
        self._latest: Replay | None = None
        tensors = {view.name for launch in self._saved.launches for block in launch.blocks for view in block.views}
        for name in set(self._scratch) - tensors:
            raise InputError(
                f"`scratch` names {name}, which is no tensor of {self.__name__}. {did_you_mean(name, tensors)}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Captured, (self._folder, self._scratch)

    @property
    def configs(self) -> list[dict[str, Value]]:
        """The author's configs, as schedules."""
        return self._saved.configs

    def args(self, rng: np.random.Generator, **fields: Value) -> dict[str, Any]:
        """The inputs as the program had them. For any seed but the search's own, their floats are changed a little."""
        launch = self._launch_at(fields)
        fresh = rng if getattr(rng.bit_generator.seed_seq, "entropy", 0) else None
        given: dict[str, Any] = {LAUNCH: launch.id}
        for block in launch.blocks:
            first, *others = (view.name for view in block.views)
            given[first] = argument(block, self._folder, fresh, bool({first, *others} & set(self._scratch)))
            given |= {name: Alias(first) for name in others if not block.flat}
        return given | launch.scalars

    def __call__(self, /, *values: Any, **knobs: Value) -> None:
        launch = self._launches[values[0]]
        names = [view.name for block in launch.blocks for view in block.views[: 1 if block.flat else None]]
        given = dict(zip([LAUNCH, *names, *launch.scalars], values, strict=True))
        self._run(launch, given, knobs)

    def reference(self, /, **given: Any) -> dict[str, Array]:
        """The outputs of the config that the program ran on this shape."""
        torch, launch = library("torch"), self._launches[given[LAUNCH]]
        device = "cuda" if torch.cuda.is_initialized() else "cpu"
        slots, memory = {}, {}
        for block in launch.blocks:
            name = block.views[0].name
            if name in given:
                slots[name] = slot = Slot.holding("input", given[name], keep_strides=True)
                memory[name] = torch.tensor(slot.memory, device=device)
                given[name] = memory[name][slot.origin :]
            else:
                given[name] = torch.zeros(block.size - first_byte(block), dtype=torch.uint8, device=device)
        self._run(launch, given, launch.ran)
        written = (block.views[0].name for block in launch.blocks if block.role != "input")
        return {name: slots[name].view(memory[name].cpu().numpy()) for name in written if name in slots}

    def describe(self) -> AutotunedKernel:
        return self._description

    @cached_property
    def _description(self) -> AutotunedKernel:
        replays = [self._replay(launch, "meta") for launch in self._saved.launches]
        kernel = replays[0].launch.kernel
        knobs, sources = knob_names(kernel.configs), self._sources.values()
        values = [value for config in kernel.configs for value in config_values(config).values()]
        hooks = [(schedule_of(config, knobs), _hook_name(config_hook(config))) for config in kernel.configs]
        return AutotunedKernel(
            name=self._saved.name,
            digest=kernel_digest(kernel),
            launch_digest=digest_of(sorted({text for each in sources for text in each.used})),
            files={path: text for each in sources for path, text in each.files.items() if is_users(path)},
            prunes=bool(kernel.prune),
            expressions=sorted({text for v in values if not isinstance(v, str) and isinstance(text := plain(v), str)}),
            hooks=hooks if any(name for _, name in hooks) else [],
        )

    def _run(self, launch: SavedLaunch, given: Mapping[str, Any], knobs: Mapping[str, Value]) -> None:
        replay = self._replay(launch, str(given[launch.blocks[0].views[0].name].device))
        if self._latest and self._latest is not replay:
            self._latest.release()
        self._latest = replay
        replay.run(given, knobs)

    def _launch_at(self, fields: Mapping[str, Value]) -> SavedLaunch:
        for launch in self._saved.launches:
            if launch.fields == fields:
                return launch
        captured = listing([describe(launch.fields) for launch in self._saved.launches], 6)
        raise InputError(
            f"The program did not launch {self.__name__} with {describe(fields)}, so there are no inputs for it. "
            f"Capture a run that does. This one has: {captured}."
        )

    def _replay(self, launch: SavedLaunch, device: str) -> Replay:
        if (launch.id, device) not in self._replays:
            library("torch"), api()
            folders = map(self._moved, self._saved.import_path)
            # First, as in the program: the problem files' folder is last, and one may share a module's name.
            sys.path[:0] = [folder for folder in folders if folder not in sys.path[:-1]]
            with users_fault(f"Loading {self.__name__} from {self._saved.file}"):
                texts = {path: (self._folder / name).read_text("utf-8") for path, name in launch.sources.items()}
                places = {path: self._moved(path) for path in texts if path not in self._saved.fileless}
                sources = self._sources[launch.id] = Sources(texts, places)
                data = (self._folder / launch.call).read_bytes()
                self._replays[launch.id, device] = Replay(launch, data, sources, import_module("torch"), device)
        return self._replays[launch.id, device]

    def _moved(self, path: str) -> str:
        """Where a file of the program is now: in the same place as seen from the inputs, or else where it was."""
        beside = os.path.normpath(self._folder / os.path.relpath(path, self._saved.folder))
        return beside if os.path.exists(beside) else path


def _hook_name(hook: Any) -> str:
    """A name for a hook in pasted code. One that a call made has none, so the user must fill it in."""
    definition = locate(hook) if isinstance(hook, FunctionType) else None
    name = definition.file.functions[definition.position][0] if definition else getattr(hook, "__qualname__", "")
    return "" if hook is None else name if name.isidentifier() else "PRE_HOOK"
