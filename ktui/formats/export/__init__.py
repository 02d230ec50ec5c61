"""Exporting a study by format name.

To add a format, write a module with `write(state) -> str` and list it here.
"""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ktui.core.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from ktui.core.study.events import Opened
    from ktui.core.study.state import StudyState


def _any_problem(problem: "Opened") -> bool:
    return True


def _is_python(problem: "Opened") -> bool:
    """A recording counts, since it may be of any language."""
    return not problem.program.is_buildable


def _is_compiled(problem: "Opened") -> bool:
    """A recording counts, since it may be of any language."""
    return problem.program.is_buildable or not problem.device.can.runs_kernels


def _has_source(problem: "Opened") -> bool:
    return bool(problem.program.launches)


class Format(NamedTuple):
    module: str
    description: str
    """One line, for a list of the formats."""
    suffix: str
    """How the name of a file in this format ends, unless the user names it."""
    suits: Callable[["Opened"], bool] = _any_problem
    needs_winner: bool = False
    takes_shape: bool = False


FORMATS = {
    "winners": Format(
        "ktui.formats.export.winners",
        "each shape's winner as JSON, for ktui.load_winners",
        ".winners.json",
    ),
    "patch": Format(
        "ktui.formats.export.patch",
        "a diff for git apply that puts the winner into the source",
        ".patch",
        suits=_has_source,
        needs_winner=True,
        takes_shape=True,
    ),
    "csv": Format("ktui.formats.export.trials_csv", "every trial, one to a row", ".csv"),
    "header": Format(
        "ktui.formats.export.c_header",
        "a C header that looks up the winner for a shape",
        ".h",
        suits=_is_compiled,
        needs_winner=True,
    ),
    "defines": Format(
        "ktui.formats.export.c_defines",
        "one shape's winner as #define lines",
        ".defines.h",
        suits=_is_compiled,
        needs_winner=True,
        takes_shape=True,
    ),
    "triton": Format(
        "ktui.formats.export.triton_configs",
        "the winners as configs for @triton.autotune",
        ".triton.py",
        suits=_is_python,
        needs_winner=True,
    ),
    "vllm": Format(
        "ktui.formats.vllm",
        "a vLLM config file, with a winner for each batch size",
        ".vllm.json",
        suits=_is_python,
        needs_winner=True,
        takes_shape=True,
    ),
    "t4": Format(
        "ktui.formats.recordings.t4",
        "one shape's trials in the T4 format that tuners share",
        ".t4.json",
        takes_shape=True,
    ),
    "kernel-tuner": Format(
        "ktui.formats.recordings.kernel_tuner",
        "one shape's trials as a Kernel Tuner cache file",
        ".kernel-tuner.json",
        takes_shape=True,
    ),
}
HOLD_ONE_SHAPE = tuple(name for name, format in FORMATS.items() if format.takes_shape)


def applies(state: "StudyState", format: str) -> bool:
    """Whether a format is worth offering: it suits the study's kernel, and has results to hold."""
    chosen = FORMATS[format]
    if chosen.needs_winner and not any(map(state.winner, state.shapes)):
        return False
    return chosen.suits(state.revision.problem)


def export(state: "StudyState", format: str = "winners", shape: str | None = None) -> str:
    """The text of a study in one format."""
    from ktui.formats.export.winners import require_result, require_winner

    if format not in FORMATS:
        raise InputError(f"There is no format named {format!r}. {did_you_mean(format, FORMATS)}")
    chosen = FORMATS[format]
    if shape is not None and not chosen.takes_shape:
        raise InputError(
            f"The {format} format holds every shape; --shape is for {', '.join(HOLD_ONE_SHAPE)}."
        )
    if format == "winners":
        require_result(state)
    elif chosen.needs_winner:
        require_winner(state)
    write = import_module(chosen.module).write
    if chosen.takes_shape:
        return str(write(state, shape))
    return str(write(state))


def export_file(
    state: "StudyState", format: str, shape: str | None = None
) -> tuple[bytes, list[str]]:
    """The bytes of a study's file in one format, and what to tell the user beside it."""
    if format != "patch":
        return export(state, format, shape).encode(errors="backslashreplace"), []
    from ktui.formats.export.patch import make_patch
    from ktui.formats.export.winners import require_winner

    require_winner(state)
    return make_patch(state, shape)


def refuse_tuned_file(state: "StudyState", path: Path, format: str) -> None:
    """Raise InputError if an export to `path` would replace the problem file or a kernel's source.

    A header that the source includes may be replaced by macros, as it may be an earlier export.
    """
    problem = state.revision.problem
    program = problem.program
    kept = [problem.path]
    kept += [launch.source for launch in program.launches]
    kept += [held.wanted.path for held in program.strings.values()]
    if format not in ("header", "defines"):
        kept += program.files
    if os.path.realpath(path) in map(os.path.realpath, kept):
        raise InputError(
            f"{path} is one of the files that were tuned, and the export would replace it. Choose "
            f"another name, such as {path.stem}{FORMATS[format].suffix}."
        )


def format_of_file(path: str) -> str:
    """The format to write where the user has named only a file."""
    return "patch" if path.endswith((".patch", ".diff")) else "winners"
