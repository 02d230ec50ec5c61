"""The edits that put a winner's values into the places where a template is instantiated."""

import itertools
import re
from typing import NamedTuple

from msgspec import structs

from ktui.core.formatting import listing
from ktui.core.name_lookup import unqualified
from ktui.core.problem.kernel import IDENTIFIER, SourceLaunch
from ktui.core.problem.source_string import VALUE_MACRO
from ktui.core.schedule import Config, Fields
from ktui.formats.export.patch.c_sources import Sources
from ktui.formats.export.patch.edits import Edit, Span, Unwritable


class Argument(NamedTuple):
    """One template argument of the tuned function."""

    text: str
    """As the winner has it."""
    knobs: list[str]


def template_edits(
    sources: Sources,
    python_texts: dict[str, str],
    launch: SourceLaunch,
    config: Config,
    fields: Fields,
) -> list[Edit]:
    """The edits that make the source instantiate the winner."""
    tuned = launch.specialised(config, fields).function
    arguments = [_argument(text, launch, config, fields) for text in _split(launch.function)]
    if not any(argument.knobs for argument in arguments):
        return []

    function = unqualified(tuned)
    instances = _instances(sources, function, arguments)
    edits = _python_edits(python_texts, function, tuned, arguments)
    if not instances and not edits:
        instances = [[]]  # Its users are elsewhere, and may rely on the default arguments.
    for instance in instances:
        edits += _instance_edits(sources, function, instance, arguments, launch)
    return edits


def _argument(written: str, launch: SourceLaunch, config: Config, fields: Fields) -> Argument:
    """One argument as the problem writes it, with the winner's values put in."""
    knobs = [name for name in IDENTIFIER.findall(written) if name in config]
    alone = structs.replace(launch, function=f"f<{written}>")
    filled = alone.specialised(config, fields).function
    return Argument(filled.removeprefix("f<").removesuffix(">"), knobs)


def _instance_edits(
    sources: Sources,
    function: str,
    instance: list[Span],
    arguments: list[Argument],
    launch: SourceLaunch,
) -> list[Edit]:
    """The edits of one instantiation's arguments, and of the defaults for those it leaves out."""
    defaults = _defaults(sources, function)
    edits = []
    for index, argument in enumerate(arguments):
        spans = defaults.get(index, [])
        if index < len(instance):
            spans = _places_to_set(sources, instance, instance[index], argument, launch)
        for span, knob in itertools.product(spans, argument.knobs):
            is_put_in_by_python = sources.code(span) == VALUE_MACRO + knob
            if not is_put_in_by_python:
                edits.append(sources.edit(span, argument.text, knob))
    return edits


def _split(function: str) -> list[str]:
    """The template arguments in a function's name."""
    if "<" not in function:
        return []
    name = Sources.of_text(function)
    spans = name.arguments("", function.index("<") + 1, in_template=True)
    return [name.code(span) for span in spans]


def _instances(sources: Sources, function: str, arguments: list[Argument]) -> list[list[Span]]:
    """The arguments of each instantiation that the winner stands for."""
    instances = []
    for name in sources.mentions(rf"\b{re.escape(function)}\s*<(?!<)"):
        spans = sources.arguments(name.path, name.end, in_template=True)
        instances.append([span for span in spans if span.start < span.end])

    def has_same_fixed_arguments(instance: list[Span]) -> bool:
        pairs = zip(instance, arguments, strict=False)
        return all(tuned.knobs or sources.code(span) == tuned.text for span, tuned in pairs)

    # With none, the source may spell a fixed argument otherwise, as `scalar_t` for `float`.
    instances = list(filter(has_same_fixed_arguments, instances)) or instances
    spellings = {", ".join(map(sources.code, instance)) for instance in instances}
    _require_one(function, spellings)
    return instances


def _require_one(function: str, spellings: set[str]) -> None:
    if len(spellings) > 1:
        names = [f"{function}<{spelling}>" for spelling in sorted(spellings)]
        raise Unwritable(f"the source chooses between {listing(names, 4)}")


def _places_to_set(
    sources: Sources, instance: list[Span], given: Span, argument: Argument, launch: SourceLaunch
) -> list[Span]:
    """Where an argument's value goes: into the constant that it names, or else in its own place.

    Setting the constant also sets the launch's sizes, if the host works them out from it.
    """
    name = sources.code(given)
    is_used_once = [sources.code(span) for span in instance].count(name) == 1
    if not name.isidentifier() or not is_used_once:
        return [given]
    values = sources.values_seen_from(name, given)
    is_overridden = name in launch.overrides and argument.knobs == [name]
    are_free = all(
        sources.function_around(value) or sources.is_for_host_only(name, value) for value in values
    )
    if values and (is_overridden or are_free):
        return values
    return [given]


def _defaults(sources: Sources, function: str) -> dict[int, list[Span]]:
    """The default of each of a function template's parameters that has one, by position."""
    defaults: dict[int, list[Span]] = {}
    head = rf"\btemplate\s*<(?=[^;{{}}]*\b{re.escape(function)}\s*\()"
    for opening in sources.mentions(head):
        parameters = sources.arguments(opening.path, opening.end, in_template=True)
        for index, parameter in enumerate(parameters):
            equals = sources.code(parameter).find("=")
            if equals >= 0:
                value = parameter._replace(start=parameter.start + equals + 1)
                defaults.setdefault(index, []).append(sources.trimmed(value))
    return defaults


def _python_edits(
    python_texts: dict[str, str], function: str, tuned: str, arguments: list[Argument]
) -> list[Edit]:
    """The edits of the names by which Python asks for an instance, as in CuPy's `get_function`."""
    quoted_name = re.compile(rf"""(["'])(?:\w+::)*{re.escape(function)}<([^"'\n]*)>\1""")
    tuned_arguments = tuned.partition("<")[2].removesuffix(">")
    knobs = [knob for argument in arguments for knob in argument.knobs]
    edits = []
    for path, text in python_texts.items():
        names = [name for name in quoted_name.finditer(text) if not _names_any(name[2], knobs)]
        _require_one(function, {name[2].replace(" ", "") for name in names})
        for name in names:
            edits += [Edit(Span(path, *name.span(2)), tuned_arguments, knob) for knob in knobs]
    return edits


def _names_any(arguments: str, knobs: list[str]) -> bool:
    """Whether plain arguments name a knob, as the problem's own `function` does."""
    return "{" not in arguments and not set(IDENTIFIER.findall(arguments)).isdisjoint(knobs)
