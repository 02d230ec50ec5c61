"""Chooses each knob's values and the rules, and fixes the constants that change the results."""

import ast
import re

from ktui.core.device_info import DeviceInfo
from ktui.core.errors import InputError
from ktui.core.expression import parse
from ktui.core.schedule import Value
from ktui.core.states import Status
from ktui.devices.cuda.limits import MAX_THREADS, WARP
from ktui.drafting.building import build
from ktui.drafting.draft import Draft, Values, Variable, names_in, product_of, product_text
from ktui.drafting.observing.experiments import Agreement
from ktui.drafting.observing.knobs import KnobTester
from ktui.drafting.reading import names

SCALES = (1 / 2, 2, 1 / 4, 4, 1 / 8, 8, 16)
"""The multiples of a knob's default, in the order in which they are considered."""
OTHER_VALUES = 4
PLAIN_BLOCK_SIZE = re.compile(r"(\d+)|min\([a-zA-Z_]\w*, (\d+)\)|min\((\d+), \w+\)")
COMPILER_KNOBS: dict[str, tuple[str, str, list[Value]]] = {
    "cuda": ("MAX_REGISTERS", "--maxrregcount={MAX_REGISTERS}", [255, 64, 32]),
    "c": ("OPT_LEVEL", "-O{OPT_LEVEL}", [3, 2]),
    "opencl": ("OPTION", "{OPTION}", ["", "-cl-mad-enable"]),
}
"""For a kernel with nothing else to tune: a knob, its flag, and its values from the default on."""
CHANGES_RESULTS = "other values change the results"
NO_OTHER_BUILD = "other values do not build, or change nothing"
SAME_RESULTS = "safe to tune; nearby values gave the same results"
SAME_BUT_FOR_ROUNDING = "safe to tune; nearby values differed only by rounding"
UNTESTED = "safe to tune"


def name_block_sizes(draft: Draft) -> None:
    """Make a knob of each plain number in the block, and put it where the launch repeats that."""
    geometry = draft.geometry
    block = list(geometry.block)
    grid = list(geometry.grid)
    for axis, size in enumerate(geometry.block):
        found = PLAIN_BLOCK_SIZE.fullmatch(size)
        if not found or size == "1":
            continue
        number = next(filter(None, found.groups()))
        name = "BLOCK_SIZE" if len(block) == 1 else f"BLOCK_{'XYZ'[axis]}"
        while name in draft.variables or name in draft.fixed:
            name = f"LAUNCH_{name}"
        draft.knobs[name] = Variable(int(number))
        block[axis] = re.sub(rf"\b{number}\b", name, size)
        if axis < len(grid):
            as_divisor = rf"(, |// )(\(?){re.escape(size)}(?!\d)"
            grid[axis] = re.sub(as_divisor, rf"\1\2{block[axis]}", grid[axis])
        geometry.shared_bytes = re.sub(rf"\b{number}\b", name, geometry.shared_bytes, count=1)
    geometry.block = tuple(block)
    geometry.grid = tuple(grid)


def choose_space(draft: Draft, device: DeviceInfo, tester: KnobTester | None) -> None:
    """Give each knob a few values around its default, or fix it if it is not free.

    Only the next smaller and the next larger value are tried, each with the other knobs at their
    defaults. The search checks every schedule anyway. With no `tester`, they are only built.
    """
    for name in list(draft.knobs):
        _choose_values(draft, name, device, tester)
    if not any(len(knob.choices) > 1 for knob in draft.knobs.values()):
        name, flag, choices = COMPILER_KNOBS[draft.kind]
        draft.knobs[name] = Variable(choices[0], choices=choices)
        draft.options["flags"] = [flag]


def rules_for(draft: Draft, device: DeviceInfo) -> list[str]:
    """The device's limit on a block, and that each division in the launch leaves no remainder."""
    free = {name for name, knob in draft.knobs.items() if len(knob.choices) > 1}
    geometry = draft.geometry
    rules = []
    if free.intersection(names_in(*geometry.block)):
        rules.append(f"{product_text(geometry.block)} <= {_most_threads(device)}")
    for size in (*geometry.block, *geometry.grid):
        node = ast.parse(size, mode="eval").body
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
            remainder = ast.BinOp(node.left, ast.Mod(), node.right)
            rules.append(f"{ast.unparse(remainder)} == 0")
    useful = [rule for rule in rules if free & parse(rule).names]
    return [rule for rule in dict.fromkeys(useful) if parse(rule).holds(draft.values)]


def _most_threads(device: DeviceInfo) -> int:
    return min(device.limits.get("work_group_size", MAX_THREADS), MAX_THREADS)


def _choose_values(draft: Draft, name: str, device: DeviceInfo, tester: KnobTester | None) -> None:
    knob = draft.knobs[name]
    assert isinstance(knob.value, int)
    nearby = _nearby_values(draft, name, knob.value, device)
    smaller = [value for value in nearby if value < knob.value]
    larger = [value for value in nearby if value > knob.value]
    sides = [side for side in (smaller, larger) if side and _builds(draft, name, side[0], device)]
    if not sides:
        draft.fix(name, NO_OTHER_BUILD)
        return

    kept = [knob.value]
    guess = SAME_RESULTS if tester else UNTESTED
    for side in sides:
        agreement = tester.agreement({name: side[0]}) if tester else None
        if agreement != Agreement.DIFFERENT:
            kept += side
        if agreement == Agreement.WITHIN_ROUNDING:
            guess = SAME_BUT_FOR_ROUNDING
    if len(kept) == 1:
        draft.fix(name, CHANGES_RESULTS)
        return
    knob.choices = [*sorted(kept)]
    knob.guess = knob.guess or guess


def _builds(draft: Draft, name: str, value: int, device: DeviceInfo) -> bool:
    """Whether a knob's value builds, and gives another kernel or launch than the default does."""
    _, default = build(draft, draft.values, device)
    _, built = build(draft, draft.values | {name: value}, device)
    is_different = built.digest != default.digest or _is_passed(draft, name)
    return built.status == Status.OK and is_different


def _is_passed(draft: Draft, name: str) -> bool:
    """Whether an argument depends on a knob, which then matters even if the build is the same."""
    return name in names_in(*(argument.expression for argument in draft.arguments))


def _nearby_values(draft: Draft, name: str, default: int, device: DeviceInfo) -> list[int]:
    """A few other values for a knob, the nearest to its default first."""
    if default in (0, 1) and names.SWITCH.search(name):
        return [1 - default]
    multiples = [default * scale for scale in SCALES]
    values = [int(value) for value in multiples if value >= 1 and value % 1 == 0]
    fitting = [value for value in values if _block_fits(draft, {name: value}, device)]
    return fitting[:OTHER_VALUES]


def _block_fits(draft: Draft, change: Values, device: DeviceInfo) -> bool:
    """Whether a block is within the device's limit, and fills a warp if the default's does."""
    block = draft.geometry.block
    try:
        threads = product_of(block, draft.values | change)
    except InputError:
        return False
    fewest = min(WARP, product_of(block, draft.values))
    return fewest <= threads <= _most_threads(device)
