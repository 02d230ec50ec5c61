"""The text of a captured kernel's problem file."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

from ktui.capture.records import SavedKernel
from ktui.capture.writing.space import per_tile_outputs, space_of, tolerances
from ktui.core.formatting import counted, listing

MOST_LISTED = 24
"""More configs than this are not spelled out."""


def problem_text(kernel: SavedKernel, inputs: str, share: float) -> str:
    return "\n".join(_lines(kernel, inputs, share)) + "\n"


def _lines(kernel: SavedKernel, inputs: str, share: float) -> Iterator[str]:
    calls = counted(sum(launch.calls for launch in kernel.launches), "call")
    yield literal(f"{kernel.name} of {Path(kernel.file).name}: {share:.0%} of the time in Triton, in {calls}.").join(
        ['""'] * 2
    )
    yield from ("", *["import os"] * bool(kernel.environment), "from pathlib import Path", "", "import ktui", "")
    for name, value in kernel.environment.items():
        yield f"os.environ.setdefault({literal(name)}, {literal(value)})  # As the program had it."
    yield from (f"# {line}" for line in textwrap.wrap(per_tile_advice(kernel), 118))
    yield f"kernel = ktui.Captured(Path(__file__).parent / {literal(inputs)})"
    yield from ("", "problem = ktui.Problem(", '    kernel=ktui.Python(kernel, framework="torch"),')
    yield from ("    args=kernel.args,", "    space={")
    for knob, (values, added) in space_of(kernel).items():
        yield f"        {literal(knob)}: {literal(values)}," + (f"  # ktui added {listing(added)}" if added else "")
    yield "    },"
    if len(kernel.configs) > MOST_LISTED:
        yield f"    known=kernel.configs,  # The author's {len(kernel.configs):,} configs, which are tried first."
    else:
        yield "    known=[  # The author's configs."
        yield from (*(f"        {literal(config)}," for config in kernel.configs), "    ],")
    if all(launch.ran == kernel.launches[0].ran for launch in kernel.launches):
        yield f"    default={literal(kernel.launches[0].ran)},  # Outputs are compared with this one's."
    else:
        yield "    reference=kernel.reference,  # The outputs of the author's config that ran on each shape."
    yield "    shapes=[  # The autotuning keys, weighted by their calls."
    for shape, launches in zip(kernel.weighted_shapes, kernel.shapes, strict=True):
        note = f"  # Runs {len(launches)} launches, whose constants differ." * (len(launches) > 1)
        yield f"        {literal(shape)},{note}"
    yield "    ],"
    if rtol := tolerances(kernel):
        yield f"    rtol={literal(rtol)},  # Allows for {'TF32 and ' * kernel.traits.has_dot}another order of summing."
    yield ")"


def per_tile_advice(kernel: SavedKernel) -> str:
    """Empty unless an output's contents may differ among the author's configs."""
    varied = (knob for knob, (values, _) in space_of(kernel).items() if len(values) > 1)
    if not (names := sorted({name for knob in varied for name in per_tile_outputs(kernel, knob)})):
        return ""
    return (
        f"{listing(names)} may hold a value for each tile, and so differ with the tile size. If the author's configs "
        f"fail the check on such a tensor, name it in ktui.Captured, as in scratch={literal(names[:1])}."
    )


def literal(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(literal, value)) + "]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) and value.isprintable() else repr(value)
