"""The text that the commands print about a whole program: its progress, table and remarks."""

from collections import defaultdict
from pathlib import Path

from ktui.cli._output import column_widths
from ktui.core.formatting import clock, counted, listing
from ktui.core.programs.live_status import ProgramActivity
from ktui.core.programs.results import (
    COLUMNS,
    FIGURE_COLUMNS,
    KernelResult,
    ProgramResult,
)
from ktui.reports.program_data import failure_text, kernel_warnings, proposal_text

LONGEST_STATE = 60
MOST_PROPOSALS = 3
MOST_NAMED = 6


def progress_line(result: ProgramResult, activity: ProgramActivity) -> str:
    time = clock(activity.elapsed_s)
    if activity.budget_s:
        time += f" of {clock(activity.budget_s)}"
    tunable = [kernel for kernel in result.kernels if kernel.kernel.problem]
    done = sum(1 for kernel in tunable if not kernel.is_under_way)
    trials = counted(sum(kernel.trials for kernel in tunable), "trial")
    kernels = f"{done}/{len(tunable)} kernels done"
    return f"{activity.phase} {time}, {kernels}, {trials}: {result.total_text}"


def summary(result: ProgramResult, folder: Path) -> list[str]:
    """What a program's search prints at its end. The table comes last, so it stays in sight."""
    lines = []
    for remark, names in _remarks(result, folder).items():
        lines.append(f"{listing(names, MOST_NAMED)}: {remark}")
    if lines:
        lines.append("")
    return [*lines, *table(result)]


def table(result: ProgramResult) -> list[str]:
    """A row for each kernel, and the total. A column that is empty is left out."""
    rows = [result.cells(kernel) for kernel in result.kernels]
    for row in rows:
        if len(row["state"]) > LONGEST_STATE:
            row["state"] = row["state"][: LONGEST_STATE - 3] + "..."
    columns = [name for name in COLUMNS if any(row[name] for row in rows)]
    grid = [columns, *([row[name] for name in columns] for row in rows)]
    widths = column_widths(grid)
    lines = []
    for cells in grid:
        padded = []
        for name, cell, width in zip(columns, cells, widths, strict=True):
            padded.append(cell.rjust(width) if name in FIGURE_COLUMNS else cell.ljust(width))
        lines.append("  ".join(padded).rstrip())

    label = "" if result.timing == "measured" else f", in {result.timing} times"
    total = f"All kernels{label}: {result.total_text}"
    if result.proposals_text:
        total += f"; {result.proposals_text}"
    return [*lines, total]


def _remarks(result: ProgramResult, folder: Path) -> dict[str, list[str]]:
    """Each remark once, with the kernels that it is about."""
    names_by_remark = defaultdict(list)
    for kernel in result.kernels:
        for remark in [*_findings(kernel, folder), *kernel_warnings(kernel)]:
            names_by_remark[remark].append(kernel.kernel.name)
    return names_by_remark


def _findings(result: KernelResult, folder: Path) -> list[str]:
    study = result.study
    if study is None:
        return []
    problem_file = str(folder / result.kernel.problem)
    proposals = result.times.proposals[:MOST_PROPOSALS]
    findings = [proposal_text(study, proposal, problem_file) for proposal, _ in proposals]
    findings.append(failure_text(study))
    return [finding for finding in findings if finding]
