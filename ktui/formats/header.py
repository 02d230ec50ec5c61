"""The winners as a C and C++ header."""

import re
from collections.abc import Sequence

from ktui.core.schedule import Value, describe
from ktui.core.study import StudyState
from ktui.formats.winners import warnings

VERSION = 1
FIND = """
/* The winner on the nearest tuned shape, by ratio of sizes; NULL if none has these text fields.
   Unlike ktui.load_winners, this does not evaluate the problem's rules for a shape that was not tuned. */
static inline const {name}_winner *{name}_find({parameters}) {{
    const {name}_winner *ktui_best = NULL;
    double ktui_least = 0;
    for (size_t ktui_i = 0; ktui_i < {upper}_WINNER_COUNT; ktui_i++) {{
        const {name}_winner *ktui_w = &{name}_winners[ktui_i];
        double ktui_far = 1;
{terms}
        if (!ktui_best || ktui_far < ktui_least) ktui_best = ktui_w, ktui_least = ktui_far;
    }}
    return ktui_best;
}}
"""


def write(state: StudyState) -> str:
    problem = state.revision.problem
    name = re.sub(r"^(?=\d)|^$", "k", re.sub(r"\W+", "_", problem.name, flags=re.ASCII).strip("_").lower())
    upper = name.upper()
    winners = [(shape.fields, best) for shape in problem.shapes if (best := state.best(shape.key))]
    fields = {field: _type([shape[field] for shape, _ in winners]) for field in winners[0][0]}
    knobs = {knob: _type([best.config[knob] for _, best in winners]) for knob in problem.knobs}
    about = f"Winners of {problem.name} on {problem.device.name}, from ktui (header format {VERSION})."
    lines = [*map(_comment, (about, *warnings(state))), f"#ifndef {upper}_WINNERS_H", f"#define {upper}_WINNERS_H", ""]
    lines += ["#include <stddef.h>", "#include <string.h>", ""]
    if len(winners) == 1:
        config = winners[0][1].config
        lines += [*(f"#define {upper}_{knob} {_literal(value, knobs[knob])}" for knob, value in config.items()), ""]
    members = fields | knobs
    lines += [
        "typedef struct {",
        *(f"    {kind}{member};" for member, kind in members.items()),
        f"}} {name}_winner;",
        "",
    ]
    lines += [f"#define {upper}_WINNER_COUNT {len(winners)}", f"static const {name}_winner {name}_winners[] = {{"]
    for shape, best in winners:
        values = ", ".join(_literal((shape | best.config)[member], kind) for member, kind in members.items())
        time_ms = final.standings[0].median_ms if (final := state.final(best.shape)) else best.median_ms
        lines.append(f"    {{{values}}}, {_comment(f'{describe(shape)}: {time_ms:.4g} ms {problem.device.timing}')}")
    terms = [
        f"        if (strcmp({field}, ktui_w->{field})) continue;"
        if kind.endswith("*")
        else f"        ktui_far *= {field} > ktui_w->{field} ? ({field} + 1.0) / (ktui_w->{field} + 1.0)"
        f" : (ktui_w->{field} + 1.0) / ({field} + 1.0);"
        for field, kind in fields.items()
    ]
    parameters = ", ".join(kind + field for field, kind in fields.items()) or "void"
    lines += ["};", FIND.format(name=name, upper=upper, parameters=parameters, terms="\n".join(terms)), "#endif", ""]
    return "\n".join(lines)


def _type(values: Sequence[Value]) -> str:
    if any(isinstance(value, str) for value in values):
        return "const char *"
    return "double " if any(isinstance(value, float) for value in values) else "long long "


def _literal(value: Value, kind: str) -> str:
    if not kind.endswith("*"):
        return repr(float(value)) if kind == "double " else str(int(value))
    # Octal escapes end after three digits, and a question mark could start a trigraph.
    return (
        '"'
        + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in str(value).encode())
        + '"'
    )


def _comment(text: str) -> str:
    return "/* " + re.sub(r"[^ -~]|[*\\?]", "_", text) + " */"
