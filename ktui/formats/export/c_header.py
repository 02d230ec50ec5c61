"""Exporting the winners as a header for C and C++.

Its lookup picks the same schedule as `ktui.load_winners`. Every name in it has a prefix, since the
tuned source may define each knob and each shape field as a macro.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from ktui.core.expression import parse
from ktui.core.problem.program import Program
from ktui.core.schedule import Config, Value, describe, schedule_id
from ktui.core.study.state import StudyState
from ktui.formats.export.c_defines import override_notes, source_macros
from ktui.formats.export.c_expressions import HELPERS, c_condition
from ktui.formats.export.c_text import c_comment, c_name, c_prefix, c_string, macro_value
from ktui.formats.export.winners import winners_document
from ktui.formats.winners_reader import Winner, Winners

VERSION = 2
TEXT = "const char *"
REAL = "double "
INTEGER = "long long "
BOOLEAN = "int "
C_TYPES = {str: TEXT, float: REAL, int: INTEGER, bool: BOOLEAN}
"""A member whose values have mixed types takes the first of these that any value needs."""
TEMPLATE = """\
{notes}
#ifndef {upper}_WINNERS_H
#define {upper}_WINNERS_H
{defines}
/* Fortran gets only the macros. */
#if !defined(__GFORTRAN__) && !defined(KTUI_MACROS_ONLY)

#include <stddef.h>

#ifndef KTUI_HELPERS_V1
#define KTUI_HELPERS_V1
{helpers}
/* ln(1 + |x|) with the sign of x, so that no program need link the maths library. */
static inline double ktui_log_size(double ktui_x) {{
    double ktui_y = ktui_x < 0 ? 1 - ktui_x : 1 + ktui_x, ktui_sum = 0;
    for (; ktui_y > 2 && ktui_sum < 710; ktui_y /= 2) ktui_sum += 0.6931471805599453;
    double ktui_z = (ktui_y - 1) / (ktui_y + 1), ktui_term = 2 * ktui_z;
    for (int ktui_k = 1; ktui_k < 36; ktui_k += 2, ktui_term *= ktui_z * ktui_z)
        ktui_sum += ktui_term / ktui_k;
    return ktui_x < 0 ? -ktui_sum : ktui_sum;
}}
static inline double ktui_gap(double ktui_a, double ktui_b) {{
    double ktui_ratio = ktui_log_size(ktui_a) - ktui_log_size(ktui_b);
    return ktui_ratio * ktui_ratio;
}}
#endif

#ifndef KTUI_SAME_TEXT
#define KTUI_SAME_TEXT
/* In place of strcmp: <string.h> declares names, such as index, that may be a knob's macro. */
static inline int ktui_same_text(const char *ktui_a, const char *ktui_b) {{
    while (*ktui_a && *ktui_a == *ktui_b) ktui_a++, ktui_b++;
    return *ktui_a == *ktui_b;
}}
#endif

typedef struct {{
{members}
}} {name}_winner;

#define {upper}_WINNER_COUNT {count}
static const {name}_winner {name}_winners[] = {{
{rows}
}};

/* The winner on this shape; or else on the nearest tuned shape, by ratio of sizes, whose schedule
   the rules allow here. NULL if there is none. A schedule was only checked on the shape that its
   entry names. */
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

/* That winner's index among the distinct ones, or -1 if there is none. */
static inline int {name}_find_index({parameters}) {{
    const {name}_winner *ktui_w = {name}_find({arguments});
    return ktui_w ? ktui_w->ktui_index : -1;
}}

#endif

/* The distinct winners, with each value as the source saw it. */
#define {upper}_DISTINCT_COUNT {distinct_count}
{values}

/* Calls X(index, {knobs}) for each, as for the cases of a switch on {name}_find_index. */
#define {upper}_FOR_EACH_WINNER(KTUI_X) \\
{calls}

#endif

/* With {upper}_USE_WINNER set to an index, each inclusion defines that winner's knobs as macros
   for the source. */
#ifdef {upper}_USE_WINNER
#if {upper}_USE_WINNER < 0 || {upper}_USE_WINNER >= {upper}_DISTINCT_COUNT
#error "{upper}_USE_WINNER is not the index of a winner"
{selections}
#endif
#endif
"""


class Member(NamedTuple):
    """A member of the generated C struct: one shape field or one knob."""

    name: str
    type: str

    @property
    def declaration(self) -> str:
        return self.type + self.name

    def literal(self, value: Value) -> str:
        if self.type == TEXT:
            return c_string(value)
        if self.type == REAL:
            return repr(float(value))
        return str(int(value))

    def equals(self, expression: str) -> str:
        """A C condition: the lookup's parameter of this name equals `expression`."""
        if self.type == TEXT:
            return f"ktui_same_text({self.name}, {expression})"
        return f"{self.name} == {expression}"


def write(state: StudyState) -> str:
    """The text of the header."""
    problem = state.revision.problem
    file = msgspec.convert(winners_document(state), Winners)
    name = c_prefix(problem.name)
    upper = name.upper()
    fields = _members("shape_", [winner.shape for winner in file.winners])
    knobs = _members("knob_", [winner.config for winner in file.winners])
    members = [f"{member.declaration};" for member in (*fields.values(), *knobs.values())]
    distinct = {schedule_id(winner.config): winner.config for winner in file.winners}
    title = (
        f"Winners of {problem.name} on {problem.device.name}, from ktui (header format {VERSION})."
    )
    notes = [title, *file.warnings, *override_notes(problem.program, file.winners[0].config)]
    return TEMPLATE.format(
        notes="\n".join(map(c_comment, notes)),
        name=name,
        upper=upper,
        helpers=HELPERS,
        defines=_single_winner_defines(upper, file, knobs),
        members=_indented([*members, "int ktui_index;"], 1),
        count=len(file.winners),
        rows=_indented(_table_rows(file, fields, knobs, list(distinct)), 1),
        parameters=", ".join(field.declaration for field in fields.values()) or "void",
        arguments=", ".join(field.name for field in fields.values()),
        tests=_indented(_loop_body(file, fields), 2),
        **_distinct_winners(upper, list(distinct.values()), problem.program),
    )


def _members(prefix: str, entries: list[dict[str, Value]]) -> dict[str, Member]:
    """A member for each key of the entries, with a type that holds all of that key's values."""
    members: dict[str, Member] = {}
    taken: set[str] = set()
    for key in entries[0]:
        name = prefix + c_name(key)
        while name in taken:
            name += "_"
        taken.add(name)
        kinds = {type(entry[key]) for entry in entries}
        c_type = next(c_type for kind, c_type in C_TYPES.items() if kind in kinds)
        members[key] = Member(name, c_type)
    return members


def _single_winner_defines(upper: str, file: Winners, knobs: Mapping[str, Member]) -> str:
    """A `#define NAME_KNOB` for each knob, if there is only one shape."""
    if len(file.winners) > 1:
        return ""
    lines = [
        f"#define {upper}_{c_name(knob)} {knobs[knob].literal(value)}"
        for knob, value in file.winners[0].config.items()
    ]
    return "\n".join(["", *lines, ""])


def _table_rows(
    file: Winners,
    fields: Mapping[str, Member],
    knobs: Mapping[str, Member],
    distinct_ids: list[str],
) -> Iterator[str]:
    """The initialiser of each entry of the table, with its time in a comment."""
    for winner in file.winners:
        cells = [field.literal(winner.shape[key]) for key, field in fields.items()]
        cells += [knob.literal(winner.config[key]) for key, knob in knobs.items()]
        cells.append(str(distinct_ids.index(schedule_id(winner.config))))
        time = f"{describe(winner.shape)}: {winner.median_ms:.4g} ms {file.timing_source}"
        yield "{" + ", ".join(cells) + "}, " + c_comment(time)


def _distinct_winners(upper: str, configs: list[Config], program: Program) -> dict[str, object]:
    """The parts of the template that let a program instantiate each distinct winner."""
    knobs = list(configs[0])
    values: list[str] = []
    calls: list[str] = []
    selections: list[str] = []
    for index, config in enumerate(configs):
        # Values are passed by name, so that one with a comma in it is still one argument.
        names = {knob: f"{upper}_WINNER_{index}_{c_name(knob)}" for knob in knobs}
        values += [f"#define {names[knob]} {macro_value(config[knob])}" for knob in knobs]
        calls.append(f"    KTUI_X({index}, {', '.join(names.values())})")
        selections.append(f"#elif {upper}_USE_WINNER == {index}")
        for macro, value in source_macros(program, config, {}).items():
            if macro != "defined":
                selections.append(f"#undef {macro}\n#define {macro} {macro_value(value)}")
    return {
        "knobs": ", ".join(map(c_name, knobs)),
        "distinct_count": len(configs),
        "values": "\n".join(values),
        "calls": " \\\n".join(calls),
        "selections": "\n".join(selections),
    }


def _loop_body(file: Winners, fields: Mapping[str, Member]) -> Iterator[str]:
    """The body of the lookup's loop. It skips an unsuitable entry, or sums the distance to it."""
    for field in fields.values():
        tuned = f"ktui_w->{field.name}"
        if field.type in (TEXT, BOOLEAN):
            yield f"if (!({field.equals(tuned)})) continue;"
        else:
            yield f"ktui_far += ktui_gap((double){field.name}, (double){tuned});"
    for index, winner in enumerate(file.winners):
        for condition, why in _skip_conditions(file, winner, fields):
            yield f"if (ktui_i == {index} && {condition}) continue; {c_comment(why)}"


def _skip_conditions(
    file: Winners, winner: Winner, fields: Mapping[str, Member]
) -> Iterator[tuple[str, str]]:
    """The C conditions under which this winner may not be used on a shape, each with its reason."""
    numbers = {key for key, field in fields.items() if field.type in (INTEGER, REAL)}
    sizes = {key: field.name for key, field in fields.items() if field.type == INTEGER}
    values = winner.shape | winner.config
    constants = {key: value for key, value in values.items() if key not in numbers}

    for rules, sign, word in ((file.rules, "!", "rule"), (file.excluded_rules, "", "excluded")):
        for rule in map(parse, rules):
            used = rule.names & numbers
            if not used:
                continue  # It comes out as it did on the winner's own shape.
            condition = c_condition(rule, constants, sizes)
            if condition:
                yield sign + condition, f"{word}: {rule}"
            else:
                tuned = {key: value for key, value in winner.shape.items() if key in used}
                why = f"{word}: {rule} has no exact form in C, so these must be as tuned"
                yield f"!{_is_shape(tuned, fields)}", why

    for shape in winner.failed_shapes:
        if shape.keys() != fields.keys():
            continue
        if all(shape[key] == constants[key] for key in shape.keys() - numbers):
            yield _is_shape(shape, fields), "it failed on this shape"


def _is_shape(shape: Mapping[str, Value], fields: Mapping[str, Member]) -> str:
    """A C condition: the lookup's parameters have these values."""
    tests = [fields[key].equals(fields[key].literal(value)) for key, value in shape.items()]
    return f"({' && '.join(tests)})"


def _indented(lines: Iterable[str], depth: int) -> str:
    return "\n".join("    " * depth + line for line in lines)
