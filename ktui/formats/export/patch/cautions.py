"""Telling the user what the winner needs beyond the patch."""

import ast
import re

from ktui.core.formatting import listing
from ktui.core.name_lookup import code_only, unqualified
from ktui.core.problem.kernel import SourceLaunch
from ktui.core.problem.source_string import VALUE_MACRO
from ktui.core.schedule import describe
from ktui.core.study.revision import Revision
from ktui.formats.export.patch.c_sources import INTEGER_LITERAL, has_parameter
from ktui.formats.export.patch.draft import Draft
from ktui.formats.export.patch.edits import Unwritable
from ktui.formats.export.patch.launch_sizes import launch_is_changed

KERNEL_NAME = re.compile(r"\b(?:__global__|__kernel)\b[^;{}]*?\b(?!__)(\w+)\s*\(")
"""The first called name that is no attribute, such as `__launch_bounds__`."""


def add_cautions(draft: Draft, revision: Revision) -> None:
    """Add a caution for each thing that no edit reaches, or that was not checked as it will run."""
    for launch in draft.problem.program.launches:
        _check_function(draft, launch)
        _check_flags(draft, launch)
    _check_arguments(draft)
    _check_own_sizes(draft, revision)
    _check_derived_sizes(draft)
    _check_other_kernels(draft)


def _check_function(draft: Draft, launch: SourceLaunch) -> None:
    """Tell of a choice of function, or of a template argument, that no edit has made."""
    written = {edit.knob for edit in draft.edits}
    in_name = launch.function.partition("<")[0]
    unwritten = {name for name in launch.template_names() if name not in written}
    if draft.differing(unwritten | set(re.findall(r"\w+", in_name))):
        tuned = launch.specialised(draft.config, draft.fields).function
        draft.cautions.append(f"Call {tuned}: the patch does not make that choice.")


def _check_flags(draft: Draft, launch: SourceLaunch) -> None:
    if draft.differing(launch.flag_names()):
        flags = " ".join(launch.specialised(draft.config, draft.fields).flags)
        draft.cautions.append(f"Compile with {flags}: a patch cannot set the compiler's flags.")


def _check_arguments(draft: Draft) -> None:
    knobs = draft.differing(draft.problem.argument_knobs)
    if knobs:
        draft.cautions.append(
            f"Pass the arguments for {draft.described(knobs)}, as `args` makes them: the patch "
            "does not change them."
        )


def _check_own_sizes(draft: Draft, revision: Revision) -> None:
    """Tell of sizes that the source fixes at other values than were tuned. A patch leaves them."""
    own = _own_sizes(draft)
    others = {name: size for name, size in own.items() if size != draft.fields[name]}
    if not others:
        return
    if not revision.allows(draft.config, draft.fields | others):
        raise Unwritable(f"the source has {describe(others)}, where a rule forbids the winner")
    draft.cautions.append(
        f"The source keeps {describe(others)}, but the winner was checked at "
        f"{describe(draft.fields)}."
    )


def _own_sizes(draft: Draft) -> dict[str, int]:
    """The whole numbers that the user's files give to the shape's fields."""
    sizes = {}
    for name in draft.fields:
        for span in draft.sources.values_of(name):
            number = INTEGER_LITERAL.fullmatch(draft.sources.code(span).strip("()"))
            if number and not draft.sources.function_around(span):
                sizes[name] = int(number[1])
        for string in draft.strings.values():
            for node in string.sources.get(name, ()):
                if isinstance(node, ast.Constant) and isinstance(node.value, int):
                    sizes[name] = node.value
    return sizes


def _check_derived_sizes(draft: Draft) -> None:
    """Refuse to change a knob from which the source works out a size, as in `N = BLOCK * 64`.

    The shape gave that size while the knob was tuned. The patched program would do other work.
    """
    sources = draft.sources
    spellings = [*draft.fields, *(field.upper() for field in draft.fields)]
    changed = draft.changed_knobs()
    for size in dict.fromkeys(spellings):
        for span in sources.values_of(size):
            is_local = sources.function_around(span) and not sources.is_for_host_only(size, span)
            knobs = [name for name, _ in sources.dependencies(span) if name in changed]
            if knobs and not is_local:
                raise Unwritable(
                    f"{sources.place(span)} works out the size {size} from {knobs[0]}, so "
                    f"the program would do other work (give {size} a plain value, and tune again)"
                )


def _check_other_kernels(draft: Draft) -> None:
    """Tell of the kernels beside the tuned ones whose code or launch the patch changes."""
    tuned = set()
    for launch in draft.problem.program.launches:
        tuned.add(unqualified(launch.specialised(draft.config, draft.fields).function))
    changed = {name for name in _all_kernels(draft) - tuned if launch_is_changed(draft, name)}
    for knob in draft.changed_knobs():
        for use in draft.sources.mentions(rf"\b(?:{VALUE_MACRO})?{knob}\b"):
            head = draft.sources.function_around(use)
            if not has_parameter(head, knob):
                changed.update(KERNEL_NAME.findall(head))
    others = sorted(changed - tuned)
    if others:
        draft.cautions.append(
            f"Check {listing(others)}: the new values apply there too, and were not tried."
        )


def _all_kernels(draft: Draft) -> set[str]:
    """The names of the kernels in the sources, and in the Python files' other strings."""
    texts = [code_only(text) for text in draft.sources.files.values()]
    texts += [file.text for file in draft.python_files.values()]
    return set(KERNEL_NAME.findall("\n".join(texts)))
