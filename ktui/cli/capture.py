"""`ktui capture`, `ktui -- PROGRAM` and `ktui apply`: tuning the Triton kernels of a program as it stands."""

import itertools
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from ktui.capture.program import run_program, why_unhooked
from ktui.cli._options import F, search_options
from ktui.cli._output import echo, echo_json, json_option
from ktui.cli.open import display_options
from ktui.client.spawn import plan_launch
from ktui.core.errors import InputError, KtuiError, did_you_mean
from ktui.core.formatting import counted
from ktui.formats.files import make_folder
from ktui.storage.catalog import default_folder, studies_folder

if TYPE_CHECKING:
    from ktui.capture.writing.folder import Seen

MAX_SIZE, MAX_SHAPES = "8G", 256
UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class WithProgram(click.Command):
    """A command whose words after `--` are a program to run, which it gets as `program`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = args[: args.index("--")] if "--" in args else args
        if not (program := args[len(own) + 1 :]) and not {"-h", "--help"} & set(own):
            ctx.fail(f"Put the program after two dashes, as in: ktui {ctx.info_name} -- python app.py")
        rest = super().parse_args(ctx, own)
        ctx.params["program"] = program
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- PROGRAM [ARGS]..."]


def capture_options(command: F) -> F:
    options = [
        click.option("-o", "--output", type=click.Path(path_type=Path), metavar="DIR", help="Default: one a program."),
        click.option("--kernel", "kernels", multiple=True, metavar="NAME", help="Save only this one. Repeatable."),
        click.option("--max-size", default=MAX_SIZE, metavar="SIZE", help=f"Of all saved inputs. Default: {MAX_SIZE}."),
        click.option(
            "--max-shapes",
            type=click.IntRange(1, 10_000),
            default=MAX_SHAPES,
            help=f"Of a kernel. Default: {MAX_SHAPES}.",
        ),
    ]
    for decorate in reversed(options):
        command = decorate(command)
    return command


@click.command("capture", cls=WithProgram)
@capture_options
@json_option
def capture(program: list[str], as_json: bool, **options: Any) -> int:
    """Run a program once, and write a problem file for each @triton.autotune kernel that it launches.

    The exit status is the program's. With --json, the program's own output goes to standard error.
    """
    return _capture(program, as_json=as_json, **options)[0]


@click.command("tune", cls=WithProgram)
@capture_options
@search_options
@display_options
def tune(program: list[str], theme: str | None, ascii: bool, no_mouse: bool, detach: bool, **options: Any) -> int:
    """Capture a program's Triton kernels and tune them, the costliest first. `ktui -- PROGRAM` does this."""
    capturing = {name: options.pop(name) for name in ("output", "kernels", "max_size", "max_shapes")}
    if options.pop("study") or options["shape"]:
        raise InputError("Each kernel has its own study and shapes. Give --study or --shape with its problem file.")
    plan_launch(__file__, **options)  # A bad option is refused before the program runs.
    status, files = _capture(program, **capturing)
    if not files:
        return status or InputError.exit_status
    launches = [plan_launch(file, **options) for file in files]
    if sys.stdin.isatty() and sys.stdout.isatty() and not detach:
        from ktui.ui.run import run_app

        run_app(launches[0], theme=theme, ascii=ascii, mouse=not no_mouse, offered=launches)
    else:
        from ktui.cli.run import run_headless

        for launch in launches[:1] if detach else launches:  # Searches that share a device would spoil each other.
            try:
                run_headless(launch, detach)
            except KtuiError as error:
                echo(f"ktui: {error}", err=True)
                status = status or error.exit_status
    where = [str(capturing["output"])] if capturing["output"] else []
    echo(f"To run with the winners: {shlex.join(['ktui', 'apply', *where, '--', *program])}", err=True)
    return status


@click.command("apply", cls=WithProgram)
@click.argument("winners", nargs=-1, type=click.Path(path_type=Path))
def apply(winners: Sequence[Path], program: list[str]) -> int:
    """Run a program with its Triton kernels' winners, and no autotuning of those kernels.

    WINNERS are winners files, studies, problem files or captures' folders. Default: this program's own capture.
    """
    from ktui.capture.apply import SEEN, require_captured
    from ktui.formats.winners_reader import load_winners

    with tempfile.TemporaryDirectory(prefix="ktui-") as scratch:
        folder, names, paths = Path(scratch), list[str](), list[Path]()
        for given in winners or [_default_folder(program)]:
            if not winners and not given.is_dir():
                raise InputError("This program has not been tuned from this folder. Name its winners before the --.")
            for path, text in _winners_texts(given):
                paths.append(copy := folder / f"{len(paths)}.json")
                copy.write_text(text, encoding="utf-8")
                names.append(require_captured(load_winners(copy), path).triton["kernel"])
        status = run_program(program, folder, {"module": "ktui.capture.apply", "paths": list(map(str, paths))})
        launched = (folder / SEEN).read_text("utf-8").split() if (folder / SEEN).exists() else []
        if why := why_unhooked(folder):
            echo(f"ktui: warning: no winners were applied. {why}", err=True)
        elif unused := [name for name in dict.fromkeys(names) if name not in launched]:
            echo(f"ktui: warning: the program launched no autotuned kernel named {', '.join(unused)}.", err=True)
    return status


def _winners_texts(given: Path) -> list[tuple[Path, str]]:
    from ktui.capture.writing.folder import INPUTS
    from ktui.client.study import Study
    from ktui.formats.export import export
    from ktui.formats.files import read_text
    from ktui.formats.winners_reader import load_winners

    if not (problems := [inputs.with_suffix(".py") for inputs in sorted(given.glob(f"*{INPUTS}"))]):
        if given.is_dir() or given.suffix == ".py":
            return [(given, export(Study(given).state))]
        load_winners(given)  # Its errors name the user's file.
        return [(given, read_text(given))]
    texts = []
    for problem in problems:
        try:
            texts.append((problem, export(Study(problem).state)))
        except KtuiError:
            echo(f"ktui: {problem.stem} has no winners yet. To tune it: ktui {shlex.quote(str(problem))}", err=True)
    if not texts:
        raise InputError(f"No kernel in {given} has been tuned.")
    return texts


def _default_folder(program: Sequence[str]) -> Path:
    """One for each script or module and working folder, whatever the program's other arguments are."""
    modules = [word for flag, word in itertools.pairwise(program) if flag == "-m"]
    name = next((word for word in program if word.endswith((".py", ".ipynb", ".sh"))), (*modules, program[0])[0])
    return studies_folder().with_name("captures") / default_folder(Path(name).name, os.path.abspath(name)).name


def _capture(
    program: Sequence[str],
    output: Path | None,
    kernels: Sequence[str],
    max_size: str,
    max_shapes: int,
    as_json: bool = False,
) -> tuple[int, list[str]]:
    """The program's exit status, and the problem files, the costliest first."""
    from ktui.capture.writing.folder import write_problems

    request = {"module": "ktui.capture.recording.recorder", "leave_no_trace": True}
    limits = {"max_bytes": _size(max_size), "max_shapes": max_shapes, "kernels": list(kernels)}
    make_folder(folder := (output.expanduser() if output else _default_folder(program)).absolute())
    with tempfile.TemporaryDirectory(prefix=".capturing-", dir=folder, ignore_cleanup_errors=True) as scratch:
        status = run_program(program, Path(scratch), request | limits, as_json)
        seen, unhooked = write_problems(Path(scratch), folder), why_unhooked(Path(scratch))
    files, names = [kernel.problem for kernel in seen if kernel.problem], [kernel.name for kernel in seen]
    notes = [f"The program failed, with exit status {status}."] * bool(status)
    if not seen:
        notes.append(unhooked or "The program launched no Triton kernel.")
    elif status:
        notes.append("These are the kernels that it had launched by then.")
    notes += [f"It launched no kernel named {k}. {did_you_mean(k, names)}" for k in kernels if seen and k not in names]
    if as_json:
        summary = {"version": 1, "folder": str(folder), "exit_status": status}
        echo_json(summary | {"kernels": msgspec.to_builtins(seen), "warnings": notes})
    else:
        echo(*(f"ktui: {note}" for note in notes), *_listing(seen, folder, len(files)), err=True)
    return status, files


def _listing(seen: Sequence["Seen"], folder: Path, tunable: int) -> list[str]:
    if not seen:
        return []
    lines = [f"ktui captured {counted(tunable, 'kernel')} in {folder}" if tunable else "ktui found no kernel to tune."]
    width = max(len(kernel.name) for kernel in seen)
    for kernel in seen:
        outcome = "seen, but not tunable"
        if kernel.problem:
            outcome = f"{counted(len(kernel.shapes), 'shape')}, {Path(kernel.problem).name}"
        lines.append(f"{kernel.share:>6.0%}  {kernel.name:<{width}}  {counted(kernel.calls, 'call')}, {outcome}")
        lines += [f"          {note}" for note in kernel.notes]
    return lines


def _size(text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.strip().upper())):
        raise InputError(f"Cannot read --max-size {text!r}. Write it like 500M or 20G.")
    return int(float(found[1]) * UNITS[found[2] or ""])
