"""Exporting the winners as a C and C++ header, whose lookup picks the same schedule as `ktui.load_winners`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from ktui.core.expression import parse
from ktui.core.schedule import Value, describe
from ktui.core.study.state import StudyState
from ktui.formats.export.c_expressions import HELPERS, c_condition
from ktui.formats.export.winners import winners_document
from ktui.formats.winners_reader import Winner, Winners

VERSION = 1
TEXT, REAL, INTEGER, BOOLEAN = "const char *", "double ", "long long ", "int "
C_TYPES = {str: TEXT, float: REAL, int: INTEGER, bool: BOOLEAN}
"""A member whose values have mixed types takes the first of these that any value needs."""
TEMPLATE = """\
{notes}
#ifndef {upper}_WINNERS_H
#define {upper}_WINNERS_H

#include <stddef.h>
#include <string.h>

#ifndef KTUI_HELPERS_V{version}
#define KTUI_HELPERS_V{version}
{helpers}
/* ln(1 + |x|) with the sign of x, so that no program need link the maths library. */
static inline double ktui_log_size(double x) {{
    double y = x < 0 ? 1 - x : 1 + x, sum = 0;
    for (; y > 2 && sum < 710; y /= 2) sum += 0.6931471805599453;
    double z = (y - 1) / (y + 1), term = 2 * z;
    for (int k = 1; k < 36; k += 2, term *= z * z) sum += term / k;
    return x < 0 ? -sum : sum;
}}
static inline double ktui_gap(double a, double b) {{
    double gap = ktui_log_size(a) - ktui_log_size(b);
    return gap * gap;
}}
#endif
{defines}
typedef struct {{
{members}
}} {name}_winner;

#define {upper}_WINNER_COUNT {count}
static const {name}_winner {name}_winners[] = {{
{rows}
}};

/* The winner on this shape; or else on the nearest tuned shape, by ratio of sizes, whose schedule the rules allow
   here. NULL if there is none. A schedule was only checked on the shape that its entry names. */
static inline const {name}_winner *{name}_find({parameters}) {{
    const {name}_winner *ktui_best = NULL;
    double ktui_least = 0;
    for (size_t ktui_i = 0; ktui_i < {upper}_WINNER_COUNT; ktui_i++) {{
        const {name}_winner *ktui_w = &{name}_winners[ktui_i];
        double ktui_far = 0;
{tests}
        if (!ktui_best || ktui_far < ktui_least) ktui_best = ktui_w, ktui_least = ktui_far;
    }}
    return ktui_best;
}}

#endif
"""
_RESERVED = re.compile(
    r"ktui_\w*|NULL|size_t|strcmp|linux|unix|alignas|alignof|and|asm|auto|bitand|bitor|bool|break|case|catch|char"
    r"|class|compl|concept|const|constexpr|continue|decltype|default|delete|do|double|else|enum|explicit|export|extern"
    r"|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept|not|nullptr|operator|or|private"
    r"|protected|public|register|requires|restrict|return|short|signed|sizeof|static|struct|switch|template|this"
    r"|throw|true|try|typedef|typeid|typename|typeof|union|unsigned|using|virtual|void|volatile|while|xor"
)


class Member(NamedTuple):
    """A member of the generated C struct: one shape field or one knob."""

    name: str
    type: str

    def literal(self, value: Value) -> str:
        if self.type != TEXT:
            return repr(float(value)) if self.type == REAL else str(int(value))
        # Octal escapes end after three digits, and a question mark could start a trigraph.
        characters = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in str(value).encode())
        return f'"{"".join(characters)}"'

    def equals(self, value: str) -> str:
        return f"!strcmp({self.name}, {value})" if self.type == TEXT else f"{self.name} == {value}"


def write(state: StudyState) -> str:
    problem, file = state.revision.problem, msgspec.convert(winners_document(state), Winners)
    name = re.sub(r"^(?=\d)|^$", "k", re.sub(r"\W+", "_", problem.name, flags=re.ASCII).strip("_").lower())
    entries = [winner.shape | winner.config for winner in file.winners]
    members = _members(entries)
    fields = {field: members[field] for field in file.winners[0].shape}
    about = f"Winners of {problem.name} on {problem.device.name}, from ktui (header format {VERSION})."
    only = file.winners[0].config if len(entries) == 1 else {}
    defines = [f"#define {name.upper()}_{_c_name(knob)} {members[knob].literal(value)}" for knob, value in only.items()]
    rows = [
        f"{{{', '.join(member.literal(entry[key]) for key, member in members.items())}}}, "
        + _comment(f"{describe(winner.shape)}: {winner.median_ms:.4g} ms {file.timing_source}")
        for winner, entry in zip(file.winners, entries, strict=True)
    ]
    return TEMPLATE.format(
        notes="\n".join(map(_comment, (about, *file.warnings))),
        name=name,
        upper=name.upper(),
        version=VERSION,
        helpers=HELPERS,
        defines="\n".join(["", *defines, ""]) if defines else "",
        members=_indented((f"{member.type}{member.name};" for member in members.values()), 1),
        count=len(rows),
        rows=_indented(rows, 1),
        parameters=", ".join(member.type + member.name for member in fields.values()) or "void",
        tests=_indented(_loop_body(file, fields), 2),
    )


def _loop_body(file: Winners, fields: Mapping[str, Member]) -> Iterator[str]:
    """The body of the lookup's loop, which skips unsuitable entries and sums the distance to the others."""
    for field in fields.values():
        if field.type in (TEXT, BOOLEAN):
            yield f"if (!({field.equals(f'ktui_w->{field.name}')})) continue;"
        else:
            yield f"ktui_far += ktui_gap((double){field.name}, (double)ktui_w->{field.name});"
    for index, winner in enumerate(file.winners):
        for condition, why in _skip_conditions(file, winner, fields):
            yield f"if (ktui_i == {index} && {condition}) continue; {_comment(why)}"


def _skip_conditions(file: Winners, winner: Winner, fields: Mapping[str, Member]) -> Iterator[tuple[str, str]]:
    """The C conditions under which this winner may not be used on a shape, each with its reason."""
    numbers = {key for key, field in fields.items() if field.type in (INTEGER, REAL)}
    sizes = {key: field.name for key, field in fields.items() if field.type == INTEGER}
    constants = {key: value for key, value in (winner.shape | winner.config).items() if key not in numbers}

    def is_shape(shape: Mapping[str, Value]) -> str:
        return f"({' && '.join(fields[key].equals(fields[key].literal(value)) for key, value in shape.items())})"

    for rules, sign, word in ((file.rules, "!", "rule"), (file.excluded_rules, "", "excluded")):
        for rule in map(parse, rules):
            if not (used := rule.names & numbers):
                continue  # It comes out as it did on the winner's own shape.
            if condition := c_condition(rule, constants, sizes):
                yield sign + condition, f"{word}: {rule}"
            else:
                tuned = {key: value for key, value in winner.shape.items() if key in used}
                yield f"!{is_shape(tuned)}", f"{word}: {rule} has no exact form in C, so these must be as tuned"
    for shape in winner.failed_shapes:
        if shape.keys() == fields.keys() and all(shape[key] == constants[key] for key in shape.keys() - numbers):
            yield is_shape(shape), "it failed on this shape"


def _members(entries: Sequence[Mapping[str, Value]]) -> dict[str, Member]:
    members: dict[str, Member] = {}
    for key in entries[0]:
        name = re.sub(r"^(?=\d)|^$", "_", _c_name(key))
        name += "_" if _RESERVED.fullmatch(name) else ""
        while name in (member.name for member in members.values()):
            name += "_"
        kinds = {type(entry[key]) for entry in entries}
        members[key] = Member(name, next(c_type for kind, c_type in C_TYPES.items() if kind in kinds))
    return members


def _c_name(text: str) -> str:
    return re.sub(r"\W", "_", text)


def _indented(lines: Iterable[str], depth: int) -> str:
    return "\n".join("    " * depth + line for line in lines)


def _comment(text: str) -> str:
    """`text` as a C comment. A star is kept only between spaces, where it cannot open or close a comment."""
    return "/* " + re.sub(r"[^ -~]|[\\?]|(?<! )\*|\*(?! )", "_", text) + " */"
