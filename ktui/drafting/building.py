"""Compiles a draft's kernel, in the same way as a search will."""

import msgspec

from ktui.bench.builder import Builder
from ktui.core.device_info import Build, DeviceInfo
from ktui.core.problem.program import Program
from ktui.devices.source.read_sources import read_program
from ktui.drafting.draft import Draft, Values

_builders: dict[bytes, Builder] = {}
"""A builder remembers that a source's host code fails to compile, which the cache does not."""


def build(draft: Draft, values: Values, device: DeviceInfo) -> tuple[Program, Build]:
    """The draft's program, and its build with these values of the knobs and shape fields."""
    program = read_program(draft.problem())
    key = msgspec.json.encode([program.launches, program.files, program.knobs, device])
    if key not in _builders:
        _builders[key] = Builder(program, device)
    config = {name: values[name] for name in draft.knobs}
    fields = {name: values[name] for name in draft.fields}
    return program, _builders[key].build(config, fields, None)
