"""Makes the first draft of a problem, from a kernel's source and its compiler alone."""

import ast

from ktui.core.device_info import DeviceInfo
from ktui.drafting.draft import Route
from ktui.drafting.reading.compiling import compiled_parameters
from ktui.drafting.reading.host_expressions import number_in
from ktui.drafting.reading.parameters import arguments_for, constant_arrays
from ktui.drafting.reading.scalars import give_scalars_values
from ktui.drafting.reading.source_reader import SourceReader
from ktui.drafting.reading.templates import instantiate_template
from ktui.drafting.reading.translation import NewVariable, Untranslatable


def read_kernel(reader: SourceReader, wanted: str, device: DeviceInfo) -> None:
    """Give a draft its function and arguments, and as much of its launch as the source shows.

    `wanted` is the text of --kernel, which may have a template's arguments.
    """
    draft = reader.draft
    instantiate_template(reader, wanted)
    draft.arguments = arguments_for(reader.kernel, compiled_parameters(reader, device))
    give_scalars_values(reader)
    if draft.kind == "cuda":
        draft.arguments += constant_arrays(reader.kernel, reader.site.lookup)
    _read_geometry(reader)


def add_python_placeholders(reader: SourceReader) -> None:
    """Add a knob or a shape field for each value of a string that only running Python gives."""
    if reader.kernel.string is None:
        return
    for name in reader.kernel.string.missing:
        if name.isidentifier():
            reader.add_missing(name).route = Route.PYTHON


def _read_geometry(reader: SourceReader) -> None:
    """Take from the launch as much of its block, grid and shared memory as is arithmetic."""
    site = reader.site
    geometry = reader.draft.geometry
    if site.block is None or site.grid is None:
        return
    geometry.block = _sizes(reader, site.block, reader.new_knob)
    if not geometry.block:
        return
    geometry.grid = _sizes(reader, site.grid, reader.new_variable)
    if site.shared_bytes and number_in(site.shared_bytes) != 0:
        sizes = _sizes(reader, site.shared_bytes, reader.new_variable)
        geometry.shared_bytes = sizes[0] if sizes else ""


def _sizes(reader: SourceReader, node: ast.expr, new_variable: NewVariable) -> tuple[str, ...]:
    """The expressions of a dim3, without the 1s at its end. Empty if any is not arithmetic."""
    translator = reader.translator
    try:
        sizes = [translator.translate(axis, new_variable) for axis in translator.axes(node)]
    except Untranslatable:
        return ()
    while len(sizes) > 1 and sizes[-1] == "1":
        sizes.pop()
    return tuple(sizes[:3])
