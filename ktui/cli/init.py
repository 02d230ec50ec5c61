"""`ktui init`: draft a problem file from a kernel, or write a working one to start from."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from ktui.cli._output import echo
from ktui.client.demo import GPU, demo_problem
from ktui.core.errors import InputError
from ktui.core.problem.shape import parse_shape
from ktui.core.resources import bundled
from ktui.drafting.files import SOURCE_KINDS, draft_path, is_problem_file, is_source_file
from ktui.formats.files import full_path, make_folder, write_whole

SOURCE_SUFFIXES = {"c": ".c", "cuda": ".cu"}


@click.command("init")
@click.argument(
    "path", default="problem.py", metavar="[SOURCE | NEW]", type=click.Path(path_type=Path)
)
@click.option(
    "--kernel", default="", metavar="NAME", help="Which kernel of SOURCE, as in 'gemm<half, 64>'."
)
@click.option("--shape", default="", metavar="M=512,N=512", help="The sizes to tune SOURCE for.")
@click.option(
    "-I",
    "--include",
    "includes",
    multiple=True,
    type=click.Path(exists=True, file_okay=False),
    help="A folder with headers of SOURCE. Repeatable.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="The draft's file. Default: SOURCE's name with .py, or with _problem.py.",
)
@click.option(
    "--kind",
    type=click.Choice(list(SOURCE_SUFFIXES)),
    help="A starter's language. Default: cuda where it works, else c.",
)
def command(
    path: Path,
    kernel: str,
    shape: str,
    includes: Sequence[str],
    output: Path | None,
    kind: str | None,
) -> None:
    """Draft a problem file from your kernel's SOURCE, or write a NEW problem to start from.

    SOURCE is a CUDA, C or OpenCL file, or a Python file that holds a kernel as a string. The kernel
    is run, and a Python file is not. NEW is a Python file that does not exist, or a folder. Nothing
    is overwritten.
    """
    is_users_script = path.suffix == ".py" and path.is_file() and not is_problem_file(path)
    if not is_source_file(path) and not is_users_script:
        is_other_file = path.is_file() and path.suffix != ".py"
        if is_other_file or kernel or shape or includes or output:
            raise InputError(
                f"{path} is no source file to draft from. That is a file that ends in "
                f"{', '.join(SOURCE_KINDS)}, or an existing .py file that is no problem file."
            )
        _write_starter(path, kind)
        return
    if output and output.suffix != ".py":
        raise InputError(f"A problem file's name must end in .py, and {output} does not.")

    from ktui.cli._drafting import write_draft
    from ktui.drafting.drafter import Request

    fields = parse_shape(shape).fields if shape else {}
    request = Request(path, kernel, fields, [full_path(folder) for folder in includes])
    write_draft(request, output or draft_path(path))


def _write_starter(path: Path, kind: str | None) -> None:
    """Write a working problem file, and its kernel beside it."""
    kind = kind or ("cuda" if demo_problem()[0] == GPU else "c")
    problem = path if path.suffix == ".py" else path / "problem.py"
    source = problem.with_suffix(SOURCE_SUFFIXES[kind])
    folder = bundled("examples") / "starter"
    for target in (problem, source):
        if target.exists():
            raise InputError(
                f"{target} already exists. Name another file, as in `ktui init mine.py`."
            )
    make_folder(problem.parent)
    kernel = folder / f"transpose{source.suffix}"
    write_whole(source, kernel.read_text(encoding="utf-8"))
    text = (folder / f"transpose_{kind}.py").read_text(encoding="utf-8")
    write_whole(problem, text.replace(f'"{kernel.name}"', repr(source.name)))
    echo(f"Wrote {problem} and {source}. Tune it with: ktui {shlex.quote(str(problem))}")
