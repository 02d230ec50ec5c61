"""Assertions on launches that PyTorch traces.

A real JITFunction's launch is handed to Triton's interpreter.
"""

import torch
import torch.utils._triton
import triton
import triton.language as tl
from handmade import apply_plain, winner, write_winners
from triton.runtime.interpreter import InterpretedFunction

import ktui
from ktui.frontends.triton.internals import INTERPRETER_NAME
from ktui.frontends.triton.kernel import Autotuned
from ktui.frontends.triton.no_gpu import _NoGpu
from ktui.frontends.triton.plain import PlainLaunch

warps = []
"""Those of each launch."""


def interpreted(self, *args, grid, warmup, **kwargs):
    if not warmup:
        warps.append(kwargs.get("num_warps", 4))
        InterpretedFunction(self.fn).run(*args, grid=grid, warmup=False, **kwargs)


triton.JITFunction.run = interpreted
torch.utils._triton.has_triton = lambda: True
Autotuned.emulator = INTERPRETER_NAME


def check(blocks, how):
    @triton.autotune([triton.Config({"BLOCK": size}) for size in blocks], key=["n"])
    @triton.jit
    def double(x, y, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)

    def doubled(x, wrap=lambda kernel: kernel):
        y = torch.zeros_like(x)
        wrap(double)[lambda meta: (triton.cdiv(512, meta["BLOCK"]),)](x, y, 512)
        return y

    class Model(torch.nn.Module):
        def forward(self, x):
            return doubled(x, torch.library.wrap_triton)

    x = torch.rand(512) + 1
    checked = [([x, x, 512], {"grid": len})]
    won = winner(
        double, {"n": 512, "dtype": "float32"}, {"BLOCK": 32}, {"BLOCK": blocks[-1]}, checked
    )
    ktui.apply(write_winners("traced.json", double, [won]))
    traced = {
        "wrap_triton": lambda: Model()(x),
        "compile": lambda: torch.compile(doubled, backend="eager", fullgraph=True)(x),
        "export": lambda: torch.export.export(Model(), (x,)).module()(x),
    }[how]
    for launch, block in ((lambda: doubled(x), 32), (traced, blocks[-1]), (lambda: doubled(x), 32)):
        assert torch.equal(launch(), 2 * x), (blocks, how)
        assert double.best_config.kwargs == {"BLOCK": block}, (blocks, how)


def check_plain():
    @triton.jit
    def fill(y, BLOCK: tl.constexpr):
        tl.store(y + tl.arange(0, BLOCK), 1.0)

    def filled(y):
        fill[(1,)](y, BLOCK=16)

    y = torch.zeros(16)
    triton.runtime.driver.set_active(_NoGpu(90, None))  # For a launch's default options.
    apply_plain(PlainLaunch.of(fill, (y, 16), {"grid": (1,)}), num_warps=8)
    traced = torch.compile(filled, backend="eager", fullgraph=True)
    warps.clear()
    for launch in (filled, filled, traced, filled):
        launch(y)
    assert warps == [8, 8, 4, 8], warps


for blocks in ([64], [64, 128]):
    for how in ("wrap_triton", "compile", "export"):
        check(blocks, how)
        torch.compiler.reset()
check_plain()
