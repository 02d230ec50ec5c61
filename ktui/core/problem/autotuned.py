"""What a study knows of a kernel that was captured from a program."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from ktui.core.schedule import Config, Fields, Value

UNSET = "unset"
"""A knob's value in a schedule whose config does not give it."""
OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")
"""The parameters of `triton.Config` itself. A stored study that names no options has these."""
FREE_OPTIONS = ("num_warps", "num_stages", "maxnreg")
"""Those of them that change only how the compiler carries out the same program."""


def given_field(knob: str) -> str:
    """The field of a plain launch's key that holds the program's own value for a knob."""
    return f"given_{knob}"


class CapturedKey(Struct, frozen=True, omit_defaults=True):
    """One autotuning key."""

    authors: list[int]
    """The key's configs, as indices into `AutotunedKernel.configs`. The capture ran the first."""
    authors_only: bool = False
    """The program launches it in a way that only the author's configs can reach."""
    launch_digest: str = ""
    """A hash of the source of its timed launches' grid functions, hooks and pruning."""
    timed_digest: str = ""
    """A hash of the launches that its trials run, with their data."""
    checked_digest: str = ""
    """A hash of all its saved launches, also those that only its final checks."""


class AutotunedKernel(Struct, frozen=True, omit_defaults=True):
    """The description of a captured kernel that a study stores."""

    name: str
    digest: str
    """A hash of its code, helpers, constants and heuristics, by which `ktui.apply` finds it."""
    files: dict[str, str] = {}
    """The text of the user's files that define it and its host functions, by path."""
    prunes: bool = False
    expressions: list[str] = []
    """The knob values that stand for Python expressions, such as "None", and not for text."""
    hooks: list[tuple[Config, str]] = []
    """Each of the author's configs with its `pre_hook`'s name or "". Empty if none has a hook."""
    tuner_digest: str = ""
    """A hash of the autotuner's configs, hooks and pruning. Two autotuners may share one body."""
    inputs_digest: str = ""
    """In a study whose keys have no `checked_digest`: a hash of all saved launches."""
    configs: list[Config] = []
    """The author's, on all keys."""
    keys: dict[str, CapturedKey] = {}
    """By shape, the costliest first."""
    free_options: tuple[str, ...] = FREE_OPTIONS
    """The options that need no approval, as the kernel, its heuristics and grid cannot see them."""
    users_values: dict[str, list[Value]] = {}
    """The values that the user has added to the problem file."""
    scratch: list[str] = []
    rtol: float | dict[str, float] | None = None
    atol: float | dict[str, float] | None = None
    captured_rtol: float | dict[str, float] | None = None
    """The `rtol` that the capture wrote into the problem file."""
    why_results_differ: str = ""
    """What in the source could make sound configs give different results."""
    notes: list[str] = []
    """What the capture saw that keeps winners from some launches."""
    failure: str = ""
    """How the program failed while it was captured."""
    compiler_options: tuple[str, ...] = OPTIONS
    """The knobs that go to the compiler, and are no arguments of the kernel."""
    compiler: str = ""
    """The compiler's name and version, such as "triton 3.9.0"."""
    plain: bool = False
    """The kernel has no autotuner. Each key has one config: the values at its launches."""


class LoadedLaunches(Protocol):
    """The captured launches of one key, with a schedule and their arguments."""

    def run(self) -> None: ...
    def checked_constants(self, blank: Collection[str]) -> list[Fields]:
        """The constants of each launch, unless all of its results are named in `blank`."""


@runtime_checkable
class CapturedFunction(Protocol):
    """The function of a captured kernel's problem: a `ktui.Captured`."""

    frontend: str
    """The library of the language that it is written in."""

    def load(self, arguments: Mapping[str, Any], config: Config, fields: Fields) -> LoadedLaunches:
        """Get a key's launches ready, on arrays as they are placed in device memory."""

    def release(self) -> None:
        """Let go of the arrays that the launches last ran on."""

    def describe(self) -> AutotunedKernel:
        """Load the kernel from its source as that is now."""

    def offered_values(self) -> dict[str, list[Value]]:
        """Each knob's values that ktui has written into the problem file."""

    def paths(self) -> list[str]:
        """The list of its inputs, and its source files, all of which it reads where they lie."""


def captured_functions(launches: Sequence[object]) -> list[CapturedFunction]:
    functions = (getattr(launch, "function", None) for launch in launches)
    return [function for function in functions if isinstance(function, CapturedFunction)]


def describe_captured(launches: Sequence[object]) -> AutotunedKernel | None:
    """The description of the captured kernel among `launches`. None if there is none."""
    functions = captured_functions(launches)
    if not functions:
        return None
    return functions[0].describe()


def nearest(schedule: Config, authors: Sequence[Config], hooked: Sequence[bool]) -> int:
    """The index of the author's config whose `pre_hook` a schedule gets.

    `hooked` says which of `authors` have a hook. An identical config comes first. Otherwise, a
    schedule that seems to need a hook gets the nearest config with one: a needless hook only costs
    time, while a missing one gives wrong results.
    """
    distances = [_distance(schedule, config) for config in authors]
    if 0 in distances:
        return distances.index(0)
    choices = list(range(len(authors)))
    if _needs_hook(schedule, authors, hooked):
        choices = [index for index in choices if hooked[index]]
    return min(choices, key=lambda index: distances[index])


def _needs_hook(schedule: Config, authors: Sequence[Config], hooked: Sequence[bool]) -> bool:
    """Whether some knob decides which configs have a hook, and the schedule has a hooked value.

    SPLIT_K is such a knob if the configs with SPLIT_K > 1, and no others, zero their output.
    """
    for knob, value in schedule.items():
        with_hook = set()
        without_hook = set()
        for config, has_hook in zip(authors, hooked, strict=True):
            if has_hook:
                with_hook.add(config.get(knob))
            else:
                without_hook.add(config.get(knob))
        if value in with_hook and with_hook.isdisjoint(without_hook):
            return True
    return False


def _distance(schedule: Config, other: Config) -> float:
    """How many doublings lie between two configs. A change that is no ratio counts as one."""
    total = 0.0
    for knob, value in schedule.items():
        other_value = other.get(knob, UNSET)
        if value == other_value:
            continue
        if isinstance(value, str) or isinstance(other_value, str) or min(value, other_value) <= 0:
            total += 1
        else:
            total += abs(math.log2(value / other_value))
    return total
