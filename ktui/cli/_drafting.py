"""Drafting a problem file for `ktui init SOURCE` and `ktui SOURCE`, and saying what came of it."""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from ktui.cli._output import echo
from ktui.core.errors import InputError, KtuiError
from ktui.core.formatting import plain
from ktui.core.name_lookup import unqualified
from ktui.core.problem.shape import parse_shape
from ktui.drafting.drafter import Drafted, Request, draft_problem
from ktui.drafting.files import draft_path, is_problem_file
from ktui.drafting.guesses import marked_guesses, suspects
from ktui.drafting.observing.arrays import SEEN
from ktui.drafting.problem_text import fixed_sentences
from ktui.drafting.space import COMPILER_KNOBS, SAME_RESULTS
from ktui.formats.files import full_path, read_python, write_whole


def problem_for_source(
    source: Path, kernel: str, shapes: Sequence[str]
) -> tuple[Path, Sequence[str]]:
    """The problem file that tunes a source file, and the shapes that are not already in it.

    If there is no such file, it is drafted. On a terminal, the user is asked first.
    """
    path = draft_path(source)
    if is_problem_file(path):
        _require_problem_for(path, source, kernel)
        echo(f"Tuning {path}, the problem file for {source}.", err=True)
        return path, shapes

    _confirm(f"{source} has no problem file. Draft {path} from it?")
    fields = parse_shape(shapes[0]).fields if shapes else {}
    drafted = write_draft(Request(source, kernel, fields, includes=[]), path)
    if drafted.failure:
        raise KtuiError(f"{path} cannot be tuned yet.")
    _confirm("Tune it now?")
    return path, shapes if len(shapes) > 1 else ()


def _confirm(question: str) -> None:
    """On a terminal, ask, and end the command if the answer is no."""
    is_interactive = sys.stdin.isatty() and sys.stdout.isatty()
    if is_interactive and not click.confirm(plain(question), default=True):
        raise click.exceptions.Exit


def _require_problem_for(path: Path, source: Path, kernel: str) -> None:
    """Refuse a problem file that names another source or another kernel than the user has."""
    text = read_python(path)
    for name in (source.name, unqualified(kernel)):
        if name and not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text):
            raise InputError(
                f"{path} is a problem file that does not name {name}. Draft another with "
                f"`ktui init {shlex.quote(str(source))} -o NEW.py`."
            )


def write_draft(request: Request, path: Path) -> Drafted:
    """Write a draft to a new file, and say what to look at in it."""
    _refuse_existing(path)
    drafted = draft_problem(request, Path(full_path(path)), _show_step)
    _refuse_existing(path)  # Drafting takes a while.
    write_whole(path, drafted.text)
    echo(f"Wrote {path}, for {drafted.draft.function}.", *_space_lines(drafted), "")
    echo(*_verdict_lines(drafted, path))
    return drafted


def _show_step(step: str) -> None:
    if sys.stderr.isatty():
        echo(f"{step}...", err=True)


def _refuse_existing(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise InputError(
            f"{path} already exists. Tune it with `ktui {shlex.quote(str(path))}`, or draft "
            "another file with `-o`."
        )


def _space_lines(drafted: Drafted) -> list[str]:
    """What became a knob, what a shape field, and what stays fixed."""
    draft = drafted.draft
    free = {name: knob.choices for name, knob in draft.knobs.items() if len(knob.choices) > 1}
    lines = ["Knobs: " + ", ".join(f"{name} {choices}" for name, choices in free.items())]
    if COMPILER_KNOBS[draft.kind][0] in free:
        lines[0] += ". That is a compiler option, as the source has nothing free to tune."
    if draft.fields:
        shape = [f"{name}={field.value}" for name, field in draft.fields.items()]
        lines.append(f"Shape: {', '.join(shape)}")
    lines += fixed_sentences(draft)
    if drafted.unused_fields:
        lines.append(f"Left out, as nothing depends on it: {', '.join(drafted.unused_fields)}")
    return [f"  {line}" for line in lines]


def _verdict_lines(drafted: Drafted, path: Path) -> list[str]:
    """Whether the default ran and passed, which lines to look at, and the next command."""
    guesses = marked_guesses(drafted.text)
    quoted = shlex.quote(str(path))
    if not drafted.device:
        verdict = f"It compiles, but has not run: {drafted.failure}"
        step = f"Where it can run, test the guesses with: ktui check {quoted} --run"
    elif drafted.failure:
        verdict = f"It fails on {drafted.device}: {drafted.failure}"
        guesses = suspects(guesses, drafted.failure, changed_knobs=[])
        step = f"Correct it, and test it with: ktui check {quoted} --run"
    else:
        verdict = f"It runs on {drafted.device}."
        if any(guess.doubt == SEEN for guess in guesses):
            verdict += " Its sizes and knobs are guesses from trial runs there."
        guesses = [guess for guess in guesses if guess.doubt not in (SEEN, SAME_RESULTS)]
        step = f"Tune it with: ktui {quoted}"

    lines = [verdict, *(f"Warning: {warning}" for warning in drafted.draft.warnings)]
    if guesses:
        lines += [
            "Look at these guesses first:",
            *(f"  {guess.describe(str(path))}" for guess in guesses),
        ]
    return [*lines, step]
