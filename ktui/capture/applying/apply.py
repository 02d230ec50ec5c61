"""`ktui.apply`: having a program's kernels launch their winners, with no autotuning."""

import functools
import os

from ktui.capture import hook
from ktui.capture.applying.winner_files import (
    WinnerFiles,
    grouped_warnings,
    kernel_name,
    received,
    say,
)
from ktui.core.errors import InputError
from ktui.formats.tuned.reading import load_kernels
from ktui.formats.winners_reader import Winners
from ktui.frontends import FRONTENDS, frontend_for
from ktui.frontends.imports import when_imported
from ktui.frontends.protocol import Frontend

_applied: dict[str, WinnerFiles] = {}
"""By the library of each front end: all files that this process has applied."""


def apply(*paths: str | os.PathLike[str]) -> None:
    """From now on, launch captured kernels with the winners in these files. Later files come first.

    A file is a program's `tuned.json`, or one kernel's winners file.

    Call it in each process of the program, before or after its kernels are defined. Nothing raises
    at a launch: where a winner cannot be applied, the kernel autotunes as usual, and a warning on
    standard error says why. Raises InputError for a file that is damaged, or is of another kind.

    Example:
        >>> import subprocess, sys
        >>> from pathlib import Path
        >>> _ = Path("app.py").write_text('''
        ... import sys, torch, ktui
        ... import triton
        ... import triton.language as tl
        ... if len(sys.argv) > 1:
        ...     ktui.apply(sys.argv[1])
        ... @triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], ["n"])
        ... @triton.jit
        ... def twice(y, x, n, BLOCK: tl.constexpr):
        ...     i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        ...     tl.store(y + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)
        ... x = torch.rand(100, device="cuda" if torch.cuda.is_available() else "cpu")
        ... twice[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](torch.empty_like(x), x, 100)
        ... print(twice.best_config.kwargs["BLOCK"])
        ... ''')
        >>> def python(*words):
        ...     return subprocess.check_output([sys.executable, *words], text=True)
        >>> _ = python("-m", "ktui", "-o", "kernels", "--trials=2", "--", sys.executable, "app.py")
        >>> _ = python("-m", "ktui", "export", "kernels", "-o", "tuned.json")
        >>> import json
        >>> winner = json.loads(Path("tuned.json").read_text())["kernels"][0]["winners"][0]
        >>> int(python("app.py", "tuned.json")) == winner["config"]["BLOCK"]
        True
    """
    if not paths:
        raise InputError("Name the files to apply. `ktui export DIR -o tuned.json` writes one.")
    files = []
    for path in paths:
        files += load_captured(path)
    if hook.request() and hook.request()["module"] != __name__:
        return  # `ktui capture` and `ktui verify` run the program on the author's configs.
    for warning in grouped_warnings(files):
        say(f"ktui: {warning}")
    for library in FRONTENDS:
        when_imported(library, functools.partial(_apply_or_warn, library, files))


def install(frontend: Frontend, path: str) -> None:
    """What `ktui apply` does in each of the program's processes."""
    _apply(frontend, received(path))


def _apply_or_warn(library: str, files: list[Winners]) -> None:
    try:
        _apply(frontend_for(library), files)
    except Exception as error:  # This may run inside the program's own `import`.
        say(f"ktui: warning: no winners are applied. {error}")


def _apply(frontend: Frontend, files: list[Winners]) -> None:
    winners = _applied.setdefault(frontend.library, WinnerFiles(frontend))
    winners.add(files)
    frontend.apply(winners)


def load_captured(path: str | os.PathLike[str]) -> list[Winners]:
    """The winners of each captured kernel in a file."""
    return [require_captured(winners, path) for winners in load_kernels(path)]


def require_captured(winners: Winners, path: object) -> Winners:
    """Raise InputError unless these winners, read from `path`, are a captured kernel's."""
    if not kernel_name(winners):
        raise InputError(
            f"{path} holds the winners of a problem that `ktui capture` did not write, so there "
            "is no kernel to apply them to. Read them with ktui.load_winners, or paste `ktui "
            "export --format triton`."
        )
    return winners
