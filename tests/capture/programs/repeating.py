"""A program with many launches, of which a capture looks at only a few."""

import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

STEPS = 3000
interpreter.GridExecutor = lambda *_: lambda *args, **kwargs: None


@triton.jit
def shift(y, x, step, n, ROW: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i) + step + tl.sum(tl.arange(0, ROW)))


tuned_shift = triton.autotune([triton.Config({"BLOCK": 8}), triton.Config({"BLOCK": 4})], ["n"])(
    shift
)


def grid(meta):
    return (meta["n"] // meta["BLOCK"],)


small = (torch.empty(64), torch.rand(64))
large = (torch.empty(512), torch.rand(512))
for step in range(STEPS, 2 * STEPS):
    shift[grid](*small, step, 64, 2, 16)
    tuned_shift[grid](*small, step, 64, 2)
    if step % 1000 == 999:
        shift[grid](*large, 0, n=512, ROW=2, BLOCK=128)
