"""Finding the source, library and data files that Python code names, without running it."""

import itertools
import os
import re
from collections.abc import Iterable

from ktui.formats.files import full_path

CODE = r".*\.(?:py|so[.\d]*|c|cc|cpp|cxx|cu|cl|h|hpp|cuh|ptx|cubin|fatbin)"
CODE_OR_DATA = rf"{CODE}|.*\.(?:np[yz]|pth?|safetensors|json|toml|ya?ml)"
"""A file of another kind may well be one that the code writes, such as a log."""
PATH = re.compile(r"[^\x00-\x1f]{1,1024}")


def files_named(strings: Iterable[str], folders: Iterable[str], kinds: str) -> set[str]:
    """The files of these kinds that `strings` name, in `folders` or in a folder that other strings name."""
    names = set(filter(PATH.fullmatch, strings))
    if not (files := set(filter(re.compile(kinds).fullmatch, names))):
        return set()
    files |= {name.lstrip("/") for name in files}  # As in f"{HERE}/kernel.so".
    places = {os.sep, *folders}
    for _ in range(2):  # As in HERE / "build" / "lib" / "kernel.so".
        joined = (os.path.join(*pair) for pair in itertools.product(places, names - files))
        places |= set(map(full_path, filter(os.path.isdir, joined)))
    return set(map(full_path, filter(_is_input, (os.path.join(place, file) for place in places for file in files))))


def _is_input(path: str) -> bool:
    """Whether it can be read, and is not ktui's own export, which a kernel may look its defaults up in."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return not (path.endswith(".json") and b'"ktui":' in file.read(64))
