"""All that ktui uses of Triton's private interface. Triton is imported on first use, and refused if it does not fit."""

import ast
import copy
import functools
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from ktui.core.errors import InputError

TESTED = "3.6 to 3.9"
NAMES = {
    "Autotuner": "triton.runtime.autotuner",
    "Heuristics": "triton.runtime.autotuner",
    "Config": "triton.runtime.autotuner",
    "JITCallable": "triton.runtime.jit",
    "JITFunction": "triton.runtime.jit",
    "OutOfResources": "triton.runtime.errors",
    "PTXASError": "triton.runtime.errors",
    "CompileTimeAssertionFailure": "triton.compiler.errors",
    "GPUTarget": "triton.backends.compiler",
    "driver": "triton.runtime.driver",
    "knobs": "triton",
}
TUNER_FIELDS = (
    *("fn", "base_fn", "arg_names", "configs", "keys", "cache", "cache_results", "check_disk_cache", "_bench"),
    *("_do_bench", "prune_configs", "early_config_prune", "pre_hook", "user_defined_pre_hook", "reset_to_zero"),
)
JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
PROPERTIES = {
    "max_shared_mem": "shared_memory_per_block_optin",
    "max_num_regs": "regs_per_multiprocessor",
    "multiprocessor_count": "multi_processor_count",
    "warpSize": "warp_size",
}
"""The driver's names for a GPU's properties, with PyTorch's."""
INTERPRETER, INDUCTOR = "triton.runtime.interpreter", "torch._inductor.runtime.triton_heuristics"
"""Modules that launch kernels, and that a program may never import."""

Arguments = Mapping[str, Any]
Proceed = Callable[[], Any]


@functools.cache
def api() -> Any:
    """Triton's private classes by name. Raises InputError where this Triton lacks one, or tunes in another way."""
    try:
        triton = import_module("triton")
    except ImportError as error:
        raise InputError(f"This kernel needs triton, but: {error}. Run: pip install triton") from None
    try:
        found = SimpleNamespace(**{name: getattr(import_module(module), name) for name, module in NAMES.items()})
        found.times_lone_config = _probe_autotuner(found)
    except Exception as error:
        raise InputError(
            f"ktui cannot work with Triton {getattr(triton, '__version__', '')}, whose internals differ from those of "
            f"{TESTED} ({type(error).__name__}: {error}). Install one of those versions, or a newer ktui."
        ) from None
    return found


def triton_fits() -> bool:
    """Where it does not, a hand-written problem still tunes, and compiles in the runner."""
    try:
        return bool(api())
    except InputError:
        return False


def _probe_autotuner(found: Any) -> bool:
    """Launch a dummy through an Autotuner, which must ask `prune_configs` once a key and launch its answer.

    Returns whether it timed that answer, though it had no other.
    """
    launched, answers, times = list[int](), [[found.Config({"B": 3})]], [[0.0] * 3]
    dummy = SimpleNamespace(fn=_probe_autotuner, run=lambda *_, B, **__: launched.append(B))
    tuner = found.Autotuner(dummy, ["n", "B"], [found.Config({"B": 1}), found.Config({"B": 2})], ["n"], None, None)
    for name in TUNER_FIELDS:
        getattr(tuner, name)
    tuner.cache_results, tuner.prune_configs = False, lambda kwargs: answers.pop()
    tuner._bench = lambda *_, **__: times.pop()
    with found.knobs.autotuning.scope():
        found.knobs.autotuning.print, found.knobs.autotuning.listener = False, None
        for _ in range(2):
            tuner.run(1, grid=(1,), warmup=False)
    if launched != [3, 3] or tuner.best_config.kwargs != {"B": 3}:
        raise TypeError("the autotuner does not launch what its pruning leaves")
    return not times


# Functions


def is_jit(value: object) -> bool:
    """Whether this is what `triton.jit` or `triton.constexpr_function` returns."""
    return isinstance(value, api().JITCallable) or is_interpreted(value)


def is_interpreting() -> bool:
    return bool(api().knobs.runtime.interpret)


def is_interpreted(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(INTERPRETER), "InterpretedFunction", ()))


def python_function(jit: Any) -> FunctionType:
    function: FunctionType = jit.fn
    return function


def jit_recipe(jit: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A call that makes this object again from its Python function, compiled or interpreted as that process wants."""
    given = jit.kwargs if is_interpreted(jit) else vars(jit)
    options = {name: given[name] for name in JIT_OPTIONS if given.get(name) is not None}
    plain = is_interpreted(jit) or type(jit) is api().JITFunction
    return _make_jit, (None if plain else type(jit), jit.fn, options)


def _make_jit(kind: Any, function: FunctionType, options: Arguments) -> Any:
    return (kind or import_module("triton").jit)(function, **options)


def is_constexpr(value: object) -> bool:
    return isinstance(value, import_module("triton.language").constexpr)


# Autotuned launches


@dataclass
class Autotuned:
    """What an Autotuner launches, and among which configs it chooses."""

    inner: Any
    """The `@triton.jit` function, inside any `@triton.heuristics` that see the config."""
    parameters: list[str]
    keys: list[str]
    configs: list[Any]
    prune: Callable[..., Any] | None

    @classmethod
    def of(cls, tuner: Any) -> "Autotuned":
        configs = list(tuner.configs[:1] if _is_doubled(tuner) else tuner.configs)
        return cls(tuner.fn, list(tuner.arg_names), list(tuner.keys), configs, tuner.early_config_prune)

    @property
    def jit(self) -> Any:
        return self._layers()[-1]

    @property
    def heuristics(self) -> dict[str, Any]:
        layers = (layer for layer in self._layers() if isinstance(layer, api().Heuristics))
        return {name: function for layer in layers for name, function in layer.values.items()}

    def _layers(self) -> list[Any]:
        layers = [self.inner]
        while not isinstance(layers[-1].fn, FunctionType):
            layers.append(layers[-1].fn)
        return layers


@dataclass
class Launch:
    kernel: Autotuned
    args: Sequence[Any]
    kwargs: dict[str, Any]
    """With `grid` and `warmup`, as `kernel[grid](...)` adds them."""

    @property
    def named(self) -> dict[str, Any]:
        """The arguments that were given for the kernel's parameters, in the parameters' order."""
        given = self._positional() | self.kwargs
        return {name: given[name] for name in self.kernel.parameters if name in given}

    @property
    def modes(self) -> dict[str, Any]:
        """The constants and truth values among the arguments that are not in the key."""
        types = python_function(self.kernel.jit).__annotations__
        return {
            name: value
            for name, value in self.named.items()
            if name not in self.kernel.keys and (type(value) is bool or "constexpr" in str(types.get(name)))
        }

    def pruned(self, configs: Sequence[Any]) -> list[Any]:
        """What the author's `early_config_prune` leaves. It gets copies, since some change them."""
        if not self.kernel.prune:
            return list(configs)
        return list(self.kernel.prune([changed_config(c, {}) for c in configs], self._positional(), **self.kwargs))

    def run(self, config: Any) -> None:
        if config.pre_hook:
            config.pre_hook(self._with(config))
        self.kernel.inner.run(*self.args, **self.kwargs, **config.all_kwargs())

    def fits(self, config: Any) -> bool:
        """Compile and load a config without launching it. False for the errors that Triton's autotuner passes over."""
        triton = api()
        try:
            if config.pre_hook and any(hasattr(value, "block_shape") for value in self.named.values()):
                config.pre_hook(self._with(config))  # It gives tensor descriptors this config's tile.
            if compiled := self.kernel.inner.run(*self.args, **self.kwargs | {"warmup": True}, **config.all_kwargs()):
                compiled._init_handles()
        except (triton.OutOfResources, triton.PTXASError, triton.CompileTimeAssertionFailure):
            return False
        return True

    def grid(self, config: Any) -> tuple[int, ...]:
        values, grid = self._with(config), self.kwargs["grid"]
        for name, heuristic in self.kernel.heuristics.items():
            values[name] = heuristic(values)
        defaults = python_function(self.kernel.jit).__defaults__ or ()
        values = dict(zip(reversed(self.kernel.parameters), reversed(defaults), strict=False)) | values
        return tuple(map(int, grid(values) if callable(grid) else grid))

    def replace(self, values: Arguments) -> None:
        self.args = [values.get(name, value) for name, value in self._positional().items()]
        self.kwargs = {name: values.get(name, value) for name, value in self.kwargs.items()}

    def reset(self, tuner: Any, config: Any) -> bool:
        """Do what Triton does once it has tuned a key: apply `reset_to_zero`, or the author's own `pre_hook`."""
        tuned = len(self.kernel.configs if api().times_lone_config else self.pruned(self.kernel.configs)) > 1
        if resets := tuned and bool(tuner.reset_to_zero or tuner.user_defined_pre_hook):
            tuner.pre_hook(self._with(config), reset_only=True)
        return resets

    def _positional(self) -> dict[str, Any]:
        return dict(zip(self.kernel.parameters, self.args, strict=False))

    def _with(self, config: Any) -> dict[str, Any]:
        return {**self._positional(), **self.kwargs, **config.all_kwargs()}


def failed_static_assert(error: BaseException) -> str:
    """The `tl.static_assert` that an error comes from, as it is written; empty for any other error."""
    if isinstance(error, api().CompileTimeAssertionFailure):
        return ast.unparse(error.node)
    frames = traceback.extract_tb(error.__traceback__)
    if frames[1:] and frames[-1].name == "_new_static_assert":  # The interpreter's.
        return frames[-2].line or "tl.static_assert"
    return failed_static_assert(error.__cause__) if error.__cause__ else ""


def config_values(config: Any) -> dict[str, Any]:
    return dict(config.all_kwargs())


def config_hook(config: Any) -> Any:
    return config.pre_hook


def changed_config(config: Any, values: Arguments, without: Sequence[str] = ()) -> Any:
    """A copy of a config, with its hook, that has these values."""
    changed = copy.copy(config)
    changed.kwargs = {name: value for name, value in config.kwargs.items() if name not in without}
    options = vars(api().Config({})).keys() - {"kwargs", "pre_hook"}
    for name, value in {**dict.fromkeys(options & set(without)), **values}.items():
        if name in options:
            setattr(changed, name, value)
        if name in changed.kwargs or name not in options:
            changed.kwargs[name] = value
    return changed


def choose_configs(
    choose: Callable[[Any, Launch], Any],
    on_reset: Callable[[], None] = lambda: None,
    on_timed: Callable[[], None] = lambda: None,
    provisional: bool = False,
) -> None:
    """Have `choose(tuner, launch)` give the config for each new key, or None to leave it to Triton's autotuning.

    Triton then finds that config in its own cache, so later launches run none of this code. A `provisional`
    choice is not offered to a subclass that tunes in its own way, since that may store it on disk as the best. For
    the same reason, such a subclass is told a choice's real time. `on_timed` is called after any real timing.
    """
    tuners = api().Autotuner
    prune, bench, disk = tuners.prune_configs, tuners._bench, tuners.check_disk_cache
    chosen, own_run = threading.local(), inspect.unwrap(tuners.run).__code__

    def prune_configs(self: Any, kwargs: dict[str, Any]) -> Any:
        chosen.config, chosen.for_subclass = None, sys._getframe(1).f_code is not own_run
        if kwargs.get("warmup") is not False or (provisional and chosen.for_subclass):
            return prune(self, kwargs)
        launch = Launch(Autotuned.of(self), list(self.nargs.values()), kwargs)
        if (config := choose(self, launch)) is None and not _is_doubled(self):
            return prune(self, kwargs)
        chosen.config = config = self.configs[0] if config is None else config
        if hasattr(self, "chosen_by_key"):
            self.chosen_by_key[_quick_key(self, self.nargs | kwargs)] = config, config.all_kwargs()
        if launch.reset(self, config):
            on_reset()
        return [config]

    def _bench(self: Any, *args: Any, config: Any, **meta: Any) -> Any:
        if config is getattr(chosen, "config", None) and (_is_doubled(self) or not chosen.for_subclass):
            return [0.0] * 3
        if self._do_bench is None and is_interpreted(Autotuned.of(self).jit):
            return [0.0] * 3  # The interpreter has no timer, and Triton would raise.
        times = bench(self, *args, config=config, **meta)
        on_timed()
        return times

    def check_disk_cache(self: Any, key: Any, configs: Any, tune: Proceed) -> Any:
        return disk(self, key, configs, tune) if getattr(chosen, "config", None) is None else tune()

    tuners.prune_configs, tuners._bench, tuners.check_disk_cache = prune_configs, _bench, check_disk_cache


def on_new_tuner(notice: Callable[[Any], None]) -> None:
    tuners = api().Autotuner
    initialise = tuners.__init__

    @functools.wraps(initialise)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        notice(self)

    tuners.__init__ = __init__


def tuner_name(tuner: Any) -> str:
    return str(tuner.base_fn.__name__)


def last_config(tuner: Any) -> Any:
    """The config of its latest launch; None if it is of a subclass that keeps no record."""
    return getattr(tuner, "best_config", None)


class _Choices(dict[Any, Any]):
    """Takes the place of a tuner's cache. That of a subclass may be a store on disk, which is left as it is."""


def forget_choices(tuner: Any) -> None:
    """Make a tuner choose again for every key."""
    tuner.cache = _Choices()
    getattr(tuner, "chosen_by_key", {}).clear()
    if "run" in vars(tuner):  # It has been here before, or the program has wrapped it.
        _give_keys(tuner)
    else:  # Programs change the list of configs after decorating, so this waits for a launch.
        tuner.run = MethodType(_run_first, tuner)


def _give_keys(tuner: Any) -> None:
    """A single config has no keys, so it is listed twice."""
    if type(tuner.cache) is not _Choices:  # A subclass has set its own since.
        tuner.cache = _Choices()
    if len(tuner.configs) == 1:
        tuner.configs = [tuner.configs[0]] * 2
        tuner.pre_hook = lambda *_, **__: None  # With one config, Triton resets nothing.


def _run_first(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    _give_keys(tuner)
    if quick := _is_doubled(tuner) and type(tuner).run is api().Autotuner.run:
        vars(tuner).setdefault("chosen_by_key", {})
    if tuner.run == MethodType(_run_first, tuner):  # Unless the program has wrapped it.
        del tuner.run
        if quick:
            tuner.run = MethodType(_run_chosen, tuner)
    return (_run_chosen if quick else type(tuner).run)(tuner, *args, **kwargs)


def _run_chosen(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Launch what was chosen for this key, for a tuner that had no keys. Triton's own key would add microseconds."""
    named = dict(zip(tuner.arg_names, args, strict=False), **kwargs)
    if not (chosen := tuner.chosen_by_key.get(_quick_key(tuner, named))) or not _is_doubled(tuner):
        return type(tuner).run(tuner, *args, **kwargs)
    tuner.best_config, values = chosen
    if hook := chosen[0].pre_hook:
        hook(named | values)
    return tuner.fn.run(*args, **kwargs, **values)


def _quick_key(tuner: Any, named: Arguments) -> tuple[Any, ...]:
    types = [getattr(value, "dtype", None) for value in named.values() if type(value) is not int]
    return *map(named.get, tuner.keys), *types


def _is_doubled(tuner: Any) -> bool:
    return len(tuner.configs) == 2 and tuner.configs[0] is tuner.configs[1]


def around_autotuned_launches(around: Callable[[Any, Sequence[Any], dict[str, Any], Proceed], Any]) -> None:
    """Call `around(tuner, args, kwargs, proceed)` for each launch; twice, nested, where a subclass extends `run`."""

    def __init_subclass__(kind: Any) -> None:
        if "run" in vars(kind):
            _wrap_run(kind, around)

    _wrap_run(api().Autotuner, around)
    api().Autotuner.__init_subclass__ = classmethod(__init_subclass__)


def around_plain_launches(module: str, around: Callable[[str, Proceed], Any]) -> None:
    """Call `around(name, proceed)` for each launch by Triton itself, by its INTERPRETER, or by PyTorch's INDUCTOR."""
    if module == INDUCTOR:
        if hasattr(kind := getattr(sys.modules[INDUCTOR], "CachingAutotuner", None), "run"):
            _wrap_run(kind, lambda self, _, __, go: around(self.fn.__name__, go))
    else:
        kind = sys.modules[INTERPRETER].InterpretedFunction if module == INTERPRETER else api().JITFunction
        _wrap_run(kind, lambda self, _, __, go: around(self.fn.__name__, go))


def foreign_tuner() -> str:
    """The class of an autotuner on the stack that does not derive from Triton's; empty if there is none."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "run" else None
        if {"fn", "configs"} <= getattr(caller, "__dict__", {}).keys() and not isinstance(caller, api().Autotuner):
            return type(caller).__name__
    return ""


def _wrap_run(kind: Any, around: Callable[[Any, Sequence[Any], dict[str, Any], Proceed], Any]) -> None:
    original = kind.run

    @functools.wraps(original)
    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        proceed = functools.partial(original, self, *args, **kwargs)
        return proceed() if kwargs.get("warmup") else around(self, args, kwargs, proceed)

    kind.run = run


# Compiling with no GPU


class Compiled(NamedTuple):
    name: str
    threads: int
    shared_bytes: int
    tensor_memory_columns: int
    files: dict[str, str]
    """In Triton's cache, by ending: "cubin", "ptx", "ttgir" and so on."""


class _NoGpu:
    """Stands in for Triton's driver. Whatever would need a GPU, such as a timer, is missing."""

    def __init__(self, capability: int, facts: Any) -> None:
        self._target, self._facts = api().GPUTarget("cuda", capability, 32), facts
        self.utils = SimpleNamespace(get_device_properties=self._properties)

    def _properties(self, device: int) -> dict[str, int]:
        return {name: getattr(self._facts, its) for name, its in PROPERTIES.items() if hasattr(self._facts, its)}

    def get_current_target(self) -> Any:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return import_module("torch").device("cuda", 0)


def turn_interpreter_off() -> None:
    """For good, whatever a problem file sets later. It must come before Triton's first import."""
    os.environ["TRITON_INTERPRET"] = "0"
    api().knobs.runtime.interpret = False


@contextmanager
def compiling_only(
    capability: int | None,
    on_compiled: Callable[[Compiled], None],
    on_shared_bytes: Callable[[int], None] = lambda _: None,
    facts: object = None,
) -> Iterator[None]:
    """Make launches compile for a CUDA GPU of this capability, and not run. With None they do nothing at all.

    `on_shared_bytes` may raise to end a compile as soon as its shared memory is known, before the slowest stages.
    `facts` has the GPU's properties, as PyTorch names them.
    """
    triton = api()
    backend = import_module("triton.backends.nvidia.compiler").CUDABackend
    make_ptx = backend.make_ptx

    def checked_make_ptx(self: Any, source: Any, metadata: Arguments, *rest: Any) -> Any:
        on_shared_bytes(metadata["shared"])
        return make_ptx(self, source, metadata, *rest)

    kinds = [triton.JITFunction, *([] if capability else [import_module(INTERPRETER).InterpretedFunction])]
    originals, driver = [kind.run for kind in kinds], triton.driver._active

    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not capability:
            return None
        kernel = originals[0](self, *args, **kwargs | {"warmup": True})
        facts = kernel.metadata
        files = {name.rpartition(".")[2]: path for name, path in kernel.metadata_group.items()}
        columns = getattr(facts, "tmem_size", 0) or 0
        on_compiled(Compiled(kernel.name, facts.num_warps * 32, facts.shared, columns, files))
        return kernel

    try:
        backend.make_ptx = checked_make_ptx
        for kind in kinds:
            kind.run = run
        if capability:
            triton.driver.set_active(_NoGpu(capability, facts))
        yield
    finally:
        backend.make_ptx = make_ptx
        triton.driver.set_active(driver)
        for kind, original in zip(kinds, originals, strict=True):
            kind.run = original


def allocate_with(allocate: Callable[..., Any]) -> None:
    """Give Triton the scratch memory that it asks for when a kernel makes tensor descriptors."""
    import_module("triton").set_allocator(allocate)


def cuda_tool(name: str) -> str:
    """The path of `cuobjdump` or `nvdisasm`, which come with Triton."""
    return str(getattr(api().knobs.nvidia, name).path)
