"""A quicker way from `kernel[grid](...)` to Triton, for launches like one that ktui has seen.

Handing `*args` and `**kwargs` to one more function costs about a microsecond. So for the form of a
kernel's latest launch, two functions are generated that name each argument. The *shortcut* takes
the call and looks up its signature. That gives a *forwarder*, which calls Triton's own `run`. All
other launches go to the kernel's `run` as usual, which alone decides what a signature gets.
"""

import functools
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import MethodType
from typing import Any

from ktui.frontends.triton import intercept
from ktui.frontends.triton.constants import LAUNCH_KEYWORDS
from ktui.frontends.triton.intercept import Args, Keywords, Run
from ktui.frontends.triton.internals import api, is_tritons
from ktui.frontends.triton.signatures import Form, Slot

SHORTCUT = """
def shortcut(kernel_and_grid, {optional_positional} /, *rest, {optional_named} **others):
    [kernel, grid] = kernel_and_grid
    if not (rest or others or {has_other_types}):
        try:
            forward = find({signature})
        except Exception:
            forward = None
        if forward is not None:
            return forward(kernel, grid, {positional} {named})
    return launch_as_usual(kernel, grid, ({positional} *rest,), [{named}], others)
"""
FORWARDER = """
def forward({parameters}):
    return {call}
"""
"""In a forwarder's template, `call` is the call of Triton's `run`."""
MISSING = object()
"""The default of a shortcut's parameters. Its type is that of no argument."""

Forwarder = Callable[..., Any]
"""Makes a launch, given the kernel, the grid and then all the form's arguments by position."""
Find = Callable[[Hashable], Forwarder | None]


@dataclass(slots=True)
class _Shortcut:
    function: Callable[..., Any]
    form: Form | None
    """None for one that takes all forms."""
    skipped_run: Run
    """The `run` of ktui's that it stands in for."""


class Shortcuts:
    """The shortcuts of all kernels. `all_shortcuts` gives the one instance."""

    def __init__(self) -> None:
        self._by_kernel: dict[int, _Shortcut] = {}
        """By the id of an autotuner or a `@triton.jit` function."""
        self._functions = weakref.WeakKeyDictionary[Form, Callable[..., Any]]()
        self._traced = intercept.traced_kernel_ids()
        interface = api().KernelInterface
        if is_tritons(interface.__getitem__):  # A program's own must see every launch.
            interface.__getitem__ = self._indexing(interface.__getitem__)

    def use(self, kernel: Any, run: Run, form: Form, find: Find) -> None:
        """Give a kernel the shortcut for a form, whose forwarders call `run`.

        `find` gives a signature's forwarder, or None for a launch that has to go to `run`.
        """
        present = self._by_kernel.get(id(kernel))
        if present is not None and present.form is form:
            return
        if form not in self._functions:
            self._functions[form] = _make_shortcut(form, find)
        self._set(kernel, run, self._functions[form], form)

    def skip_run(self, kernel: Any, run: Run) -> None:
        """Have all of a kernel's launches go straight to the `around` of ktui's `run`."""
        around: Any = getattr(type(kernel).run, "around", None)

        def shortcut(kernel_and_grid: tuple[Any, Any], /, *args: Any, **kwargs: Any) -> Any:
            launcher, grid = kernel_and_grid
            kwargs["grid"] = grid
            kwargs["warmup"] = False
            return around(run, launcher, args, kwargs)

        self._set(kernel, run, shortcut, form=None)

    def drop(self, kernel: Any) -> None:
        self._by_kernel.pop(id(kernel), None)

    def _set(self, kernel: Any, run: Run, function: Callable[..., Any], form: Form | None) -> None:
        outermost_run = type(kernel).run
        if intercept.replaced_run(outermost_run) is not run:
            return  # A shortcut would skip a `run` of the program's.
        if id(kernel) not in self._by_kernel:
            weakref.finalize(kernel, self._by_kernel.pop, id(kernel), None)
        self._by_kernel[id(kernel)] = _Shortcut(function, form, outermost_run)

    def _indexing(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """A `__getitem__` that gives a kernel's shortcut, or else what `original` gives.

        It gives none once the program has replaced the kernel's `run`, or PyTorch has traced the
        kernel: only the stack tells a traced launch from an eager one.
        """
        shortcuts = self._by_kernel
        traced = self._traced

        def __getitem__(kernel: Any, grid: Any) -> Any:
            kernel_id = id(kernel)
            shortcut = shortcuts.get(kernel_id)
            if (
                shortcut is None
                or kernel_id in traced
                or type(kernel).run is not shortcut.skipped_run
                or "run" in kernel.__dict__
            ):
                return original(kernel, grid)
            return MethodType(shortcut.function, (kernel, grid))  # Quicker than a partial.

        return __getitem__


@functools.cache
def all_shortcuts() -> Shortcuts:
    """The first call steps into `kernel[grid]`, for good."""
    return Shortcuts()


def _make_shortcut(form: Form, find: Find) -> Callable[..., Any]:
    named = _named_slots(form)

    def launch_as_usual(
        kernel: Any, grid: Any, positional: Args, values: list[Any], others: Keywords
    ) -> Any:
        args = [value for value in positional if value is not MISSING]
        pairs = zip(named, values, strict=True)
        kwargs = {slot.name: value for slot, value in pairs if value is not MISSING}
        return kernel.run(*args, grid=grid, warmup=False, **kwargs, **others)

    shortcut = form.define(
        "shortcut",
        SHORTCUT,
        {"find": find, "launch_as_usual": launch_as_usual, "MISSING": MISSING},
        optional_positional=_listed(form.positional, "{}=MISSING"),
        optional_named=_listed(named, "{}=MISSING"),
        positional=_listed(form.positional),
        named=_listed(named),
    )
    # A kernel's names could hide those in the source, so they are put in only now.
    names = {slot.variable: slot.name for slot in named}
    code = shortcut.__code__
    variables = tuple(names.get(variable, variable) for variable in code.co_varnames)
    shortcut.__code__ = code.replace(co_varnames=variables)
    shortcut.__kwdefaults__ = dict.fromkeys(names.values(), MISSING)
    function: Callable[..., Any] = shortcut
    return function


def make_forwarder(
    form: Form, run: Run, changes: Keywords, template: str = FORWARDER, **scope: Any
) -> Forwarder:
    """A forwarder to `run` that replaces or adds the arguments and options in `changes`.

    `scope` has the globals of a template that does more than `FORWARDER`.
    """
    slots = [*form.positional, *_named_slots(form)]
    expressions = {slot.name: slot.variable for slot in slots}
    for index, (name, value) in enumerate(changes.items()):
        scope[f"change{index}"] = value
        expressions[name] = f"change{index}"
    positional = [expressions.pop(slot.name) for slot in form.positional]
    named = [f"{name}={expression}" for name, expression in expressions.items()]
    arguments = ", ".join(["kernel", *positional, "grid=grid", "warmup=False", *named])
    forwarder: Forwarder = form.define(
        "forward",
        template,
        scope | {"run": run},
        parameters=f"kernel, grid, {_listed(slots)}",
        call=f"run({arguments})",
    )
    return forwarder


def unpacked(form: Form, values: Args) -> tuple[Any, Args, Keywords]:
    """A forwarder's arguments as the kernel, and the `args` and `kwargs` of its `run`."""
    kernel, grid, *arguments = values
    count = len(form.positional)
    kwargs = {"grid": grid, "warmup": False}
    for slot, value in zip(_named_slots(form), arguments[count:], strict=True):
        kwargs[slot.name] = value
    return kernel, tuple(arguments[:count]), kwargs


def _named_slots(form: Form) -> list[Slot]:
    """The keywords that the program itself gives."""
    return [slot for slot in form.named if slot.name not in LAUNCH_KEYWORDS]


def _listed(slots: list[Slot], pattern: str = "{}") -> str:
    """Source for the slots' variables, each followed by a comma."""
    return " ".join(pattern.format(slot.variable) + "," for slot in slots)
