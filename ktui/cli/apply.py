"""`ktui apply` and `ktui verify`: run a program with its kernels' winners, or beside them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from ktui.capture.program import INTERRUPTED, Program, Report
from ktui.cli._output import column_widths, echo, echo_json, json_option
from ktui.cli._programs import WithProgram, capture_folder, parse_size
from ktui.core.errors import InputError
from ktui.core.formatting import counted, duration, listing

if TYPE_CHECKING:
    from ktui.capture.applying.verdicts import KernelVerdict
    from ktui.formats.winners_reader import Winners

MAX_MEMORY = "4G"
SLOWER = 0.9
winners_argument = click.argument("winners", nargs=-1, type=click.Path(path_type=Path))


@click.command("apply", cls=WithProgram)
@winners_argument
@click.option(
    "--strict",
    is_flag=True,
    help="Exit with 1 if a kernel's winners were stale or did not reach its launches.",
)
def apply(winners: Sequence[Path], program: list[str], strict: bool) -> int:
    """Run a program with its Triton kernels' winners, and no autotuning of those kernels.

    WINNERS are tuned.json files, winners files, studies, problem files or captures' folders.
    Default: this program's own capture.
    """
    from ktui.capture.applying.delivery import Delivery
    from ktui.capture.applying.winner_files import hand_over

    delivery = Delivery()
    with Program(program, delivery.add) as running:
        files = _gather(winners, program)
        options = {"path": hand_over(files, running.folder)}
        status = running.run("ktui.capture.applying.apply", options)
    if running.why_unhooked:
        problems = [f"no winners were applied. {running.why_unhooked}"]
    elif strict:
        problems = delivery.faults(files)
    else:
        problems = delivery.warnings(files)
    label = "error" if strict else "warning"
    for problem in problems:
        echo(f"ktui: {label}: {problem}", err=True)
    if strict and problems:
        echo("ktui: to mend that, tune the program again and export its winners.", err=True)
        return status or 1
    if strict:
        echo("ktui: all winners are current, and reached their launches.", err=True)
    return status


@click.command("verify", cls=WithProgram)
@winners_argument
@click.option(
    "--max-memory",
    default=MAX_MEMORY,
    metavar="SIZE",
    help=f"For copies of tensors. Default: {MAX_MEMORY}.",
)
@json_option
def verify(winners: Sequence[Path], program: list[str], max_memory: str, as_json: bool) -> int:
    """Run a program on the author's configs, and beside each launch run its winner on copies of the
    arguments.

    It reports each kernel's largest error, and its time with both. It exits with 1 if a winner's
    results differ, and with 2 if the program fails by itself. WINNERS are as for `ktui apply`.
    """
    from ktui.capture.applying.delivery import Delivery
    from ktui.capture.applying.verdicts import Verdicts
    from ktui.capture.applying.winner_files import hand_over, kernel_name

    max_bytes = parse_size(max_memory, "--max-memory")
    verdicts = Verdicts()
    delivery = Delivery()

    def on_report(report: Report) -> None:
        verdicts.add(report)
        delivery.add(report)

    with Program(program, on_report) as running:
        files = _gather(winners, program)
        options = {"path": hand_over(files, running.folder), "max_bytes": max_bytes}
        status = running.run("ktui.capture.applying.verify", options, as_json)
    has_failed = status != 0 and status not in INTERRUPTED
    if has_failed:
        verdicts.blame_unfinished()
    files = delivery.for_this_device(files)
    kernels = [verdicts.of(name) for name in dict.fromkeys(map(kernel_name, files))]
    timing = next((file.timing_source for file in files), "measured")
    notes = [running.why_unhooked] if running.why_unhooked else []
    if has_failed:
        notes.append(
            f"The program failed, with exit status {status}, so it may not have made all its "
            "launches."
        )
    mismatched = [kernel.name for kernel in kernels if kernel.mismatches]
    if as_json:
        summary = {"version": 1, "exit_status": status, "timing": timing, "gain": _gain(kernels)}
        echo_json(summary | {"kernels": msgspec.to_builtins(kernels), "warnings": notes})
    else:
        lines = [*_table(kernels, timing), *(f"ktui: {note}" for note in notes)]
        echo(*lines, _conclusion(kernels, mismatched), err=True)
    if mismatched:
        return 1
    return InputError.exit_status if has_failed else 0


def _gather(winners: Sequence[Path], program: Sequence[str]) -> list["Winners"]:
    """The winners that the user's arguments stand for, by path. Prints their warnings."""
    from ktui.capture.applying.gathering import gather
    from ktui.capture.applying.winner_files import grouped_warnings

    if not winners and not capture_folder(program).is_dir():
        raise InputError(
            "This program has not been tuned from this folder. Name its winners before the --."
        )
    given = winners or [capture_folder(program)]
    files = gather(given, lambda note: echo(f"ktui: {note}", err=True))
    for warning in grouped_warnings(files):
        echo(f"ktui: {warning}", err=True)
    return files


def _table(kernels: Sequence["KernelVerdict"], timing: str) -> list[str]:
    label = "" if timing == "measured" else f" ({timing})"
    heading = ["kernel", "launches", "largest error", f"Triton's{label}", "winners'", "gain"]
    rows = [[kernel.name, f"{kernel.compared:,}", *_figures(kernel)] for kernel in kernels]
    widths = column_widths([heading, *rows])

    def aligned(cells: list[str]) -> str:
        return "  ".join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])])

    lines = [aligned(heading)]
    for kernel, row in zip(kernels, rows, strict=True):
        lines.append(aligned(row))
        lines += [f"    {remark}" for remark in _remarks(kernel)]
    return lines


def _figures(kernel: "KernelVerdict") -> list[str]:
    if not kernel.after_ms:
        return ["-"] * 4
    gain = f"{kernel.before_ms / kernel.after_ms:.2f}x"
    return [
        f"{kernel.max_abs_error:.3g}",
        duration(kernel.before_ms),
        duration(kernel.after_ms),
        gain,
    ]


def _remarks(kernel: "KernelVerdict") -> list[str]:
    remarks = []
    if kernel.mismatches:
        remarks.append(
            f"MISMATCH on {kernel.mismatches:,} of them; the first is {kernel.first_mismatch}"
        )
    if kernel.same_config:
        remarks.append(f"In {kernel.same_config:,} of its launches, Triton chose the winner too.")
    remarks += [f"Left out {count:,}: {reason}." for reason, count in kernel.left_out.most_common()]
    if not kernel.compared and not kernel.left_out:
        remarks.append("The program did not launch it through its autotuner.")
    return remarks


def _gain(kernels: Sequence["KernelVerdict"]) -> float | None:
    after_ms = sum(kernel.after_ms for kernel in kernels)
    return sum(kernel.before_ms for kernel in kernels) / after_ms if after_ms else None


def _conclusion(kernels: Sequence["KernelVerdict"], mismatched: Sequence[str]) -> str:
    from ktui.formats.export.captured import SCRATCH_HINT

    if mismatched:
        remedy = "Exclude that config, or take its knobs' approval back with `ktui approve --off`"
        return (
            f"ktui: the winners of {listing(mismatched)} give other results. {remedy}. "
            f"{SCRATCH_HINT}"
        )
    gain = _gain(kernels)
    if gain is None:
        return "ktui: nothing was verified, since no launch was compared."
    compared = counted(sum(kernel.compared for kernel in kernels), "time")
    text = (
        f"ktui: the winners were run {compared}, always with the program's own answers, at "
        f"{gain:.2f}x its speed."
    )
    if gain < SLOWER:
        text += " They make this run slower, so tune the program on it before you apply them."
    return text
