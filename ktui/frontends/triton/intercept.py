"""Stepping into a program's Triton launches, through Triton's private interface."""

import contextlib
import functools
import gc
import math
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ktui.frontends.imports import when_imported
from ktui.frontends.triton.internals import INTERPRETER, QUANTILES, api, is_interpreted
from ktui.frontends.triton.kernel import Autotuned

INDUCTOR = "torch._inductor.runtime.triton_heuristics"
TRACER = "torch._higher_order_ops.triton_kernel_wrap"
"""Modules of PyTorch's that launch kernels, and that a program may never import."""
TRACED_LAUNCHER = "triton_kernel_wrapper_mutation_dense"
"""The function of PyTorch's that launches a traced kernel."""
NEAR_FRAMES = 16
NARROWED_FIELDS = ("configs", "cache", "early_config_prune", "perf_model")

Args = tuple[Any, ...]
Keywords = dict[str, Any]
Run = Callable[..., Any]
"""The `run` method of a class of Triton's, which takes the instance first."""
Around = Callable[[Run, Any, Args, Keywords], Any]
"""Called in place of `run(launcher, *args, **kwargs)`, with those four."""

_replaced_runs: dict[Run, Run] = {}


# Launches


def around_launches(launcher_class: Any, around: Around) -> None:
    """Replace a class's `run`, so that each launch goes to `around`. A warm-up only compiles."""
    original = launcher_class.run

    @functools.wraps(original)
    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("warmup"):
            return original(self, *args, **kwargs)
        return around(original, self, args, kwargs)

    vars(run)["around"] = around
    _replaced_runs[run] = original
    launcher_class.run = run


def replaced_run(run: Run) -> Run | None:
    """For a `run` of ktui's, the one that it has replaced. None for any other."""
    return _replaced_runs.get(run)


def around_jit_launches(around: Around) -> None:
    """Step into the `run` of all `@triton.jit` functions, compiled or interpreted."""

    def step_into_interpreter() -> None:
        around_launches(sys.modules[INTERPRETER].InterpretedFunction, around)

    around_launches(api().JITFunction, around)
    when_imported(INTERPRETER, step_into_interpreter)


def around_autotuned_launches(around: Around) -> None:
    """Step into the `run` of Triton's Autotuner, and of its present and future subclasses.

    Where a subclass extends `run`, `around` is called twice, nested.
    """

    def step_into(tuner_class: Any, /, **_: object) -> None:
        if getattr(tuner_class.run, "around", None) != around:
            around_launches(tuner_class, around)

    for tuner_class in _with_subclasses(api().Autotuner):
        step_into(tuner_class)
    api().Autotuner.__init_subclass__ = classmethod(step_into)


def _with_subclasses(base: Any) -> Iterator[Any]:
    yield base
    for subclass in base.__subclasses__():
        yield from _with_subclasses(subclass)


def is_tritons_run(run: Run) -> bool:
    """Whether this is Triton's own `Autotuner.run`, and no subclass's or program's."""
    module = getattr(run, "__globals__", {}).get("__name__")
    return bool(module == api().Autotuner.__module__)


def has_replaced_run(tuner: Any) -> bool:
    """Whether the program has put a `run` of its own in place of the one that ktui stepped into."""
    return "run" in vars(tuner) or not hasattr(type(tuner).run, "around")


# Autotuners


def tuner_name(tuner: Any) -> str:
    return str(tuner.base_fn.__name__)


def on_new_tuner(notice: Callable[[Any], object]) -> None:
    """Call `notice` with each autotuner that is made from now on."""
    tuner_class = api().Autotuner
    original = tuner_class.__init__

    @functools.wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        notice(self)

    tuner_class.__init__ = __init__


def existing_tuners() -> list[Any]:
    """The program's autotuners that are fully made, without ktui's narrowed views of them."""
    tuner_class = api().Autotuner
    # Not `isinstance`, which would run the `__class__` property of any proxy in the program.
    tuners = [each for each in gc.get_objects() if issubclass(type(each), tuner_class)]
    return [tuner for tuner in tuners if "base_fn" in vars(tuner) and not _is_narrowed(tuner)]


def note_as_tuned(tuner: Any, key: tuple[Any, ...], config: Any) -> None:
    """Leave in an autotuner what tuning a key leaves, for programs that read it, but no times."""
    tuner.cache[key] = config
    tuner.configs_timings = {config: [math.nan] * QUANTILES}
    tuner.bench_time = 0.0


def time_nothing_in_interpreter(on_timed: Callable[[], None] = lambda: None) -> None:
    """Let Triton autotune under its interpreter, which has no timer.

    `on_timed` is called after each real timing.
    """
    tuner_class = api().Autotuner
    original = tuner_class._bench

    def _bench(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._do_bench is None and is_interpreted(Autotuned.of(self).jit):
            return [0.0] * QUANTILES
        times = original(self, *args, **kwargs)
        on_timed()
        return times

    tuner_class._bench = _bench


def narrowed(tuner: Any, configs: Sequence[Any], cache: dict[Any, Any]) -> Any:
    """A view of an autotuner with these configs, no pruning and this cache of keys.

    It shares all its other attributes with the autotuner.
    """
    view = object.__new__(_narrowed_class(tuner.__class__))
    view.__dict__ = vars(tuner)
    view.configs = list(configs)
    view.cache = cache
    view.early_config_prune = None
    view.perf_model = None
    return view


@functools.cache
def _narrowed_class(tuner_class: type) -> Any:
    """A subclass that keeps `NARROWED_FIELDS` in slots, which hide those of a shared `__dict__`."""
    metaclass = type(tuner_class)
    return metaclass(tuner_class.__name__, (tuner_class,), {"__slots__": NARROWED_FIELDS})


def _is_narrowed(tuner: Any) -> bool:
    return getattr(type(tuner), "__slots__", ()) == NARROWED_FIELDS


def foreign_tuner() -> str:
    """The class of an autotuner on the stack that does not derive from Triton's; or empty."""
    for caller in _running_launchers():
        attributes = getattr(caller, "__dict__", {})
        looks_like_tuner = "fn" in attributes and "configs" in attributes
        if looks_like_tuner and not isinstance(caller, api().Autotuner):
            return type(caller).__name__
    return ""


def running_heuristics() -> dict[str, Any]:
    """The functions of each `@triton.heuristics` on the stack by name, in the order they ran in."""
    functions = {}
    for launcher in reversed(_running_launchers()):
        if issubclass(type(launcher), api().Heuristics):
            functions.update(launcher.values)
    return functions


def _running_launchers() -> list[Any]:
    """The objects whose `run` method is on the stack, the innermost first."""
    launchers = []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "run":
            launchers.append(frame.f_locals.get("self"))
    return launchers


# Launches that go past the autotuner


class Inside(threading.local):
    tuner: Any = None
    """The autotuner whose launch this thread is in."""


OnBypass = Callable[[Keywords], Keywords]


class WatchedBody:
    """A `@triton.jit` function whose launches with no autotuner pass through `on_bypass`."""

    def __init__(self, jit: Any, inside: Inside, on_bypass: OnBypass) -> None:
        self._jit = jit
        self._inside = inside
        self._on_bypass = on_bypass
        self._programs_run = vars(jit).get("run")
        """A `run` that the program had put on the function before."""
        self._watching_run = self._run
        jit.run = self._watching_run

    @classmethod
    def of(cls, jit: Any, inside: Inside, on_bypass: OnBypass) -> "WatchedBody":
        """Watch a function, unless that is done already: several autotuners may share a body."""
        watcher = getattr(jit.run, "__self__", None)
        if isinstance(watcher, cls):
            return watcher
        return cls(jit, inside, on_bypass)

    def launch(self, args: Args, kwargs: Keywords) -> Any:
        """Make an autotuner's launch. It skips ktui's watching, but no `run` of the program's."""
        jit = self._jit
        if self._programs_run or jit.run is not self._watching_run:
            return jit.run(*args, **kwargs)
        run = type(jit).run
        return _replaced_runs.get(run, run)(jit, *args, **kwargs)

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._inside.tuner is None and not kwargs.get("warmup"):
            kwargs = self._on_bypass(kwargs)
        if self._programs_run:
            return self._programs_run(*args, **kwargs)
        return type(self._jit).run(self._jit, *args, **kwargs)


# Launches that PyTorch traces


def traced_kernels() -> list[Any]:
    """The kernels that PyTorch has traced so far."""
    table = getattr(sys.modules.get(TRACER), "kernel_side_table", None)
    return list(table.id_to_kernel.values()) if table else []


def on_traced_kernel(notice: Callable[[Any], None]) -> None:
    """Call `notice` with each kernel that `torch.compile`, `torch.export` or `wrap_triton` takes.

    `TRACER` must have been imported.
    """
    table_class = sys.modules[TRACER].KernelSideTable
    original = table_class.add_kernel

    @functools.wraps(original)
    def add_kernel(self: Any, kernel: Any) -> Any:
        notice(kernel)
        return original(self, kernel)

    table_class.add_kernel = add_kernel


def traced_kernel_ids() -> set[int]:
    """A set that has the id of each kernel that PyTorch has traced, and is kept up to date."""
    ids = {id(kernel) for kernel in traced_kernels()}

    def watch_tracing() -> None:
        with contextlib.suppress(AttributeError):  # This PyTorch keeps no such table.
            on_traced_kernel(lambda kernel: ids.add(id(kernel)))

    when_imported(TRACER, watch_tracing)
    return ids


def is_traced_launch() -> bool:
    """Whether PyTorch makes this launch, with grids that it worked out for the author's configs."""
    frame: Any = sys._getframe()
    for _ in range(NEAR_FRAMES):
        frame = frame.f_back
        if frame is None:
            return False
        if frame.f_code.co_name == TRACED_LAUNCHER:
            return True
    return False
