"""Making sure that the user's launches of a patched kernel have the winner's sizes."""

import re

from ktui.core.expression import parse
from ktui.core.formatting import listing
from ktui.core.name_lookup import unqualified
from ktui.core.problem.kernel import IDENTIFIER, Cuda, GridKernel, OpenCL
from ktui.core.problem.source_string import VALUE_MACRO
from ktui.core.schedule import source_text
from ktui.formats.export.patch import macros
from ktui.formats.export.patch.draft import Draft
from ktui.formats.export.patch.edits import Edit, Span
from ktui.formats.export.patch.host_launches import (
    Dependency,
    HostLaunch,
    PythonLaunches,
    c_launches,
)

PLAIN_NUMBER = re.compile(r"[({\s]*(\d+)[uU]?[)}\s]*")


def check_launch_sizes(draft: Draft, launch: GridKernel) -> None:
    """Tell how to launch the winner, and stop the build if the user's launch is another."""
    knobs = {knob for text in launch.expressions() for knob in parse(text).names}
    function = unqualified(launch.specialised(draft.config, draft.fields).function)
    host_launches = _host_launches(draft, function)
    for host_launch in host_launches:
        _set_host_numbers(draft, launch, host_launch, knobs & draft.config.keys())

    differing = draft.differing(knobs)
    if not differing:
        return
    advice = f"Launch {function} with {_tuned_sizes(draft, launch)}"
    if not host_launches:
        draft.cautions.append(
            f"{advice}. ktui found no launch in the kernel's files, so the patch changes none."
        )
    for host_launch in host_launches:
        fixed = _not_followed(draft, launch, host_launch, differing)
        if fixed:
            _stop_build(draft, launch, function, fixed)
            draft.cautions.append(
                f"{advice}. The launch at {host_launch.place} does not follow "
                f"{listing(fixed)}, and would be wrong: change it by hand."
            )


def launch_is_changed(draft: Draft, function: str) -> bool:
    """Whether the patch changes the sizes with which the user's code launches some kernel."""
    dependencies = _all_dependencies(_host_launches(draft, function))
    for knob in draft.changed_knobs():
        if any(_carries(draft, each, knob) for each in dependencies):
            return True
    return False


def _host_launches(draft: Draft, function: str) -> list[HostLaunch]:
    """The user's launches of a kernel, in its sources and in the Python files that hold them."""
    found = list(c_launches(draft.sources, function))
    is_opencl = isinstance(draft.problem.program.launches[0], OpenCL)
    for file in draft.python_files.values():
        found += PythonLaunches(file, is_opencl).of(function)
    return found


def _set_host_numbers(
    draft: Draft, launch: GridKernel, host_launch: HostLaunch, knobs: set[str]
) -> None:
    """Write knobs into the plain numbers from which the host works out a launch.

    Those are the variables that have a knob's name, and each dimension that is just a knob.
    """
    for dependency in _all_dependencies([host_launch]):
        if dependency.name in knobs:
            _set_number(draft, dependency, dependency.name)

    dimensions = host_launch.sizes.get("block", [])
    for knob, dependencies in zip(launch.block, dimensions, strict=False):
        own, *named = dependencies
        is_variable = len(named) == 1 and draft.text_at(own.value) == named[0].name
        if knob in knobs and (is_variable or not named):
            _set_number(draft, dependencies[-1], knob)


def _set_number(draft: Draft, dependency: Dependency, knob: str) -> None:
    """Put a knob's value in place of a plain number that only the host's code sees."""
    name, span = dependency
    number = PLAIN_NUMBER.fullmatch(draft.text_at(span))
    if not number or any(span.holds(edit.span) for edit in draft.edits):
        return
    if span.path in draft.python_files or draft.sources.is_for_host_only(name, span):
        digits = Span(span.path, span.start + number.start(1), span.start + number.end(1))
        draft.edits.append(Edit(digits, source_text(draft.config[knob]), knob))


def _not_followed(
    draft: Draft, launch: GridKernel, host_launch: HostLaunch, knobs: list[str]
) -> list[str]:
    """The knobs that a tuned size depends on, and the same size of the user's does not."""
    fixed = set()
    for size, expressions in _sizes(launch).items():
        # OpenCL's host gives the number of threads, which the block's size does not change.
        is_opencl_grid = isinstance(launch, OpenCL) and size == "grid"
        for dimension, expression in enumerate(expressions):
            names = set(parse(expression).names)
            if is_opencl_grid:
                names -= {name for text in launch.block for name in parse(text).names}
            dependencies = host_launch.dependencies(size, dimension)
            for knob in names.intersection(knobs):
                if not any(_carries(draft, each, knob) for each in dependencies):
                    fixed.add(knob)
    return [knob for knob in knobs if knob in fixed]


def _carries(draft: Draft, dependency: Dependency, knob: str) -> bool:
    """Whether the patch gives a dependency the value of a knob."""
    if dependency.name == VALUE_MACRO + knob:
        return True
    for edit in draft.edits:
        if edit.knob != knob:
            continue
        is_new_macro = edit.span.start == edit.span.end and dependency.name == knob
        if is_new_macro and dependency.value.path in draft.sources.files:
            return True
        if dependency.value.holds(edit.span) or dependency.value.holds(draft.on_disk(edit).span):
            return True
    return False


def _tuned_sizes(draft: Draft, launch: GridKernel) -> str:
    """The winner's launch in words, with the shape's fields left as names."""

    def filled(name: re.Match[str]) -> str:
        return str(draft.config.get(name[0], name[0]))

    parts = []
    for size, expressions in _sizes(launch).items():
        if list(expressions) != ["0"]:
            parts.append(f"{size} ({IDENTIFIER.sub(filled, ', '.join(expressions))})")
    return ", ".join(parts)


def _stop_build(draft: Draft, launch: GridKernel, function: str, knobs: list[str]) -> None:
    """Add an #error, so that the patched program cannot run before its launch is changed."""
    line = f"#error ktui: launch {function} for {draft.described(knobs)}, then delete this line"
    draft.stops.append(macros.inserted_lines(draft.sources, launch.source, [line]))


def _sizes(launch: GridKernel) -> dict[str, list[str]]:
    """A launch's expressions for each size that a host's launch has too."""
    sizes = {"block": list(launch.block), "grid": list(launch.grid)}
    if isinstance(launch, Cuda):
        sizes["shared_bytes"] = [launch.shared_bytes]
        if launch.cluster:
            sizes["cluster"] = list(launch.cluster)
    return sizes


def _all_dependencies(launches: list[HostLaunch]) -> list[Dependency]:
    dependencies = []
    for launch in launches:
        for dimensions in launch.sizes.values():
            for dimension in dimensions:
                dependencies += dimension
    return dependencies
