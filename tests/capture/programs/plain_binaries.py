"""Assertions on what a plain launch returns once it has a winner.

Triton's compiler and its `JITFunction` are the real ones. Binaries note their launches, and do not
run.
"""

import torch
import triton
import triton.language as tl
from handmade import apply_plain
from triton.compiler import CompiledKernel

from ktui.frontends.triton.internals import INTERPRETER_NAME
from ktui.frontends.triton.kernel import Autotuned
from ktui.frontends.triton.no_gpu import _NoGpu
from ktui.frontends.triton.plain import PlainLaunch

launches = []
"""The grid and the warps of each launch."""
unfit_binaries = []


def load(binary):
    if binary in unfit_binaries:
        raise triton.OutOfResources(2, 1, "shared memory")
    binary._run = lambda x, *_: launches.append((x, binary.metadata.num_warps))


CompiledKernel._init_handles = load
triton.runtime.driver.set_active(_NoGpu(90, None))
Autotuned.emulator = INTERPRETER_NAME


@triton.jit
def fill(out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 1.0, mask=i < n)


def grid(meta):
    return (triton.cdiv(256, meta["BLOCK"]),)


out = torch.zeros(256)
apply_plain(PlainLaunch.of(fill, (out, 256, 32), {"grid": grid}), BLOCK=128, num_warps=2)

authors = fill.warmup(out, 256, 32, grid=grid)
assert authors.metadata.num_warps == 4 and not launches
for _ in range(3):
    assert fill[grid](out, 256, 32) is authors
assert launches == [(2, 2)] * 3

launches.clear()
authors[(8, 1, 1)](out, 256, 32)
assert launches == [(8, 4)], "a direct launch has the program's grid, and so its tile"

launches.clear()
unfit_binaries.append(fill.warmup(out, 255, 128, num_warps=2, grid=grid))
for _ in range(2):
    fill[grid](out, 255, 32)
assert launches == [(8, 4)] * 2, "the winner's binary for another alignment does not fit"
