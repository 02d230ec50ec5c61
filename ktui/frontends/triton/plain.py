"""A launch of a `@triton.jit` function with no autotuner, as a `Kernel` and a `Launch`.

Such a launch has one config: its own values for the knobs. The knobs are the compiler's free
options, and the tile sizes that the launch's grid function reads. All other constexprs stay as the
program gave them.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from ktui.core.problem.autotuned import FREE_OPTIONS, given_field
from ktui.core.schedule import Fields
from ktui.frontends.definitions import locate, source_text
from ktui.frontends.digest import digest_of
from ktui.frontends.protocol import PLAIN_PREFIX, Identity
from ktui.frontends.triton import intercept
from ktui.frontends.triton.configs import changed_config, knob_names
from ktui.frontends.triton.constants import constant
from ktui.frontends.triton.identity import code_digest
from ktui.frontends.triton.intercept import Args, Keywords
from ktui.frontends.triton.internals import (
    api,
    default_options,
    is_interpreted,
    is_jit,
    python_function,
    tensor_bytes,
)
from ktui.frontends.triton.kernel import Autotuned
from ktui.frontends.triton.launch import TritonLaunch
from ktui.frontends.triton.traits import traits_of


@dataclass
class PlainKernel(Autotuned):
    """A `@triton.jit` function with the config of one launch. Pickles hold its fields.

    `inner` has the program's heuristics only where a tile size is a knob, as those may read it.
    """

    is_plain = True

    @classmethod
    def around(cls, jit: Any) -> "PlainKernel":
        """The function alone, with no key and no config yet."""
        return cls(jit, parameters=list(jit.arg_names), keys=[], configs=[], prune=None)

    def identity(self) -> Identity:
        """The config's values are part of each launch's key, so only the knobs' names count."""
        heuristics = [(name, source_text(function)) for name, function in self.heuristics.items()]
        return Identity(
            code=PLAIN_PREFIX + code_digest(self.function()),
            tuner=digest_of([knob_names(self.configs), heuristics]),
        )


@dataclass
class PlainLaunch(TritonLaunch):
    """The arguments of `JITFunction.run`, less those that are in the kernel's config."""

    @classmethod
    def of(cls, jit: Any, args: Args, kwargs: Keywords) -> "PlainLaunch":
        """Read a launch that the program is making now, since its heuristics are on the stack."""
        kernel = PlainKernel.around(jit)
        given = _with_defaults(kernel, args, kwargs)
        options = _options(kernel, given)
        tiles = _tiles_in_grid(kernel, given)
        heuristics = _heuristics_to_rerun({*tiles, *options})
        if tiles and not _give_same_values(heuristics, given):
            tiles = {}
        if tiles and heuristics:
            kernel.inner = api().Heuristics(jit, kernel.parameters, heuristics)

        no_options = api().Config({}, num_warps=None, num_stages=None, num_ctas=None)
        kernel.configs = [changed_config(no_options, tiles | options)]
        other_constexprs = kernel.constexprs - tiles.keys()
        kernel.keys = [name for name in kernel.parameters if name in other_constexprs]
        return cls.without({*tiles, *options}, kernel, given, len(args))

    @property
    def config(self) -> Any:
        """The program's own values for the knobs."""
        return self.kernel.configs[0]

    def fields(self) -> Fields:
        """The constexprs, the dtypes, the tensors' rough size and the program's own config."""
        fields = super().fields()
        total_bytes = tensor_bytes(tuple(self.named.values()))
        fields["tensor_bytes"] = 1 << (total_bytes - 1).bit_length()
        for knob, value in self.kernel.schedule_of(self.config).items():
            fields[given_field(knob)] = value
        return fields

    def constants(self, config: Any) -> Fields:
        """With the code of each jitted function among the constexprs. The key has only its name."""
        constants = super().constants(config)
        for name, value in self.named.items():
            if is_jit(value):
                constants[name] = constant(value)
        return constants


def takes_any_number_of_arguments(jit: Any) -> bool:
    return bool(python_function(jit).__code__.co_flags & inspect.CO_VARARGS)


def _with_defaults(kernel: PlainKernel, args: Args, kwargs: Keywords) -> Keywords:
    """A launch's arguments and options by name, with the defaults of those that it omits."""
    given = dict(zip(kernel.parameters, args, strict=False), **kwargs)
    for name, parameter in inspect.signature(kernel.function()).parameters.items():
        if parameter.default is not parameter.empty:
            given.setdefault(name, parameter.default)
    return given


def _options(kernel: PlainKernel, given: Keywords) -> Keywords:
    """The launch's free options. One that is also a parameter is a constexpr like any other."""
    values = default_options(is_interpreted(kernel.jit)) | given
    options = {}
    for name in FREE_OPTIONS:
        if name not in kernel.parameters and values.get(name) is not None:
            options[name] = values[name]
    return options


class _NotingReads(dict[str, Any]):
    """The `meta` of a grid function, which notes the names that the function looks up."""

    def __init__(self, values: Iterable[tuple[str, Any]]) -> None:
        super().__init__(values)
        self.names_read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.names_read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.names_read.add(name)
        return super().get(name, default)


def _tiles_in_grid(kernel: PlainKernel, given: Keywords) -> dict[str, int]:
    """The launch's values for the tile sizes that its grid function reads."""
    grid = given["grid"]
    if not hasattr(grid, "__code__"):  # Signatures tell grid functions apart by their code.
        return {}
    meta = _NotingReads((name, given[name]) for name in kernel.parameters)
    grid(meta)
    candidates = meta.names_read & kernel.constexprs & _tile_parameters(kernel.function())
    tiles = {}
    for name in kernel.parameters:
        if name in candidates and type(given[name]) is int:
            tiles[name] = given[name]
    return tiles


@functools.lru_cache(1024)
def _tile_parameters(function: FunctionType) -> set[str]:
    if not locate(function):
        return set()
    return traits_of(function).tiles


def _heuristics_to_rerun(knobs: Collection[str]) -> dict[str, Callable[..., Any]]:
    """The heuristics that the present launch went through, less those that set a knob."""
    heuristics = intercept.running_heuristics()
    return {name: function for name, function in heuristics.items() if name not in knobs}


def _give_same_values(heuristics: dict[str, Callable[..., Any]], given: Keywords) -> bool:
    """Whether heuristics can be run again. One that replaces an argument which it reads cannot."""
    return all(function(dict(given)) == given[name] for name, function in heuristics.items())
