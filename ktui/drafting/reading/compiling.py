"""Compiles a kernel for the first time, to learn its parameters and the macros that it lacks."""

import contextlib
import re

from ktui.core.device_info import Build, DeviceInfo, Parameter
from ktui.core.errors import InputError
from ktui.core.name_lookup import definitions, tests
from ktui.core.states import Status
from ktui.devices.source.macro_clashes import undefined_names
from ktui.drafting.building import build
from ktui.drafting.draft import Route
from ktui.drafting.reading import names
from ktui.drafting.reading.source_reader import SourceReader

MOST_MISSING_MACROS = 12
DEMANDED_MACRO = re.compile(r"#\s*(?:ifndef\s|if\s+!\s*defined)[\s(]*(\w+)[\s)]*#\s*error")


def compiled_parameters(reader: SourceReader, device: DeviceInfo) -> list[Parameter]:
    """Compile the kernel, with a macro for each number that its own build must supply."""
    if "TensorAccessor" in reader.kernel.used_code:
        raise InputError(
            f"{reader.kernel.name} takes PyTorch's tensor accessors, which a problem cannot pass. "
            "Give it plain pointers and sizes, or tune its own build with ktui.Command."
        )
    for name in _tested_macros(reader):
        reader.add_missing(name).route = Route.DEFINE
    compiled = _compile(reader, device)
    for _ in range(MOST_MISSING_MACROS):
        missing = _missing_macros(reader, compiled)
        if not missing:
            break
        for name in missing:
            variable = reader.add_missing(name)
            variable.route = Route.DEFINE
        compiled = _compile(reader, device)
    if compiled.status != Status.OK:
        raise InputError(_explain_failure(reader, compiled))
    parameters = compiled.signatures[0].parameters
    if parameters is None:
        raise InputError(
            f"A macro or an #if hides the parameters of {reader.kernel.name}. Start from what "
            "a plain `ktui init` writes, and list the arguments there."
        )
    return parameters


def _tested_macros(reader: SourceReader) -> list[str]:
    """The undefined macros that an #error demands, or that --shape gives and an #if tests."""
    files = reader.kernel.files
    demanded = DEMANDED_MACRO.findall(reader.kernel.all_code())
    given = [name for name in reader.draft.fields if any(tests(name, files))]
    macros = [name for name in dict.fromkeys([*demanded, *given]) if not name.startswith("__")]
    return [name for name in macros if not any(definitions(name, files))]


def _compile(reader: SourceReader, device: DeviceInfo) -> Build:
    """Compile the draft. A CUDA file with host code gets NVRTC if it can, which is quicker."""
    draft = reader.draft
    if draft.kind == "cuda" and re.search(r"<<<|\bmain\s*\(|<torch/", reader.kernel.text):
        draft.options["compiler"] = "nvrtc"
        with contextlib.suppress(InputError):  # NVRTC may not be installed.
            _, compiled = build(draft, draft.values, device)
            if compiled.status == Status.OK or _missing_macros(reader, compiled):
                return compiled
        del draft.options["compiler"]
    return build(draft, draft.values, device)[1]


def _missing_macros(reader: SourceReader, compiled: Build) -> list[str]:
    """The undefined names that a -D would give: in capitals, named like knobs, or in --shape."""
    if compiled.status == Status.OK:
        return []
    code = reader.kernel.used_code
    missing = []
    for name in dict.fromkeys(undefined_names(compiled.log)):
        is_plausible = name.isupper() or name in reader.draft.fields or names.suggests_knob(name)
        is_function_or_type = re.search(rf"\b{name}\s*\(|\b{name}[ \t]+[A-Za-z_]", code)
        is_new = name not in reader.draft.routed(Route.DEFINE)
        if is_plausible and is_new and name in code and not is_function_or_type:
            missing.append(name)
    return missing


def _explain_failure(reader: SourceReader, compiled: Build) -> str:
    """The message for a kernel that does not compile, with any guess that may be the cause."""
    reason = compiled.reason.replace("add its folder to `includes`", "give its folder with -I")
    message = f"{reader.draft.function} does not compile: {reason}."
    guessed = [name for name, variable in reader.draft.variables.items() if variable.guess]
    if guessed:
        message += f" Values were guessed for {', '.join(guessed)}: give them with --shape."
    if "function" in reader.draft.guesses:
        message += f' Give the template\'s arguments, as in --kernel "{reader.draft.function}".'
    return f"{message} Correct that, and draft again."
