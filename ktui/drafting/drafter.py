"""Drafts a problem: reads the source, runs the kernel if a device can, and chooses the space."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ktui.core.device_info import DeviceInfo
from ktui.core.errors import InputError
from ktui.core.formatting import listing
from ktui.core.schedule import Fields
from ktui.devices import device_kind
from ktui.drafting.array_guesses import choose_index_limit, guess_arrays, mark_integer_inputs
from ktui.drafting.draft import (
    Draft,
    Role,
    Route,
    names_in,
)
from ktui.drafting.files import is_source_file
from ktui.drafting.launch import complete_launch
from ktui.drafting.observing.arrays import observe_arrays
from ktui.drafting.observing.coverage import observe_coverage
from ktui.drafting.observing.knobs import KnobTester
from ktui.drafting.observing.observer import LaunchFailed, Observer
from ktui.drafting.problem_text import problem_text
from ktui.drafting.reading.first_draft import add_python_placeholders, read_kernel
from ktui.drafting.reading.header_folders import missing_header_folders
from ktui.drafting.reading.kernels import KernelSource, find_kernel
from ktui.drafting.reading.source_reader import SourceReader
from ktui.drafting.space import choose_space, rules_for


@dataclass(frozen=True)
class Request:
    """What the user asks `ktui init` for."""

    source: Path
    kernel: str
    """The kernel's name, perhaps with a template's arguments. Empty if the file has only one."""
    shape: Fields
    includes: list[str]


@dataclass(frozen=True)
class Drafted:
    draft: Draft
    text: str
    device: str
    """The name of the device that ran the kernel. Empty if there is none."""
    failure: str
    """Why the draft's default fails on that device, or why there is no device. Else empty."""
    unused_fields: list[str]
    """The fields of the given shape that nothing depends on, and that the draft leaves out."""


def draft_problem(request: Request, path: Path, on_step: Callable[[str], None]) -> Drafted:
    """Draft the problem file `path`, and write nothing. Raises InputError for an unfit source.

    `on_step` is told what is about to be done, as each step may take many compiles or launches.
    """
    reader = _open_source(request)
    kernel = reader.kernel
    draft = reader.draft

    with contextlib.closing(Observer(draft)) as observer:
        device, no_device = _device_or_stand_in(observer, draft)
        on_step(f"Compiling {kernel.name}")
        read_kernel(reader, request.kernel, device)
        choose_index_limit(draft)
        on_step("Working out the launch and the arrays")
        complete_launch(reader, None if no_device else observer)
        is_observed = not no_device and _observe(observer, draft)
        if not is_observed:
            guess_arrays(draft)
        on_step("Trying the constants as knobs")
        choose_space(draft, device, KnobTester(observer, draft) if is_observed else None)
        _mark_shared_knobs(draft, kernel)
        mark_integer_inputs(draft)
        _drop_unused_fields(draft)

        text = problem_text(draft, rules_for(draft, device), path.parent, kernel.all_code())
        failure = no_device or observer.check(path, text)
    unused = [name for name in reader.given_fields if name not in draft.fields]
    return Drafted(draft, text, "" if no_device else device.name, failure, unused)


def _open_source(request: Request) -> SourceReader:
    """Find the kernel and its headers, and start a draft with its constants."""
    found_folders = []
    if request.source.is_file() and is_source_file(request.source):
        found_folders = missing_header_folders(request.source, request.includes)
    includes = [*request.includes, *found_folders]
    reader = SourceReader(find_kernel(request.source, request.kernel, includes), request.shape)
    if includes:
        reader.draft.options["includes"] = includes
    if found_folders:
        reader.draft.guesses["includes"] = "the nearest folders that have the headers"
    add_python_placeholders(reader)
    return reader


def _device_or_stand_in(observer: Observer, draft: Draft) -> tuple[DeviceInfo, str]:
    """The device, and no reason; or one to compile for, and why this machine has none."""
    try:
        return observer.device(), ""
    except LaunchFailed as failure:
        target = device_kind(draft.kind).compile_target(draft.problem(), None)
        if target is None:
            raise InputError(str(failure)) from None
        return target, str(failure)


def _observe(observer: Observer, draft: Draft) -> bool:
    """Learn the arrays from trial runs. Returns whether the kernel ran on the user's shape."""
    try:
        observe_arrays(observer, draft)
        observe_coverage(observer, draft)
    except LaunchFailed as failure:
        draft.warnings.append(f"The draft is untested, as a trial run failed: {failure}.")
        return False
    return True


def _mark_shared_knobs(draft: Draft, kernel: KernelSource) -> None:
    """Name the other kernels that a patch of a knob would change, since none of them is checked."""
    for name, knob in draft.knobs.items():
        is_in_source = knob.route != Route.NONE and len(knob.choices) > 1
        others = kernel.others_that_use(name) if is_in_source else []
        if others:
            knob.guess = f"safe for the other kernels that use it too: {listing(others, 3)}"


def _drop_unused_fields(draft: Draft) -> None:
    has_indices = any(array.is_integer and array.role != Role.OUTPUT for array in draft.arrays)
    for name, field in list(draft.fields.items()):
        is_index_limit = has_indices and name in names_in(draft.index_limit)
        if field.route == Route.NONE and not draft.is_mentioned(name) and not is_index_limit:
            del draft.fields[name]
