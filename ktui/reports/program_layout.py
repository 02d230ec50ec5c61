"""The page of a program's report: its table of kernels, and then each kernel's winners."""

from pathlib import Path
from typing import Any

from ktui.core.formatting import counted, duration
from ktui.core.programs.results import KernelResult, ProgramResult
from ktui.core.schedule import describe
from ktui.reports.program_data import failure_text, proposal_text
from ktui.reports.render.document import Block, Heading, Highlights, Item, Items, Paragraph, table

METHOD = (
    "Times are over all the calls that were captured. Before is the best of the author's configs "
    "for each key, which Triton's own autotuning would choose. The times are worked out from each "
    "key's trials; ktui verify measures the gain inside the program."
)


def program_page(title: str, result: ProgramResult, document: dict[str, Any]) -> list[Block]:
    """`document` is the program's `program_document`."""
    figures = {"Kernels": result.total_text}
    if result.proposals_text:
        figures["If approved"] = result.proposals_text
    if result.device:
        figures["Device"] = f"{result.device} ({result.timing} times)"
    page: list[Block] = [
        Heading(title, level=1),
        Highlights(figures),
        *map(Paragraph, document["warnings"]),
        table(map(result.cells, result.kernels)),
        Paragraph(METHOD),
    ]
    for kernel, entry in zip(result.kernels, document["kernels"], strict=True):
        page += _kernel_section(kernel, entry)
    return page


def _kernel_section(result: KernelResult, entry: dict[str, Any]) -> list[Block]:
    remarks = []
    if result.study:
        problem_file = Path(entry["problem"]).name
        for proposal, _ in result.times.proposals:
            remarks.append(proposal_text(result.study, proposal, problem_file))
        remarks.append(failure_text(result.study))
    remarks += entry["warnings"]
    return [
        Heading(result.kernel.name),
        Paragraph(f"{counted(result.kernel.calls, 'call')}; {result.state_text}."),
        table(map(_winner_row, entry["winners"])),
        Items([Item(remark) for remark in remarks if remark]),
    ]


def _winner_row(winner: dict[str, Any]) -> dict[str, object]:
    row: dict[str, object] = {
        "key": describe(winner["shape"]),
        "winner": describe(winner["config"]),
        "time": duration(winner["median_ms"]),
    }
    if winner["authors_best"] and winner["authors_best"] != winner["config"]:
        row["author's best"] = describe(winner["authors_best"])
        row["gain"] = f"{winner['authors_best_ms'] / winner['median_ms']:.2f}x"
    return row
