"""Gives a kernel's scalar parameters their values: shape fields, expressions or literals."""

import ast

from ktui.core.errors import InputError
from ktui.drafting.draft import Argument, Role, Route
from ktui.drafting.reading import names
from ktui.drafting.reading.host_expressions import number_in
from ktui.drafting.reading.source_reader import SourceReader
from ktui.drafting.reading.translation import Untranslatable


def give_scalars_values(reader: SourceReader) -> None:
    """Give each scalar what --shape or the launch gives it, or else a guess."""
    passed: dict[str, ast.expr] = {}
    if len(reader.site.arguments) == len(reader.draft.arguments):
        for argument, node in zip(reader.draft.arguments, reader.site.arguments, strict=True):
            passed[argument.name] = node
    scalars = [each for each in reader.draft.arguments if each.role == Role.SCALAR]
    for scalar in scalars:
        _take_from_shape(reader, scalar, passed.get(scalar.name))
    # Plain sizes go first, as the others may be worked out from them.
    for scalar in [each for each in scalars if each.is_integer]:
        if not scalar.expression:
            _take_plain_integer(reader, scalar, passed.get(scalar.name))
    for scalar in scalars:
        if scalar.expression:
            continue
        if scalar.is_integer:
            _take_computed_integer(reader, scalar, passed[scalar.name])
        else:
            _take_other_scalar(reader, scalar, passed.get(scalar.name))


def _take_from_shape(reader: SourceReader, scalar: Argument, node: ast.expr | None) -> None:
    """Pass the shape field that has the parameter's name, if there is one."""
    name = names.python_name(scalar.name)
    if name not in reader.draft.fields:
        return
    value = reader.draft.fields[name].value
    if isinstance(value, str) or (scalar.is_integer and isinstance(value, float)):
        wanted = "a whole number" if scalar.is_integer else "a number"
        raise InputError(f"--shape gives {name}={value}, but that parameter takes {wanted}.")
    scalar.expression = name
    if node is None:
        return
    # The kernel may also use the constant that it is passed, so both must have one value.
    constant_name = ast.unparse(node)
    constant = reader.draft.fields.get(constant_name)
    if constant and constant_name != name and constant.route == Route.OVERRIDE:
        constant.value = reader.draft.fields.pop(name).value
        scalar.expression = constant_name
    reader.translator.alias(node, scalar.expression)


def _take_plain_integer(reader: SourceReader, scalar: Argument, node: ast.expr | None) -> None:
    """Give an integer a value, unless the launch computes it from other variables."""
    if node is None:
        scalar.expression = reader.new_field(scalar.name, None)
        return
    copies = reader.translator.copies(node)
    for copy in copies:
        scalar.expression = reader.translator.known_name(copy)
        if scalar.expression:
            return
    value = number_in(copies[-1])
    if value is None and isinstance(copies[-1], ast.BinOp):
        return
    name = scalar.name
    if value is not None and len(copies) > 1 and _is_kernels_constant(reader, copies[-2]):
        name = ast.unparse(copies[-2])
    scalar.expression = reader.new_field(name, value)
    reader.translator.alias(node, scalar.expression)


def _is_kernels_constant(reader: SourceReader, node: ast.expr) -> bool:
    return ast.unparse(node) in reader.fixed_constants


def _take_computed_integer(reader: SourceReader, scalar: Argument, node: ast.expr) -> None:
    """Follow the launch's arithmetic, if all that it uses is known. Otherwise add a field."""

    def only_with_value(name: str, value: float | None) -> str:
        if value is None:
            raise Untranslatable
        return reader.new_variable(name, value)

    try:
        scalar.expression = reader.translator.translate(node, only_with_value)
    except Untranslatable:
        scalar.expression = reader.new_field(scalar.name, None)
        reader.translator.alias(node, scalar.expression)


def _take_other_scalar(reader: SourceReader, scalar: Argument, node: ast.expr | None) -> None:
    """Give a float or a truth value the launch's literal, or else a guess."""
    value = number_in(reader.translator.copies(node)[-1]) if node else None
    if value is not None:
        scalar.expression = repr(value)
        return
    scalar.guess = "its value"
    if scalar.dtype == "bool":
        scalar.expression = "False"
    elif "eps" in scalar.name.lower():
        scalar.expression = "1e-5"
    else:
        scalar.expression = "0.5"
