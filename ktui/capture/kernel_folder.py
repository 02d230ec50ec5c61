"""Loading a captured kernel's launches from its folder of inputs, and describing it for a study."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ktui.bench.loading.user_code import is_users, users_fault
from ktui.capture.records import INDEX, SavedLaunch, read_kernel
from ktui.capture.replay import Replay
from ktui.capture.source.rebuilding import Sources
from ktui.capture.tolerances import problem_rtol
from ktui.capture.writing.space import why_results_differ
from ktui.core.errors import InputError
from ktui.core.formatting import listing
from ktui.core.problem.autotuned import AutotunedKernel, CapturedKey
from ktui.core.schedule import Config, Fields, describe, schedule_id, shape_key
from ktui.devices.python.frameworks import library
from ktui.frontends import frontend_for
from ktui.frontends.definitions import locate
from ktui.frontends.digest import digest_of
from ktui.frontends.protocol import Kernel

MOST_LISTED_SHAPES = 6


class KernelFolder:
    """One kernel's folder of inputs. Its launches are unpickled when they are first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.saved = read_kernel(path)
        self._frontend = frontend_for(self.saved.frontend)
        self._replays: dict[tuple[str, str], Replay] = {}
        """By the id of the launch, and the device."""
        self._sources: dict[str, Sources] = {}
        self._in_use: list[Replay] = []

    def launches_at(self, fields: Fields) -> list[SavedLaunch]:
        """The saved launches of one key. Those that are timed come first."""
        for launches in self.saved.shapes:
            if launches[0].fields == fields:
                return launches
        shapes = [describe(launches[0].fields) for launches in self.saved.shapes]
        raise InputError(
            f"The program did not launch {self.saved.name} with {describe(fields)}, so there are "
            "no inputs for it. Capture a run that does. This one has: "
            f"{listing(shapes, MOST_LISTED_SHAPES)}."
        )

    def paths(self) -> list[str]:
        """The index, and the source files where they are now."""
        files = self.saved.sources - set(self.saved.fileless)
        return [str(self.path / INDEX), *sorted(map(self._present_path, files))]

    def switch_to(self, launches: Sequence[SavedLaunch], device: str) -> list[Replay]:
        """The replays of some launches. Those that were in use before let go of their memory."""
        replays = [self._replay(launch, device) for launch in launches]
        for replay in self._in_use:
            if replay not in replays:
                replay.release()
        self._in_use = replays
        return replays

    def release(self) -> None:
        """Make the replays that are in use let go of their memory."""
        for replay in self._in_use:
            replay.release()
        self._in_use = []

    def _replay(self, launch: SavedLaunch, device: str) -> Replay:
        if (launch.id, device) not in self._replays:
            self._replays[launch.id, device] = self._load(launch, device)
        return self._replays[launch.id, device]

    def _load(self, launch: SavedLaunch, device: str) -> Replay:
        library("torch")
        names = self._frontend.source_names()
        self._extend_import_path()
        with users_fault(f"Loading {self.saved.name} from {self.saved.file}"):
            texts = {}
            present_paths = {}
            for path, name in launch.sources.items():
                texts[path] = (self.path / name).read_text("utf-8")
                if path not in self.saved.fileless:
                    present_paths[path] = self._present_path(path)
            sources = Sources(texts, present_paths, names)
            self._sources[launch.id] = sources
            data = (self.path / launch.call).read_bytes()
            return Replay(self._frontend, launch, data, sources, device)

    def _extend_import_path(self) -> None:
        """Put the program's folders first, as the program had them.

        That goes for the problem files' folder too, which is last: a module may share its name with
        a problem file.
        """
        folders = [self._present_path(folder) for folder in self.saved.import_path]
        sys.path[:0] = [folder for folder in folders if folder not in sys.path[:-1]]

    def _present_path(self, path: str) -> str:
        """Where a file of the program is now: as it lay relative to the inputs, or where it was."""
        relative = os.path.relpath(path, self.saved.folder)
        moved = os.path.normpath(self.path / relative)
        return moved if os.path.exists(moved) else path

    def describe(self, scratch: Sequence[str]) -> AutotunedKernel:
        """Load all launches from the sources as those are now, and say what a study must know."""
        saved = self.saved
        replays = [self._replay(launch, "meta") for launch in saved.launches]
        kernel = replays[0].launch.kernel
        identity = self._frontend.identify(kernel)
        files: dict[str, str] = {}
        for sources in self._sources.values():
            files |= sources.files
        return AutotunedKernel(
            name=saved.name,
            digest=identity.code,
            files={path: text for path, text in files.items() if is_users(path)},
            prunes=kernel.prunes,
            expressions=kernel.expressions(),
            hooks=_hooks(kernel),
            tuner_digest=identity.tuner,
            configs=saved.configs,
            keys=self._keys(),
            compiler_options=tuple(kernel.compiler_options()),
            free_options=self._free_options(kernel),
            scratch=list(scratch),
            captured_rtol=problem_rtol(saved),
            why_results_differ=why_results_differ(saved),
            notes=saved.notes,
            failure=saved.failure,
            compiler=self._frontend.compiler_version(),
            plain=saved.plain,
        )

    def _keys(self) -> dict[str, CapturedKey]:
        """The keys by shape, the costliest first."""

        def seconds(launches: list[SavedLaunch]) -> float:
            return sum(launch.seconds for launch in launches)

        index_of = {schedule_id(config): index for index, config in enumerate(self.saved.configs)}
        keys = {}
        for launches in sorted(self.saved.shapes, key=seconds, reverse=True):
            first = launches[0]
            indices = [index_of[schedule_id(config)] for config in (first.ran, *first.configs)]
            authors = list(dict.fromkeys(indices))
            timed = [launch for launch in launches if launch.timed]
            calls = [launch.call_digest for launch in launches]
            keys[shape_key(first.fields)] = CapturedKey(
                authors,
                first.authors_only,
                launch_digest=digest_of(self._definitions(timed)),
                timed_digest=self._digest(timed),
                checked_digest=digest_of([self._digest(launches), calls]),
            )
        return keys

    def _definitions(self, launches: Sequence[SavedLaunch]) -> list[str]:
        """The text of the functions and constants that some loaded launches use."""
        definitions: set[str] = set()
        for launch in launches:
            definitions |= self._sources[launch.id].used
        return sorted(definitions)

    def _digest(self, launches: Sequence[SavedLaunch]) -> str:
        """A hash of some loaded launches' functions, grids and data."""
        parts: list[object] = [self._definitions(launches)]
        for launch in launches:
            parts += [launch.id, launch.blocks, launch.scalars, launch.attributes]
            # A capture that has no hash of its host functions is known by its pickle.
            parts.append(launch.host_digest or launch.call)
        return digest_of(parts)

    def _free_options(self, kernel: Kernel) -> tuple[str, ...]:
        """An option that a grid or a heuristic reads is a constant like any other."""
        visible = self.saved.in_grid
        for launch in self.saved.launches:
            visible.update(launch.in_heuristics)
        return tuple(option for option in kernel.free_options() if option not in visible)


def _hooks(kernel: Kernel) -> list[tuple[Config, str]]:
    """Each of the author's configs with the name of its hook; empty if none has a hook."""
    if not kernel.has_hooks:
        return []
    names = [_hook_name(kernel.hook_of(config)) for config in kernel.configs]
    return list(zip(kernel.schedules(kernel.configs), names, strict=True))


def _hook_name(hook: Any) -> str:
    """A hook's name for pasted code. One that a call made has none, so the user must fill it in."""
    if hook is None:
        return ""
    definition = locate(hook)
    name = definition.qualified_name if definition else getattr(hook, "__qualname__", "")
    return name if name.isidentifier() else "PRE_HOOK"
