"""Triton's private classes, and tests for what they make.

Triton is imported on first use, and refused if it does not work as this package expects.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from types import FunctionType, SimpleNamespace
from typing import Any

from ktui.core.errors import InputError
from ktui.frontends.imports import package_of

TESTED = "3.6 to 3.9"
NAMES = {
    "Autotuner": "triton.runtime.autotuner",
    "Heuristics": "triton.runtime.autotuner",
    "Config": "triton.runtime.autotuner",
    "JITCallable": "triton.runtime.jit",
    "JITFunction": "triton.runtime.jit",
    "KernelInterface": "triton.runtime.jit",
    "OutOfResources": "triton.runtime.errors",
    "PTXASError": "triton.runtime.errors",
    "CompileTimeAssertionFailure": "triton.compiler.errors",
    "make_backend": "triton.compiler",
    "GPUTarget": "triton.backends.compiler",
    "driver": "triton.runtime.driver",
    "knobs": "triton",
}
"""What this package takes from Triton, with the module that each lies in."""
TUNER_FIELDS = (
    "fn",
    "base_fn",
    "arg_names",
    "configs",
    "keys",
    "cache",
    "cache_results",
    "_bench",
    "_do_bench",
    "prune_configs",
    "early_config_prune",
    "pre_hook",
    "user_defined_pre_hook",
    "reset_to_zero",
    "perf_model",
    "configs_top_k",
)
"""The attributes of an Autotuner that this package uses."""
JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
INTERPRETER = "triton.runtime.interpreter"
"""A module that launches kernels, and that a program may never import."""
INTERPRETER_NAME = "Triton's interpreter"
QUANTILES = 3
"""The number of times that Triton's autotuner keeps for each config."""

Arguments = Mapping[str, Any]


@functools.cache
def api() -> Any:
    """Triton's private classes, as attributes with the names in `NAMES`.

    Raises InputError where this Triton lacks one, or autotunes in another way.
    """
    try:
        import triton
    except ImportError as error:
        raise InputError(
            f"This kernel needs triton, but: {error}. Run: pip install triton"
        ) from None
    found = SimpleNamespace(version=getattr(triton, "__version__", ""))
    try:
        for name, module in NAMES.items():
            setattr(found, name, getattr(import_module(module), name))
        found.times_lone_config = _probe_autotuner(found)
    except Exception as error:
        raise InputError(
            f"ktui cannot work with Triton {found.version}, whose internals differ from those of "
            f"{TESTED} ({type(error).__name__}: {error}). Install one of those versions, or a "
            "newer ktui."
        ) from None
    return found


def cache_key(keys: list[str], named: Arguments) -> tuple[Any, ...]:
    """The key of an Autotuner's `cache` for these arguments: `keys`' values, then the dtypes."""
    values = [named[name] for name in keys if name in named]
    dtypes = [str(value.dtype) for value in named.values() if hasattr(value, "dtype")]
    return (*values, *dtypes)


def _probe_autotuner(found: Any) -> bool:
    """Launch a dummy kernel through an Autotuner, and raise unless that behaves as expected.

    At n=1 it must launch the config that its cache holds under `cache_key`. At n=2 it must launch
    the one config that its pruning leaves. Returns whether it timed that lone config first.
    """
    launched: list[int] = []
    timed: list[object] = []

    def run_dummy(*args: object, B: int, **kwargs: object) -> None:
        launched.append(B)

    def bench(*args: object, config: object, **kwargs: object) -> list[float]:
        timed.append(config)
        return [0.0] * QUANTILES

    dummy = SimpleNamespace(fn=run_dummy, run=run_dummy)
    configs = [found.Config({"B": 1}), found.Config({"B": 2})]
    tuner = found.Autotuner(dummy, ["x", "n", "B"], configs, ["n"], None, None)
    for name in TUNER_FIELDS:
        getattr(tuner, name)
    tuner.cache_results = False
    tuner.prune_configs = lambda kwargs: configs[1:]
    tuner._bench = bench
    tensor = SimpleNamespace(dtype="float32")
    tuner.cache[cache_key(["n"], {"x": tensor, "n": 1})] = found.Config({"B": 3})

    run = inspect.unwrap(found.Autotuner.run)
    if run.__module__ != found.Autotuner.__module__:
        return False  # The program has replaced `run`, which says nothing about this Triton.
    with found.knobs.autotuning.scope():
        found.knobs.autotuning.print = False
        found.knobs.autotuning.listener = None
        for n in (1, 2):
            run(tuner, tensor, n=n, grid=(1,), warmup=False)
    if launched != [3, 2] or tuner.best_config is not configs[1]:
        raise TypeError(
            "the autotuner does not launch what its cache holds, or what its pruning leaves"
        )
    return bool(timed)


@functools.cache
def default_options(is_interpreting: bool) -> dict[str, Any]:
    """The `num_warps` and `num_stages` of a launch that gives neither. They differ by backend."""
    triton = api()
    if is_interpreting:
        options = triton.Config({})
    else:
        target = triton.driver.active.get_current_target()
        options = triton.make_backend(target).parse_options({})
    return {"num_warps": options.num_warps, "num_stages": options.num_stages}


def is_tritons(value: object) -> bool:
    """Whether a function, a class or a module is part of Triton itself."""
    return package_of(value) == "triton"


def is_jit(value: object) -> bool:
    """Whether this is what `triton.jit` or `triton.constexpr_function` returns."""
    return isinstance(value, api().JITCallable) or is_interpreted(value)


def is_interpreted(value: object) -> bool:
    """Whether this is what `triton.jit` returns under the interpreter."""
    interpreted_function = getattr(sys.modules.get(INTERPRETER), "InterpretedFunction", ())
    return isinstance(value, interpreted_function)


def is_constexpr(value: object) -> bool:
    return isinstance(value, import_module("triton.language").constexpr)


def is_tensor(value: object) -> bool:
    """Whether Triton passes a value to the kernel as a pointer."""
    return hasattr(value, "data_ptr")


def tensor_bytes(value: Any) -> int:
    """The size of the PyTorch tensors that an argument is, or holds in a tuple or as its `base`."""
    if hasattr(value, "untyped_storage"):
        return int(value.nbytes)
    if isinstance(value, tuple):
        return sum(map(tensor_bytes, value))
    if hasattr(value, "base"):
        return tensor_bytes(value.base)
    return 0


def is_descriptor(value: object) -> bool:
    return hasattr(value, "block_shape")


def is_dtype(value: object) -> bool:
    """Whether this is a dtype of Triton's or of PyTorch's."""
    return type(value).__name__ == "dtype"


def python_function(jit: Any) -> FunctionType:
    function: FunctionType = jit.fn
    return function


def jit_recipe(jit: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A call that makes a jitted function again, compiled or interpreted as that process wants."""
    given = jit.kwargs if is_interpreted(jit) else vars(jit)
    options = {name: given[name] for name in JIT_OPTIONS if given.get(name) is not None}
    if is_interpreted(jit) or type(jit) is api().JITFunction:
        return make_jit, (None, jit.fn, options)
    return make_jit, (type(jit), jit.fn, options)


def make_jit(kind: Any, function: FunctionType, options: Arguments) -> Any:
    """Wrap a function in the class `kind`, or with None in `triton.jit`. Pickles name this."""
    wrap = kind or import_module("triton").jit
    return wrap(function, **options)


def aggregate_parts(value: object) -> tuple[list[str], list[Any]] | None:
    """The fields and the methods of a class that `aggregate` has made; None for any other value."""
    if not isinstance(value, type) or not getattr(value, "__triton_aggregate__", False):
        return None
    fields = list(getattr(value, "__annotations__", ()))
    methods = list(vars(value)["hash_attrs"])
    return fields, methods
