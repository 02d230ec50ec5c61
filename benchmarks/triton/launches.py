"""Kernels that do nothing, for timing what ktui adds to a launch on the host.

Triton's autotuner and heuristics are the real ones. Below them, the interpreter returns at once.
"""

import os
import types
from collections.abc import Callable
from typing import Any, NamedTuple

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction

latest_keywords: dict[str, Any] = {}
"""The keywords of the latest launch, as they reached the kernel."""


def run_nothing(*args: Any, **keywords: Any) -> None:
    global latest_keywords
    latest_keywords = keywords


InterpretedFunction.rewrite = lambda self: None
interpreter.GridExecutor = lambda *_: run_nothing


class Case(NamedTuple):
    title: str
    sizes: list[int]
    """The tile sizes of the author's configs. Empty for a plain kernel."""
    has_heuristic: bool = False


CASES = [
    Case("plain", []),
    Case("plain with a heuristic", [], has_heuristic=True),
    Case("one config", [16]),
    Case("one config and a heuristic", [16], has_heuristic=True),
    Case("two configs", [16, 32]),
    Case("two configs and a heuristic", [16, 32], has_heuristic=True),
]


def small(
    c: Any, a: Any, b: Any, M: Any, N: Any, K: Any, BLOCK: tl.constexpr, EVEN: tl.constexpr = False
) -> None:
    """A kernel with 6 arguments."""
    tl.store(c + tl.arange(0, BLOCK), 0)


def large(
    c: Any, a: Any, b: Any, M: Any, N: Any, K: Any,
    bias: Any, scale: Any, cm: Any, cn: Any, am: Any, ak: Any,
    bk: Any, bn: Any, heads: Any, group: Any, pad: Any, flags: Any,
    BLOCK: tl.constexpr, EVEN: tl.constexpr = False,
) -> None:  # fmt: skip
    """A kernel with 18 arguments."""
    tl.store(c + tl.arange(0, BLOCK), 0)


def functions_and_arguments() -> list[tuple[Any, tuple[Any, ...]]]:
    x = torch.rand(64)
    few = (x, x, x, 64, 64, 64)
    return [(small, few), (large, (*few, x, x, *range(10)))]


def make_kernel(function: Any, case: Case, name: str | None = None) -> Any:
    """A new kernel from a copy of a function. Winners find their kernel by its name."""
    copied = types.FunctionType(function.__code__, globals(), name, function.__defaults__)
    copied.__annotations__ = {"BLOCK": tl.constexpr, "EVEN": tl.constexpr}
    kernel = triton.jit(copied)
    if case.has_heuristic:
        kernel = triton.heuristics({"EVEN": lambda named: named["K"] % named["BLOCK"] == 0})(kernel)
    if not case.sizes:
        return kernel
    configs = [triton.Config({"BLOCK": size}) for size in case.sizes]
    return triton.autotune(configs, ["M", "N"], do_bench=lambda *_, **__: [1.0] * 3)(kernel)


def launcher(kernel: Any, arguments: tuple[Any, ...], case: Case) -> Callable[[], None]:
    """A function that launches a kernel as its program would."""
    if case.sizes:
        return lambda: kernel[(1,)](*arguments)
    return lambda: kernel[(1,)](*arguments, BLOCK=16)


class Runs(NamedTuple):
    """The methods that ktui steps into. Swapping them gives a baseline in the same process."""

    autotuner: Any
    jit: Any
    indexing: Any

    @classmethod
    def present(cls) -> "Runs":
        return cls(
            triton.runtime.Autotuner.run,
            InterpretedFunction.run,
            triton.KernelInterface.__getitem__,
        )

    def put_in_place(self) -> None:
        triton.runtime.Autotuner.run = self.autotuner
        InterpretedFunction.run = self.jit
        triton.KernelInterface.__getitem__ = self.indexing


TRITONS_RUNS = Runs.present()
