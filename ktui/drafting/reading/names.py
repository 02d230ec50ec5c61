"""What the names in a kernel's source suggest. A name only decides what is worth trying."""

import keyword
import re

from ktui.core.schedule import Value

TUNING_WORDS = re.compile(
    r"(?i)tile|block|blk|thread|unroll|vec|chunk|stage|pad|coarse|per_|warps|items|ilp|work_?group"
    r"|local_?size|^(?:tpb|wpt|wg\w*|ts\w?|bs|nt|[btw]_?[mnkxyz]|b[rc])$"
)
NOT_FREE = re.compile(r"(?i)warp_?size|^max_?(?!.*(?:thread|block))|log2?_|_bits|_shift|_mask")
SIZE_WORDS = re.compile(
    r"(?i)^(?:[mnkhw]|n[xyz]|ni|nj|nk|(?:\w+_)?(?:size|dim|width|height|depth|rows|cols|len|length))$"
)
COUNT_OF_BLOCKS = re.compile(r"(?i)grid|blocks(?!ize)")
COUNT = re.compile(r"(?i)n(?:um)?_")
SWITCH = re.compile(r"(?i)pad|^use_|^enable_")
THREAD_COUNT = re.compile(r"(?i)block|thread|group|local|^(?:tpb|bs|nt)$")
USUAL_VALUES: dict[str, Value] = {
    r"^inc[xy]?$|^(?:stride|dilation|step)(?:_?[hwxyd])?$|^groups?$": 1,
    r"^(?:use|is|has|with|do)_": 1,
    r"^pad|offset|^start|^begin|^seed$": 0,
    r"^k(?:ernel)?_?(?:size|[hw])$|radius|diameter": 3,
    r"^(?:kernel|mask|filter|window)_?(?:size|width|height|len|length|[hw])$": 3,
}
"""The values of integer parameters that are seldom sizes, by a pattern for their names."""
RESERVED = {"rng", "np", "ktui", "ml_dtypes", "weight"}


def suggests_knob(name: str) -> bool:
    return bool(TUNING_WORDS.search(name)) and not NOT_FREE.search(name)


def suggests_size(name: str) -> bool:
    """Whether a constant's name is that of a problem's size, such as N or IMAGE_WIDTH."""
    is_other = TUNING_WORDS.search(name) or NOT_FREE.search(name)
    return bool(SIZE_WORDS.search(name)) and not is_other


def usual_value(name: str) -> Value | None:
    """The value of a parameter such as a stride or a padding. None for one that may be a size."""
    for pattern, value in USUAL_VALUES.items():
        if re.search(pattern, name, re.IGNORECASE):
            return value
    return None


def python_name(text: str) -> str:
    """A name for a shape field, from a C name or from an expression such as `x.size(0)`."""
    name = "_".join(re.findall(r"\w+", text)) if not text.isidentifier() else text
    if keyword.iskeyword(name) or name in RESERVED:
        return f"{name}_"
    return name
