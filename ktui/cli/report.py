"""`ktui report`: write a study's report as Markdown, HTML and JSON."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ktui.analysis.profiling.counters import COUNTER_SETS
from ktui.analysis.profiling.profile import load_profiles
from ktui.cli._options import at_revision, revision_option
from ktui.cli._output import echo, echo_json
from ktui.client.program import is_capture
from ktui.client.selectors import find_shape
from ktui.client.study import Study
from ktui.core.bulk_load import bulk_load
from ktui.core.errors import InputError
from ktui.formats.files import make_folder, write_whole
from ktui.reports.reportability import Demands

if TYPE_CHECKING:
    from ktui.reports.render.document import Block

HELD_OUT_HELP = "Held-out shapes that the verdict needs. Default: 1 where there are several shapes."


@click.command("report")
@click.argument("path", metavar="STUDY|DIR", type=click.Path())
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    type=click.Path(),
    help="Default: `report` in the study's folder.",
)
@revision_option
@click.option(
    "--shape",
    multiple=True,
    metavar="M=512,N=512",
    help="A shape to go into in detail. Repeatable.",
)
@click.option("--min-held-out", type=click.IntRange(min=0), metavar="N", help=HELD_OUT_HELP)
@click.option(
    "--counters",
    multiple=True,
    type=click.Choice(list(COUNTER_SETS)),
    help="Counters the verdict needs.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and write files only with -o.")
def command(
    path: str,
    output: str | None,
    revision: str | None,
    shape: tuple[str, ...],
    min_held_out: int | None,
    counters: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write a study up as report.md, report.html and report.json, ending with whether its figures
    can be quoted.
    """
    if is_capture(path):
        if revision or shape or min_held_out is not None or counters:
            raise InputError(
                f"{path} holds a whole program. For that option, name one kernel's problem file."
            )
        _report_program(Path(path), output, as_json)
        return
    from ktui.reports.study_data import build_report
    from ktui.reports.study_layout import report_page

    with bulk_load():
        study = Study(path)
        state = at_revision(study.state, revision)
        detailed = list(dict.fromkeys(find_shape(state, given) for given in shape))
        demands = Demands(min_held_out, counters)
        is_current = state.current is study.state.current
        report = build_report(
            state, path, load_profiles(study.folder), demands, detailed, is_current
        )
    if output or not as_json:
        written = write_pages(
            Path(output or study.folder / "report"), "report", report, report_page(report)
        )
    if as_json:
        echo_json(report)
    else:
        reasons = [f"  - {reason['text']}" for reason in report["reasons"]]
        echo(*map(str, written), f"Verdict: {report['verdict']}", *reasons)


def _report_program(folder: Path, output: str | None, as_json: bool) -> None:
    from ktui.cli._program_run import open_program
    from ktui.cli._program_summary import table
    from ktui.reports.program_data import program_document
    from ktui.reports.program_layout import program_page

    program = open_program(folder)
    result = program.present_result()
    document = program_document(program.folder, program.record, result, since=time.time())
    if output or not as_json:
        page = program_page(program.title, result, document)
        written = write_pages(Path(output or folder / "report"), "report", document, page)
    if as_json:
        echo_json(document)
    else:
        echo(*map(str, written), *table(result))


def write_pages(folder: Path, stem: str, data: dict[str, Any], page: "list[Block]") -> list[Path]:
    from ktui.reports.render.document import to_markdown
    from ktui.reports.render.html import to_html

    texts = {
        "html": to_html(page),
        "md": to_markdown(page),
        "json": json.dumps(data, indent=2) + "\n",
    }
    make_folder(folder)
    for suffix, text in texts.items():
        write_whole(folder / f"{stem}.{suffix}", text)
    return [folder / f"{stem}.{suffix}" for suffix in texts]
