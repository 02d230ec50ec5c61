"""The commands that export results, copy schedules, show compiler listings and run the profiler."""

import json
import os
import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from ktui.client.problem_files import listings
from ktui.core.errors import InputError, KtuiError
from ktui.core.schedule import defines
from ktui.formats.export import FORMATS, applies, export_file, refuse_tuned_file
from ktui.formats.files import write_whole
from ktui.ui.messages import ShowDialog
from ktui.ui.modals.pager import Pager, Section, copy
from ktui.ui.modals.prompt import Prompt
from ktui.ui.modals.question import Choice, Question
from ktui.ui.model.listings import listing_sections
from ktui.ui.model.session import Row, Session, name_of
from ktui.ui.shell import Shell, WorkerGroup
from ktui.ui.text import Line, wrap
from ktui.ui.threads import in_thread

_PROFILING = threading.Lock()
"""Two profilers at once would spoil each other's counters."""


def export_path(session: Session, format: str) -> Path:
    """The default file for an export.

    It is named after the study, so two studies' exports never collide.
    """
    name = session.study.folder.name + FORMATS[format].suffix
    return Path(name) if os.access(".", os.W_OK) else session.study.folder / name


def export_to(session: Session, format: str, path: Path) -> None:
    refuse_tuned_file(session.state, path, format)
    shape = session.shape if FORMATS[format].takes_shape else None
    session.shell.start_worker(WorkerGroup.ENGINE, _write_export, session, format, shape, path)


async def _write_export(session: Session, format: str, shape: str | None, path: Path) -> None:
    # It waits its turn behind steering, so a pin made a moment ago is in the file.
    async with session.request(lambda: "exporting"):
        await session.catch_up()
        data, cautions = await in_thread(export_file, session.analyses.snapshot(), format, shape)
        await in_thread(write_whole, path, data)
        what = "the winners" if format == "winners" else format
        session.shell.show_message(f"Exported {what} to {path}")
        if cautions:
            pager = Pager(session.shell, f"Before you use {path.name}", {"": "\n\n".join(cautions)})
            session.shell.post_message(ShowDialog(pager))


def export_as(session: Session) -> None:
    def ask_where(format: str) -> None:
        def preview(text: str, width: int) -> list[Line]:
            path = _path(text)
            refuse_tuned_file(session.state, path, format)
            if os.path.exists(path):
                return wrap(f"Replaces {os.path.abspath(path)}", width, "warn")
            return wrap(f"Writes {os.path.abspath(path)}", width, "dim")

        def accept(text: str) -> None:
            export_to(session, format, _path(text))

        start = str(export_path(session, format))
        session.shell.open(
            Prompt(
                session.shell,
                f"Export {format} to",
                accept,
                preview,
                "export",
                start,
                selected=True,
            )
        )

    choices = []
    for name, format in FORMATS.items():
        if applies(session.state, name):
            choices.append(Choice(name, partial(ask_where, name), detail=format.description))
    session.shell.open(Question(session.shell, "Export as", choices))


def copy_defines(session: Session, rows: list[Row]) -> None:
    copy(
        session.shell,
        name_of(row.id for row in rows),
        "\n".join(defines(row.config) for row in rows),
    )


def copy_json(session: Session, rows: list[Row]) -> None:
    configs = [row.config for row in rows]
    copy(
        session.shell,
        name_of(row.id for row in rows),
        json.dumps(configs if len(rows) > 1 else configs[0]),
    )


def show_listings(session: Session, rows: list[Row]) -> None:
    """Compile the first row's schedule, and show its source and the compiler's output."""
    row = rows[0]
    problem = session.problem
    fields = session.state.revision.fields[row.shape]

    def compile_listings() -> Mapping[str, Section]:
        return listing_sections(problem, listings(problem, row.config, fields))

    waiting = Pager(session.shell, f"Schedule {row.id[:8]}", {"": "Compiling…"})
    session.shell.open(waiting)
    session.shell.start_worker(
        WorkerGroup.FILES, _fill_in, session.shell, waiting, compile_listings
    )


def profile(session: Session, rows: list[Row]) -> None:
    """Ask for a set of counters, run Nsight Compute on the rows' schedules, and show the result."""
    from ktui.analysis.profiling.counters import COUNTER_SETS

    if not session.problem.names_gpu_kernels:
        raise InputError("Nsight Compute profiles CUDA kernels only, Triton's among them.")
    shell = session.shell
    ids = [row.id for row in rows]

    def start(counter_set: str) -> None:
        text = "Profiling. Closing this does not stop it: the study keeps the result."
        waiting = Pager(shell, f"Nsight Compute: {counter_set}", {"": text})
        shell.open(waiting)
        run = partial(_run_profiler, session, ids, rows[0].shape, counter_set)
        shell.start_worker(WorkerGroup.PROFILER, _fill_in, shell, waiting, run)

    choices = [Choice(name, partial(start, name)) for name in COUNTER_SETS]
    shell.open(Question(shell, f"Profile {name_of(ids)}", choices))


def _run_profiler(session: Session, ids: list[str], shape: str, counter_set: str) -> dict[str, str]:
    """The text of each schedule's profile, by its short id."""
    from ktui.analysis.profiling.profile import describe
    from ktui.client.profile import profile

    with _PROFILING:
        profiles = profile(session.study, ids, shape, counter_set)
    return {found.id[:8]: "\n".join(describe(found)) for found in profiles}


async def _fill_in(
    shell: Shell, waiting: Pager, make_sections: Callable[[], Mapping[str, Section]]
) -> None:
    """Replace a pager that says "wait" with one of the sections, which are made in a thread."""
    try:
        sections = await in_thread(make_sections)
    except (KtuiError, OSError) as error:
        sections = {"": str(error)}
    shell.post_message(ShowDialog(Pager(shell, waiting.heading, sections), replaces=waiting))


def _path(text: str) -> Path:
    if not text or "\0" in text:
        raise InputError("Name the file to write.")
    return Path(os.path.expanduser(text))
