"""The text of a captured kernel's problem file."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from ktui.capture.records import SavedKernel
from ktui.capture.tolerances import problem_rtol
from ktui.capture.writing.space import rules_of, space_of
from ktui.core.formatting import counted, listing
from ktui.frontends import frontend_for

MOST_LISTED = 24
"""More configs than this are not spelled out."""


def problem_text(kernel: SavedKernel, inputs: str, share: float) -> str:
    """`inputs` names the folder beside the file, and `share` is the kernel's share of the time."""
    lines = [
        *_head(kernel, inputs, share),
        "",
        "problem = ktui.Problem(",
        '    kernel=ktui.Python(kernel, framework="torch"),',
        "    args=kernel.args,",
        *_space(kernel),
        *_rules(kernel),
        *_known_configs(kernel),
        *_shapes(kernel),
        *_tolerance(kernel),
        ")",
    ]
    return "\n".join(lines) + "\n"


def _head(kernel: SavedKernel, inputs: str, share: float) -> Iterator[str]:
    calls = counted(sum(launch.calls for launch in kernel.launches), "call")
    language = frontend_for(kernel.frontend).title
    file = Path(kernel.file).name
    summary = f"{kernel.name} of {file}: {share:.0%} of the time in {language}, in {calls}."
    yield f'""{_literal(summary)}""'  # The literal brings the third pair of quotes.
    yield ""
    if kernel.environment:
        yield "import os"
    yield "from pathlib import Path"
    yield ""
    yield "import ktui"
    yield ""
    for name, value in kernel.environment.items():
        setting = f"os.environ.setdefault({_literal(name)}, {_literal(value)})"
        yield f"{setting}  # As the program had it."
    yield f"kernel = ktui.Captured(Path(__file__).parent / {_literal(inputs)})"


def _space(kernel: SavedKernel) -> Iterator[str]:
    yield (
        "    space={  # A value that you add here is approved. One that ktui added may need "
        "`ktui approve` to win."
    )
    for knob, (values, added) in space_of(kernel).items():
        line = f"        {_literal(knob)}: {_literal(values)},"
        if added:
            line += f"  # ktui added {listing(added)}"
        yield line
    yield "    },"


def _rules(kernel: SavedKernel) -> Iterator[str]:
    rules = rules_of(kernel)
    if rules:
        yield f"    rules={_literal(rules)},  # The source seems to allow no other tiles."


def _known_configs(kernel: SavedKernel) -> Iterator[str]:
    configs = kernel.configs
    if len(configs) > MOST_LISTED:
        comment = f"The author's {len(configs):,} configs, which are tried first."
        yield f"    known=kernel.configs,  # {comment}"
    else:
        yield "    known=[  # The author's configs."
        for config in configs:
            yield f"        {_literal(config)},"
        yield "    ],"
    ran = kernel.launches[0].ran
    if all(launch.ran == ran for launch in kernel.launches):
        yield f"    default={_literal(ran)},  # The one that the capture ran."


def _shapes(kernel: SavedKernel) -> Iterator[str]:
    keys = "launches' constexprs, types and rough sizes" if kernel.plain else "autotuning keys"
    yield f"    shapes=[  # The {keys}, weighted by their calls."
    for shape, launches in zip(kernel.weighted_shapes, kernel.shapes, strict=True):
        line = f"        {_literal(shape)},"
        if len(launches) > 1:
            timed = sum(launch.timed for launch in launches)
            line += f"  # Timed on {timed} of its {len(launches)} saved launches, "
            line += "and checked on all."
        yield line
    yield "    ],"


def _tolerance(kernel: SavedKernel) -> Iterator[str]:
    rtol = problem_rtol(kernel)
    if not rtol:
        return
    cause = "another order of summing"
    if kernel.traits.has_dot:
        cause = f"TF32 and {cause}"
    yield f"    rtol={_literal(rtol)},  # Allows for {cause}."


def _literal(value: object) -> str:
    """A value as Python source, with double quotes around text."""
    if isinstance(value, Mapping):
        items = [f"{_literal(key)}: {_literal(item)}" for key, item in value.items()]
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    if isinstance(value, str) and value.isprintable():
        return json.dumps(value, ensure_ascii=False)
    return repr(value)
