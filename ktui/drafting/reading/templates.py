"""Chooses the arguments of a kernel that is a template."""

import ast
import re

from ktui.drafting.reading import names
from ktui.drafting.reading.host_expressions import number_in, read_expression, split_list
from ktui.drafting.reading.kernels import declared_name
from ktui.drafting.reading.source_reader import SourceReader

TYPE_PLACEHOLDER = re.compile(r"[A-Z]\w*|(?!u?int\d|size_)\w+_(?:t|type)")
"""A name such as `T` or `scalar_t`, which the code around a launch gives a meaning."""
INDEX_TYPE = re.compile(r"(?i)index|idx|^int|size|offset")


def instantiate_template(reader: SourceReader, wanted: str) -> None:
    """Give each template parameter an argument: from --kernel, the launch or its default."""
    given = split_list(wanted.partition("<")[2].rpartition(">")[0])
    known = given + reader.site.template_arguments[len(given) :]
    arguments = []
    for index, parameter in enumerate(reader.kernel.template_parameters):
        default = parameter.partition("=")[2].strip()
        text = known[index] if index < len(known) else default
        if re.match(r"(?:typename|class)\b", parameter):
            arguments.append(_type_argument(reader, parameter, text, index < len(given)))
        else:
            arguments.append(_value_argument(reader, parameter, text))
    if arguments:
        reader.draft.function += f"<{', '.join(arguments)}>"


def _type_argument(reader: SourceReader, parameter: str, text: str, is_given: bool) -> str:
    """A type that the launch names, unless that is itself a template's or a macro's."""
    if is_given or (text and not TYPE_PLACEHOLDER.fullmatch(text)):
        return text
    name = declared_name(parameter)
    type = "int" if INDEX_TYPE.search(name) else "float"
    _doubt_function(reader, f"{type} for {name}")
    return type


def _value_argument(reader: SourceReader, parameter: str, text: str) -> str:
    """The knob, the shape field or the literal for a template's value parameter."""
    name = names.python_name(declared_name(parameter))
    if name in reader.draft.fields:
        reader.translator.alias(read_expression(text), name)
        return name
    copies = reader.translator.copies(read_expression(text))
    value = number_in(copies[-1])
    if "bool" in parameter.split():
        if value is None:
            _doubt_function(reader, f"false for {name}")
        return "true" if value else "false"
    for copy in copies:
        if reader.translator.known_name(copy):
            return reader.translator.known_name(copy)
    if value is not None and len(copies) > 1:
        # The launch's own constant is the one that a patch must change.
        host_name = ast.unparse(copies[-2])
    else:
        host_name = name
    if names.suggests_knob(name):
        name = reader.new_knob(host_name, value)
    else:
        name = reader.new_field(host_name, value)
    reader.translator.alias(copies[0], name)
    return name


def _doubt_function(reader: SourceReader, guess: str) -> None:
    earlier = reader.draft.guesses.get("function")
    reader.draft.guesses["function"] = f"{earlier}, {guess}" if earlier else guess
