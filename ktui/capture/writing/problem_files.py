"""Writing captured kernels' problem files and inputs, without overwriting the user's files."""

import itertools
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

import msgspec

from ktui.capture.recording.store import Store
from ktui.capture.records import INDEX, INPUTS, SavedKernel, read_kernel
from ktui.capture.writing.earlier_inputs import EarlierInputs
from ktui.capture.writing.problem_text import problem_text
from ktui.capture.writing.space import offered_values
from ktui.core.errors import InputError
from ktui.formats.files import write_whole
from ktui.formats.privacy import is_for_group, make_private_folder
from ktui.frontends.digest import digest_of


class ProblemFiles:
    """The folder that one capture writes to. It may hold earlier captures, and the user's files."""

    def __init__(self, folder: Path, store: Store, kernels: Sequence[SavedKernel]) -> None:
        """`store` has the files of the launches, and `kernels` are all that will be written."""
        self._folder = folder
        self._store = store
        self._tuners = {(kernel.name, kernel.tuner_digest) for kernel in kernels}
        self._taken: set[str] = set()

    def write(self, kernel: SavedKernel, share: float) -> tuple[Path, list[str]]:
        """Write a kernel's inputs and problem file. Returns that file, and notes for the user."""
        stem, earlier = self._choose_name(kernel)
        self._taken.add(stem)
        problem = self._folder / f"{stem}.py"
        inputs = problem.with_suffix(INPUTS)
        if earlier:
            earlier_inputs = EarlierInputs(earlier, inputs, kernel, self._store)
            kernel.launches = earlier_inputs.launches()
            kernel.absent = earlier_inputs.absent()
        text = problem_text(kernel, inputs.name, share)
        kernel.problem_digest = digest_of([text.encode()])
        target = problem
        notes = []
        if earlier and _was_edited(problem, earlier):
            target = problem.with_suffix(".py.new")
            notes.append(
                f"You have edited {problem.name}, so it is kept, with the new inputs. "
                f"{target.name} is ktui's."
            )
            _serve_edited_file(kernel, earlier)
        self._write_inputs(kernel, inputs)
        write_whole(target, text, private=True)
        if earlier:
            for name in _stored_files(earlier) - _stored_files(kernel):
                (inputs / Path(name).name).unlink(missing_ok=True)
        return problem, notes

    def _write_inputs(self, kernel: SavedKernel, inputs: Path) -> None:
        make_private_folder(inputs)
        if not is_for_group(inputs):
            inputs.chmod(0o700)
        for name in kernel.files:
            source = self._store.data / name
            if source.exists():  # The others are there from an earlier capture.
                _place(source, inputs / name)
        write_whole(inputs / ".gitignore", "*\n", private=True)  # It holds the program's data.
        kernel.folder = str(inputs)
        kernel.fileless = sorted(path for path in kernel.sources if not os.path.isfile(path))
        write_whole(inputs / INDEX, msgspec.json.encode(kernel).decode(), private=True)

    def _choose_name(self, kernel: SavedKernel) -> tuple[str, SavedKernel | None]:
        """The first name that is free, or that an earlier capture of this kernel has, with that."""
        stems = numbered(kernel.name)
        while True:
            stem = next(stems)
            if stem in self._taken or self._would_hide_module(stem, kernel):
                continue
            inputs = self._folder / f"{stem}{INPUTS}"
            if not os.path.lexists(inputs) and not os.path.lexists(self._folder / f"{stem}.py"):
                return stem, None
            try:
                earlier = read_kernel(inputs)
            except InputError:
                continue
            if self._replaces(kernel, earlier):
                return stem, earlier

    def _would_hide_module(self, stem: str, kernel: SavedKernel) -> bool:
        """Whether the program would import a problem file of this name in place of a module."""
        folder = str(self._folder)
        if folder not in kernel.import_path:
            return False
        elsewhere = [other for other in (*kernel.import_path, *sys.path) if other != folder]
        return PathFinder.find_spec(stem, elsewhere) is not None

    def _replaces(self, kernel: SavedKernel, earlier: SavedKernel) -> bool:
        """Whether an earlier capture is of this kernel, and not of another with its name."""
        has_other_configs = earlier.tuner_digest != kernel.tuner_digest
        if has_other_configs and (earlier.name, earlier.tuner_digest) in self._tuners:
            return False  # It belongs to another autotuner of this capture.
        is_same_file = Path(earlier.file).name == Path(kernel.file).name
        return is_same_file or earlier.file in earlier.fileless


def numbered(name: str) -> Iterator[str]:
    yield name
    for number in itertools.count(2):
        yield f"{name}_{number}"


def _stored_files(kernel: SavedKernel) -> set[str]:
    names = kernel.files
    for launch in kernel.absent:
        names |= launch.data_files
    return names


def _was_edited(problem: Path, earlier: SavedKernel) -> bool:
    return problem.exists() and digest_of([problem.read_bytes()]) != earlier.problem_digest


def _serve_edited_file(kernel: SavedKernel, earlier: SavedKernel) -> None:
    """Carry over what the user's edited problem file still refers to: its values and its shapes."""
    kernel.offered = offered_values(earlier)
    if earlier.tuner_digest in ("", kernel.tuner_digest):
        shapes = [launch.fields for launch in kernel.launches]
        kernel.launches += [launch for launch in earlier.launches if launch.fields not in shapes]


def _place(source: Path, target: Path) -> None:
    """Put a file in place in one step, so that a full disk leaves an earlier capture whole."""
    partial = source.with_name("placing")
    partial.unlink(missing_ok=True)
    try:
        os.link(source, partial)
    except OSError:  # A file system with no hard links.
        shutil.copy(source, partial)
    shutil.move(partial, target)
