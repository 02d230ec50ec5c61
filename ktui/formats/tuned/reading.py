"""Reading `tuned.json`, without importing the app or NumPy."""

import json
import os
from pathlib import Path
from typing import Any

import msgspec

from ktui.core.errors import InputError
from ktui.core.expression import parse
from ktui.core.schedule import describe, plain_value, shape_key
from ktui.core.versions import refuse_newer
from ktui.formats.files import read_json, read_text
from ktui.formats.tuned.layout import VERSION, TunedFile, TunedKernel, winners_of
from ktui.formats.winners_reader import TUNED_FORMAT, Winners, winners_in

MAX_BYTES = 256 * 2**20
REMEDY = "Restore it from version control, or delete it and export again."


def load_kernels(path: str | os.PathLike[str]) -> list[Winners]:
    """The winners of each kernel in a `tuned.json`, or of the one kernel in a winners file."""
    if os.path.isdir(path):
        raise InputError(
            f"{path} is a folder. Write its winners with `ktui export DIR -o tuned.json`."
        )
    document = read_json(Path(path), MAX_BYTES)
    if isinstance(document, dict) and "winners" in document:
        return [winners_in(document, path)]
    return [winners_of(kernel) for kernel in _kernels_in(document, path)]


def read_tuned(path: Path) -> list[TunedKernel]:
    """The entries of a `tuned.json`. Raises InputError for a damaged file, or for any other."""
    return _kernels_in(read_json(path, MAX_BYTES), path)


def looks_tuned(path: Path) -> bool:
    """Whether a file is a `tuned.json`, even a damaged one."""
    if not path.is_file():
        return False
    try:
        return f'"{TUNED_FORMAT}"' in read_text(path, MAX_BYTES)
    except InputError:
        return False


def _kernels_in(document: Any, path: object) -> list[TunedKernel]:
    if not isinstance(document, dict) or document.get("format") != TUNED_FORMAT:
        raise InputError(
            f'{path} is not a tuned.json of ktui\'s: it lacks "format": "{TUNED_FORMAT}". '
            "Check the path. `ktui export DIR -o tuned.json` writes one."
        )
    refuse_newer(path, document.get("version"), VERSION)
    try:
        kernels = msgspec.convert(document, TunedFile).kernels
        _check_kernels(kernels)
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"{path} is damaged: {str(error).rstrip('.')}. {REMEDY}") from None
    return kernels


def _check_kernels(kernels: list[TunedKernel]) -> None:
    """Refuse what a merge or an edit by hand can leave in valid JSON."""
    seen = set()
    for kernel in kernels:
        if kernel.identity in seen:
            raise InputError(f"it has two entries for {kernel.name} on {kernel.device}")
        seen.add(kernel.identity)
        if not kernel.name:
            raise InputError("a kernel has no name")
        _check_numbers(kernel)
        _check_keys(kernel)
        for rule in [*kernel.rules, *kernel.excluded_rules]:
            parse(rule)


def _check_numbers(kernel: TunedKernel) -> None:
    try:
        json.dumps(msgspec.to_builtins(kernel), allow_nan=False)
    except ValueError:
        raise InputError(f"{kernel.name} has a number that is not finite") from None


def _check_keys(kernel: TunedKernel) -> None:
    keys = [winner.key for winner in kernel.winners]
    keys += [left.key for left in kernel.left_to_triton]
    seen = set()
    for key in keys:
        for name, value in key.items():
            plain_value(value, f"In a key of {kernel.name}, {name}")
        if shape_key(key) in seen:
            raise InputError(f"{kernel.name} has two entries for {describe(key)}")
        seen.add(shape_key(key))
