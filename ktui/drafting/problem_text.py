"""Writes a draft as the text of a problem file."""

import json
import os
import textwrap
from collections import defaultdict
from pathlib import Path

from ktui.core.problem.kernel import IDENTIFIER
from ktui.core.problem.source_string import SourceIn
from ktui.drafting.draft import KERNEL_CLASSES, Argument, Draft, Role, Route, names_in, tidied
from ktui.drafting.guesses import MARK
from ktui.drafting.observing.workspace import BYTE_LIMIT

INDENT = "    "
LINE_WIDTH = 100


def problem_text(draft: Draft, rules: list[str], folder: Path, source_text: str) -> str:
    """The problem file for `folder`. `source_text` is searched for names that a knob would hide."""
    name = draft.function.partition("<")[0]
    imports = ["import numpy as np"]
    if any(argument.dtype == "bfloat16" for argument in draft.arguments):
        imports.insert(0, "import ml_dtypes")
    arguments = [_argument_line(draft, argument) for argument in draft.arguments]
    lines = [
        f'"""Tunes {name}. Every schedule must give the same results as the default."""',
        "",
        *imports,
        "",
        "import ktui",
        "",
        "",
        f"def args({', '.join(['rng', *draft.fields])}):",
        f"{INDENT}return {{",
        *_indented(_indented(arguments)),
        f"{INDENT}}}",
        "",
        "",
        "problem = ktui.Problem(",
        *_indented(_problem_lines(draft, rules, folder, source_text)),
        ")",
    ]
    return "\n".join(lines) + "\n"


def _problem_lines(draft: Draft, rules: list[str], folder: Path, source_text: str) -> list[str]:
    """The arguments of ktui.Problem."""
    kernel_class = KERNEL_CLASSES[draft.kind].__name__
    kernel_lines = _kernel_lines(draft, folder, source_text)
    lines = _call_argument("kernel", f"ktui.{kernel_class}(", ")", kernel_lines)
    lines += _space_lines(draft)
    if rules:
        lines.append(f"rules={_literal(rules)},")
    default = {name: knob.value for name, knob in draft.knobs.items()}
    lines.append(f"default={_literal(default)},")
    lines += _shape_lines(draft)
    lines.append("args=args,")
    lines += _verify_lines(draft)
    if draft.warnings:
        warnings = [f"{_literal(warning)}," for warning in draft.warnings]
        lines += _call_argument("warnings", "[", "]", warnings)
    return lines


def _argument_line(draft: Draft, argument: Argument) -> str:
    return _marked(f'"{argument.name}": {_argument_value(draft, argument)},', argument.guess)


def _argument_value(draft: Draft, argument: Argument) -> str:
    dtype = _dtype(argument)
    expression = argument.expression
    is_python = not _needs_ktui(draft, expression)
    size = expression if is_python else _literal(expression)
    match argument.role:
        case Role.SCALAR if is_python:
            return f"{dtype}({expression})"
        case Role.SCALAR:
            return f"ktui.Value({size}, {dtype})"
        case Role.STRUCT:
            return f"np.void(bytes({size}))"
        case Role.OUTPUT:
            return f"ktui.Output({size}, {dtype})"
        case Role.LOCAL:
            return f"ktui.Scratch({size}, {dtype})"
        case Role.UPDATED:
            return f"ktui.InOut({_random_array(draft, argument)})"
        case Role.CONSTANT:
            return f"ktui.Constant({_random_array(draft, argument)})"
    return _random_array(draft, argument)


def _needs_ktui(draft: Draft, expression: str) -> bool:
    """Whether an expression names a knob or `cdiv`, neither of which `args` can see."""
    return any(name in draft.knobs or name == "cdiv" for name in IDENTIFIER.findall(expression))


def _random_array(draft: Draft, array: Argument) -> str:
    size = array.expression
    dtype = _dtype(array)
    if array.dtype == "bool":
        return f"rng.random({size}) < 0.5"
    if array.is_integer:
        limit = BYTE_LIMIT if array.dtype.endswith("int8") else draft.index_limit
        return f"rng.integers({limit}, size={size}, dtype={dtype})"
    draw = "rng.random" if draft.has_positive_inputs else "rng.standard_normal"
    if array.dtype in ("float32", "float64"):
        return f"{draw}({size}, {dtype})"
    return f"{draw}({size}).astype({dtype})"


def _dtype(argument: Argument) -> str:
    module = "ml_dtypes" if argument.dtype == "bfloat16" else "np"
    return f"{module}.{argument.dtype}"


def _kernel_lines(draft: Draft, folder: Path, source_text: str) -> list[str]:
    """The arguments of ktui.Cuda, ktui.C or ktui.OpenCL."""
    function = _literal(draft.function)
    if isinstance(draft.source, SourceIn):
        where = _literal(os.path.relpath(draft.source.path, folder))
        if draft.source.line:
            where += f", line={draft.source.line}"
        lines = [f"code=ktui.source_in({where}),"]
        function = f"function={function}"
    else:
        lines = [f"{_literal(os.path.relpath(draft.source, folder))},"]
    lines.append(_marked(f"{function},", draft.guesses.get("function", "")))

    geometry = draft.geometry
    sizes = {"block": geometry.block, "grid": geometry.grid}
    if geometry.shared_bytes:
        sizes["shared_bytes"] = (geometry.shared_bytes,)
    for option, expressions in sizes.items():
        if expressions:
            lines.append(_marked(f"{option}={_sizes(expressions)},", draft.guesses.get(option, "")))
    for option, value in _options(draft, folder, source_text).items():
        lines.append(_marked(f"{option}={_literal(value)},", draft.guesses.get(option, "")))
    return lines


def _options(draft: Draft, folder: Path, source_text: str) -> dict[str, object]:
    options: dict[str, object] = {}
    if draft.routed(Route.OVERRIDE):
        options["overrides"] = draft.routed(Route.OVERRIDE)
    # Without `defines`, each knob that overrides nothing would become a macro.
    launch_only = set(draft.routed(Route.NONE)) & draft.knobs.keys()
    hides_a_name = not launch_only.isdisjoint(IDENTIFIER.findall(source_text))
    if hides_a_name or draft.fields.keys() & set(draft.routed(Route.DEFINE)):
        options["defines"] = draft.routed(Route.DEFINE)
    options |= draft.options
    if "includes" in options:
        options["includes"] = [os.path.relpath(each, folder) for each in draft.options["includes"]]
    return options


def _sizes(expressions: tuple[str, ...]) -> str:
    texts = [each if each.isdigit() else _literal(tidied(each)) for each in expressions]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"


def _space_lines(draft: Draft) -> list[str]:
    knobs = []
    for name, knob in draft.knobs.items():
        knobs.append(_marked(f'"{name}": {_literal(knob.choices)},', knob.guess))
    comments = []
    for sentence in fixed_sentences(draft):
        comments += [f"# {line}" for line in textwrap.wrap(sentence, LINE_WIDTH - 6)]
    return [*comments, *_call_argument("space", "{", "}", knobs)]


def fixed_sentences(draft: Draft) -> list[str]:
    """For each reason, a sentence that lists the constants which stay fixed for it."""
    by_reason = defaultdict(list)
    for name, reason in draft.fixed.items():
        by_reason[reason].append(name)
    return [f"Fixed: {', '.join(names)} ({reason})." for reason, names in by_reason.items()]


def _shape_lines(draft: Draft) -> list[str]:
    if not draft.fields:
        return []
    shape = {name: field.value for name, field in draft.fields.items()}
    guessed = [name for name, field in draft.fields.items() if field.guess]
    guess = f"{', '.join(guessed)}; give your real values" if guessed else ""
    line = f"shapes=[{_literal(shape)}],"
    if len(INDENT + line) <= LINE_WIDTH:
        return [_marked(line, guess)]
    # A no-break space keeps each field with its value.
    fields = _literal(shape)[1:-1].replace(": ", ":\xa0") + ","
    lines = textwrap.wrap(fields, LINE_WIDTH - 2 * len(INDENT), break_long_words=False)
    lines = [line.replace("\xa0", " ") for line in lines]
    return [_marked("shapes=[{", guess), *_indented(lines), "}],"]


def _verify_lines(draft: Draft) -> list[str]:
    """A comparison of sums, for an output whose size depends on a knob."""
    name = draft.summed_output
    sizes = [each.expression for each in draft.results if each.name == name]
    if draft.knobs.keys().isdisjoint(names_in(*sizes)):
        return []
    return [
        _marked("verify=lambda actual, expected: np.isclose(", "each block gives a partial sum"),
        f'{INDENT}actual["{name}"].sum(), expected["{name}"].sum(),',
        f'{INDENT}rtol=0, atol=1e-5 * np.abs(expected["{name}"]).sum(),',
        "),",
    ]


def _call_argument(keyword: str, opening: str, closing: str, lines: list[str]) -> list[str]:
    """A keyword argument whose value spans several lines."""
    return [f"{keyword}={opening}", *_indented(lines), f"{closing},"]


def _indented(lines: list[str]) -> list[str]:
    return [INDENT + line for line in lines]


def _marked(line: str, guess: str) -> str:
    return f"{line}  # {MARK} {guess}" if guess else line


def _literal(value: object) -> str:
    """Numbers, strings, and lists and dictionaries of them, in Python with double quotes."""
    if isinstance(value, dict):
        items = [f"{_literal(key)}: {_literal(item)}" for key, item in value.items()]
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, str) and value.isprintable():
        return json.dumps(value, ensure_ascii=False)
    return repr(value)
