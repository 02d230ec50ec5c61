"""Noticing edits to a study's source files, and compiling its sources for display."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from ktui.core.device_info import Build
from ktui.core.errors import InputError, KtuiError
from ktui.core.schedule import Config, Fields
from ktui.core.study.events import Opened
from ktui.core.study.settings import Settings

T = TypeVar("T")


def watched_files(opened: Opened) -> dict[str, str]:
    """The revision's stored copy of each file that the user may edit, by path."""
    reference = opened.program.reference.files if opened.program.reference else {}
    captured = opened.autotuned.files if opened.autotuned else {}
    return (
        opened.program.files
        | reference
        | captured
        | ({opened.path: opened.problem_text} if opened.problem_text else {})
    )


def changed_files(opened: Opened) -> list[str]:
    from ktui.bench.loading.problem_source import read_python
    from ktui.devices.source.read_sources import read_source

    captured = opened.autotuned.files if opened.autotuned else {}

    def differs(path: str, text: str) -> bool:
        try:
            return text != (read_python(Path(path)) if path == opened.path or path in captured else read_source(path))
        except InputError:
            return False  # Editors remove a file for a moment as they save it.

    return [path for path, text in watched_files(opened).items() if differs(path, text)]


def listings(opened: Opened, config: Config, fields: Fields) -> dict[str, str]:
    """A schedule's generated source and compiler output, by title. This may take as long as a compile."""
    from ktui.bench.compile_pool import Builder, open_compiler

    if opened.device.calls_ahead and opened.problem_text:
        return _in_compile_worker(opened, Builder.listings, config, fields)
    return open_compiler(opened.program, opened.device).listings(config, fields)


def triton_kernel_names(opened: Opened, config: Config, fields: Fields) -> list[str]:
    """The Triton kernels that a Python kernel launches with this schedule; none where that cannot be told."""
    from ktui.bench.compile_pool import Builder

    if not (opened.device.calls_ahead and opened.problem_text):
        return []
    build: Build = _in_compile_worker(opened, Builder.build, config, fields, None)
    return build.symbols


def _in_compile_worker(opened: Opened, method: Callable[..., T], *arguments: object) -> T:
    """Call a method of the Builder in a process of its own, since it runs the study's copy of the problem file."""
    from ktui.bench.compile_pool import Builder
    from ktui.bench.loading.problem_source import ProblemSource
    from ktui.process.supervisor import ProcessDied, SupervisedProcess

    async def call() -> T:
        source = ProblemSource(opened.path, opened.problem_text)
        worker = SupervisedProcess(partial(Builder, opened.program, opened.device, source))
        try:
            return await worker.call_within(Settings().compile_timeout_s, method, *arguments)
        except ProcessDied as error:
            raise KtuiError(f"The compiler did not finish: {error}.") from None
        finally:
            worker.close()

    return asyncio.run(call())
