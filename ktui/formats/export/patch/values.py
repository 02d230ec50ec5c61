"""Writing each knob's value into the places from which the source takes it."""

from ktui.formats.export.c_defines import source_macros
from ktui.formats.export.patch import macros
from ktui.formats.export.patch.draft import Draft
from ktui.formats.export.patch.python_holders import (
    variable_edits,
)
from ktui.formats.export.patch.templates import template_edits


def write_values(draft: Draft) -> None:
    """Add the edits of macros, constants, Python variables and template arguments."""
    program = draft.problem.program
    overrides = {name for launch in program.launches for name in launch.overrides}
    in_templates = {name for launch in program.launches for name in launch.template_names()}
    defined = source_macros(program, draft.config, draft.fields)
    knob_macros = {}
    for knob, value in draft.config.items():
        if knob in overrides:
            draft.edits += macros.override_edits(draft.sources, knob, value)
            continue
        if knob in defined:
            knob_macros[knob] = value
        if knob in defined or knob not in in_templates:
            draft.edits += macros.default_edits(draft.sources, knob, value, defined)

    for path, string in draft.strings.items():
        for knob in program.strings[path].tuned:
            if knob in draft.config:
                draft.edits += variable_edits(string, knob, draft.config[knob])

    python_texts = {path: file.text for path, file in draft.python_files.items()}
    for launch in program.launches:
        draft.edits += macros.new_macro_edits(draft.sources, launch, knob_macros)
        draft.edits += template_edits(
            draft.sources, python_texts, launch, draft.config, draft.fields
        )
