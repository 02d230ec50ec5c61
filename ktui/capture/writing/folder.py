"""Gathering what a program's processes recorded into problem files, without overwriting anything of the user's."""

import itertools
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

import msgspec
from msgspec import Struct

from ktui.capture.recording.launch import KERNEL
from ktui.capture.recording.recorder import DATA
from ktui.capture.recording.tally import Entry, read_entries
from ktui.capture.records import INDEX, SavedKernel, SavedLaunch, read_kernel
from ktui.capture.source.identity import digest_of
from ktui.capture.writing.problem_text import per_tile_advice, problem_text
from ktui.core.errors import InputError
from ktui.core.formatting import counted
from ktui.core.schedule import Fields
from ktui.core.study.settings import DEFAULT_TRIALS, TRIALS_PER_EXTRA_SHAPE
from ktui.formats.files import make_folder, write_whole

INPUTS = ".inputs"
NOT_TUNABLE = {
    "jit": "It has no @triton.autotune, so its caller sets the tile sizes and the grid. Add the decorator, with one "
    "config and a grid function, or write a ktui.Python problem.",
    "torch.compile": "torch.compile generates or launches it. Tune it with mode='max-autotune'; or, for a kernel of "
    "your own, capture with TORCHDYNAMO_DISABLE=1.",
}
NO_OUTPUT = "It writes to none of its tensors, so no schedule could be checked."


class Seen(Struct):
    """A kernel that the program launched."""

    name: str
    kind: str
    calls: int
    share: float
    """Of the time in all the kernels that were seen."""
    problem: str | None = None
    """Its problem file; None if it is not tunable."""
    shapes: list[Fields] = []
    notes: list[str] = []


def write_problems(recorded: Path, folder: Path) -> list[Seen]:
    """Write a problem file for each kernel that can be tuned. Returns all kernels, the costliest first."""
    groups: dict[tuple[str, str, str], list[Entry]] = {}
    for entry in read_entries(recorded):
        groups.setdefault((entry.name, entry.kind, entry.kernel), []).append(entry)
    total_s = sum(entry.seconds for entries in groups.values() for entry in entries) or 1
    found, taken = [], set[str]()
    for (name, kind, kernel), entries in groups.items():
        seen = Seen(name, kind, sum(e.calls for e in entries), sum(e.seconds for e in entries) / total_s)
        launches = _launches(recorded / kernel, entries) if kernel else []
        saved = {launch.id for launch in launches}
        missed = [entry for entry in entries if entry.launch not in saved]
        for why in dict.fromkeys(entry.left_out or NOT_TUNABLE.get(kind, NO_OUTPUT) for entry in missed):
            calls = counted(sum(entry.calls for entry in missed if (entry.left_out or NO_OUTPUT) == why), "call")
            seen.notes.append(f"Left out, with {calls}: {why}" if launches else why)
        if launches:
            record = msgspec.json.decode((recorded / kernel / KERNEL).read_bytes(), type=SavedKernel)
            record.launches = launches
            _write(record, seen, recorded / DATA, folder, taken)
        found.append(seen)
    return sorted(found, key=lambda seen: (-seen.share, -seen.calls))


def _launches(folder: Path, entries: Sequence[Entry]) -> list[SavedLaunch]:
    launches = []
    for id in dict.fromkeys(entry.launch for entry in entries if not entry.left_out):
        launch = msgspec.json.decode((folder / f"{id}.json").read_bytes(), type=SavedLaunch)
        launch.calls = sum(entry.calls for entry in entries if entry.launch == id)
        launch.seconds = sum(entry.seconds for entry in entries if entry.launch == id)
        launches += [launch] * any(block.role != "input" and block.size for block in launch.blocks)
    return launches


def _write(kernel: SavedKernel, seen: Seen, data: Path, folder: Path, taken: set[str]) -> None:
    stem, earlier = next(_free_names(kernel, folder, taken))
    taken.add(stem)
    path, inputs = folder / f"{stem}.py", folder / f"{stem}{INPUTS}"
    text = problem_text(kernel, inputs.name, seen.share)
    seen.problem, seen.shapes = str(path), kernel.weighted_shapes
    seen.notes += filter(None, [per_tile_advice(kernel)])
    budget = DEFAULT_TRIALS + TRIALS_PER_EXTRA_SHAPE * (len(seen.shapes) - 1)
    if (needed := len(kernel.configs) * len(seen.shapes)) > budget / 2:
        seen.notes.append(
            f"The author's configs come first, and take up to {needed:,} of the default {budget:,} trials."
        )
    kernel.problem_digest = digest_of([text.encode()])
    if earlier and path.exists() and digest_of([path.read_bytes()]) != earlier.problem_digest:
        shapes = [launch.fields for launch in kernel.launches]
        kernel.launches += [each for each in earlier.launches if each.fields not in shapes]  # The user's file has them.
        path = path.with_suffix(".py.new")
        seen.notes.append(f"You have edited {stem}.py, so it is kept, with the new inputs. {path.name} is ktui's.")
    make_folder(inputs)
    files = {name for launch in kernel.launches for name in launch.files}
    for name in (name for name in files if (data / name).exists()):
        (inputs / name).unlink(missing_ok=True)
        try:
            os.link(data / name, inputs / name)
        except OSError:  # A file system with no hard links.
            shutil.copyfile(data / name, inputs / name)
    kernel.folder = str(inputs)
    kernel.fileless = sorted({file for each in kernel.launches for file in each.sources if not os.path.isfile(file)})
    write_whole(inputs / INDEX, msgspec.json.encode(kernel).decode())
    write_whole(path, text)
    for name in {name for launch in (earlier.launches if earlier else ()) for name in launch.files} - files:
        (inputs / Path(name).name).unlink(missing_ok=True)


def _is_module(name: str, import_path: Sequence[str], but_in: Path) -> bool:
    return bool(PathFinder.find_spec(name, [folder for folder in import_path if folder != str(but_in)]))


def _free_names(kernel: SavedKernel, folder: Path, taken: set[str]) -> Iterator[tuple[str, SavedKernel | None]]:
    """Names that nothing else has, each with the earlier capture of this kernel that it would replace."""
    for stem in (kernel.name + f"_{number}" * (number > 1) for number in itertools.count(1)):
        if str(folder) in kernel.import_path and _is_module(stem, [*kernel.import_path, *sys.path], folder):
            continue  # The program would import the problem file in that module's place.
        if stem not in taken and not any(os.path.lexists(folder / f"{stem}{ending}") for ending in (".py", INPUTS)):
            yield stem, None
        elif stem not in taken:
            try:
                earlier = read_kernel(folder / f"{stem}{INPUTS}")
            except InputError:
                continue
            if Path(earlier.file).name == Path(kernel.file).name or earlier.file in earlier.fileless:
                yield stem, earlier
