"""The commands that open the app: `ktui`, `ktui FILE`, `ktui STUDY` and `ktui demo`."""

import sys
from pathlib import Path
from typing import Any

import click

from ktui.cli._options import F, search_options
from ktui.cli._program_run import open_program, run_program
from ktui.client.demo import demo_problem, triton_demo
from ktui.client.program import is_capture, program_options
from ktui.client.protocol import LaunchRequest
from ktui.client.spawn import plan_launch
from ktui.core.errors import InputError
from ktui.core.resources import bundled
from ktui.drafting.files import holds_kernel
from ktui.ui.model.loader import ProgramOpening


def display_options(command: F) -> F:
    options = [
        click.option("--theme", metavar="NAME", help="A theme's name or file."),
        click.option("--ascii", is_flag=True, help="Draw with ASCII only."),
        click.option("--no-mouse", is_flag=True, help="Leave the mouse to the terminal."),
    ]
    for decorate in reversed(options):
        command = decorate(command)
    return command


@click.command("open")
@click.argument("target", required=False, metavar="[FILE | STUDY | DIR]", type=click.Path())
@click.option("--kernel", default="", metavar="NAME", help="Which kernel of a source file to tune.")
@search_options
@display_options
def command(target: str | None, kernel: str, **options: Any) -> None:
    """Start or resume a problem, or attach to a study.

    For a kernel's source file, it offers to draft the problem first, as `ktui init` does. With no
    terminal this does what `ktui run` does.
    """
    if target and holds_kernel(Path(target)):
        from ktui.cli._drafting import problem_for_source

        problem, options["shape"] = problem_for_source(Path(target), kernel, options["shape"])
        target = str(problem)
    elif kernel:
        raise InputError("--kernel is for a kernel's source file. A problem names its own kernel.")
    _open(target, **options)


@click.command("demo")
@click.option("--triton", is_flag=True, help="Tune a small Triton program instead.")
@search_options
@display_options
def demo(triton: bool, **options: Any) -> int:
    """Tune the built-in SGEMM: on the GPU where there is one, and on the CPU otherwise."""
    if triton:
        from ktui.cli.capture import capture_and_tune

        return capture_and_tune(triton_demo(), **options)
    name, why_not_gpu = demo_problem()
    if why_not_gpu:
        click.echo(f"ktui: the demo tunes on the CPU, because {why_not_gpu}", err=True)
    _open(str(bundled("examples") / name), **options)
    return 0


def _open(
    target: str | None, theme: str | None, ascii: bool, no_mouse: bool, detach: bool, **options: Any
) -> None:
    interactive = sys.stdin.isatty() and sys.stdout.isatty() and not detach
    context = click.get_current_context()
    if target is None and any(value not in (None, ()) for value in options.values()):
        context.fail("Name the problem file or study that these options are for.")
    if target is None and not interactive:
        click.echo(context.find_root().get_help())
        return
    if target and is_capture(target):
        program = open_program(Path(target))
        settings = program_options(options)
        if interactive:
            _run_app(ProgramOpening(program, settings), theme, ascii, no_mouse)
        else:
            run_program(program, settings, detach, None)
        return
    launch = plan_launch(target, **options) if target else None
    if launch and not interactive:
        from ktui.cli.run import run_headless

        run_headless(launch, detach)
        return
    _run_app(launch, theme, ascii, no_mouse)


def _run_app(
    launch: LaunchRequest | ProgramOpening | None, theme: str | None, ascii: bool, no_mouse: bool
) -> None:
    from ktui.ui.run import run_app

    run_app(launch, theme=theme, ascii=ascii, mouse=not no_mouse)
