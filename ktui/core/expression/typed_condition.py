"""Reading a condition as a user types it, which may be a schedule as ktui prints it."""

import re
from collections.abc import Collection, Mapping, Sequence

from ktui.core.schedule import Value, parse_value

QUOTED = r"""'[^']*'|"[^"]*\""""
WORD = r"""[^\s,()='"]+"""
NAME = r"[^\W\d]\w*"
END_OF_VALUE = r"(?=$|[\s,)])"


def as_expression(
    typed: str, values: Mapping[str, Sequence[Value]], names: Collection[str] = ()
) -> str:
    """Rewrite each `NAME=VALUE` as a comparison, and leave the rest of the text as it is.

    `KC=512 layout=nt` becomes `KC == 512 and layout == 'nt'`, and `KC=4,8` becomes
    `KC in [4, 8]`. `values` has the values of each knob and shape field. `names` has any other
    name that may stand on the right.
    """
    value = _value_pattern(values)
    more_values = rf"(?:,{value}{END_OF_VALUE}(?!\s*=))*"
    assignment = rf"(?<![\w.])(?P<name>{NAME})\s*=(?![=<>])\s*(?P<values>{value}{more_values})"
    gap_before_next = rf"(?P<gap>[\s,]+(?={NAME}\s*=(?!=)))?"

    def rewrite(match: re.Match[str]) -> str:
        name = match["name"]
        if name is None:
            return match[0]  # A string, which stays as it is.
        operands = []
        for word in re.findall(value, match["values"]):
            operands.append(_operand(word, values.get(name, ()), [*values, *names]))
        joiner = " and " if match["gap"] else ""
        if len(operands) == 1:
            return f"{name} == {operands[0]}{joiner}"
        return f"{name} in [{', '.join(operands)}]{joiner}"

    return re.sub(f"{QUOTED}|{assignment}{gap_before_next}", rewrite, typed)


def _value_pattern(values: Mapping[str, Sequence[Value]]) -> str:
    """A pattern for one value. A knob's own text may hold spaces, commas and brackets."""
    texts: set[str] = set()
    for listed in values.values():
        texts.update(value for value in listed if isinstance(value, str) and value)
    longest_first = sorted(texts, key=len, reverse=True)
    known = [re.escape(text) + END_OF_VALUE for text in longest_first]
    return f"(?:{'|'.join([*known, QUOTED, WORD])})"


def _operand(word: str, own_values: Sequence[Value], names: Collection[str]) -> str:
    """A typed value as an expression has it: text gets quotes, unless it is a name."""
    if word in own_values:
        return repr(word)
    value = parse_value(word)
    if not isinstance(value, str):
        return repr(value)
    if word.isidentifier() and word not in names:
        is_number_expected = bool(own_values) and not isinstance(own_values[0], str)
        # Left bare, a mistyped name is refused with a suggestion.
        return word if is_number_expected else repr(word)
    return word
