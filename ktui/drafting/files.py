"""Which files a problem can be drafted from, and where a draft goes. Quick to import."""

import re
from pathlib import Path

from ktui.formats.files import read_python

SOURCE_KINDS = {
    ".cu": "cuda",
    ".cuh": "cuda",
    ".cl": "opencl",
    ".c": "c",
    ".cc": "c",
    ".cpp": "c",
    ".cxx": "c",
}
"""The kind of kernel in a source file, by the file's suffix."""
KERNEL_WORD = re.compile(r"\b__(?:global__|kernel)\b")
IMPORTS_KTUI = re.compile(r"(?:^|;)[ \t]*(?:from\s+|import\s[\w ,.]*)\bktui\b", re.MULTILINE)
MAKES_PROBLEM = re.compile(r"\bProblem\(|^problem\b", re.MULTILINE)


def is_source_file(path: Path) -> bool:
    return path.suffix.lower() in SOURCE_KINDS and not path.is_dir()


def holds_kernel(path: Path) -> bool:
    """Whether a file is a kernel's source, or a Python file with a kernel and no problem."""
    if not path.is_file():
        return False
    if path.suffix != ".py":
        return is_source_file(path)
    return bool(KERNEL_WORD.search(read_python(path))) and not is_problem_file(path)


def is_problem_file(path: Path) -> bool:
    """Whether a Python file imports ktui and makes a problem. The file is not run.

    A user's program may import ktui too, to load its winners, and must not be run as a problem.
    """
    if not path.is_file():
        return False
    text = read_python(path)
    return bool(IMPORTS_KTUI.search(text) and MAKES_PROBLEM.search(text))


def draft_path(source: Path) -> Path:
    """`kernel.py` for `kernel.cu`; `kernel_problem.py` if that is some other file of the user's."""
    plain = source.with_suffix(".py")
    is_taken = plain.exists() and not is_problem_file(plain)
    if plain == source or is_taken:
        return source.with_name(f"{source.stem}_problem.py")
    return plain
