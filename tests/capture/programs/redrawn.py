"""A program whose inputs are drawn anew at each run. Each key of `gather` has its own kind of data.

With "later", some of that data is of another kind, and there are other keys and other call counts.
"""

import sys

import torch
import triton
import triton.language as tl

IS_LATER = "later" in sys.argv
FILL = 2.0 if IS_LATER else 1.0
# Tests put unrelated code here.


def fill(named):
    named["y"].fill_(FILL)


@triton.autotune([triton.Config({"BLOCK": 512}), triton.Config({"BLOCK": 1024})], key=["n"])
@triton.jit
def gather(y, x, index, scale, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    source = tl.load(index + i, mask=i < n, other=0)
    tl.store(y + i, scale * tl.load(x + source, mask=i < n), mask=i < n)


@triton.autotune([triton.Config({"BLOCK": 512}, pre_hook=fill)], key=["n"])
@triton.jit
def hooked(y, x, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.atomic_add(y + i, tl.load(x + i, mask=i < n), mask=i < n)


@triton.jit
def negate(y, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, -tl.load(x + i, mask=i < n), mask=i < n)


def launch(n, x=None, index=None, scale=2.5):
    x = torch.randn(n) if x is None else x
    index = torch.arange(n) if index is None else index
    gather[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](torch.empty_like(x), x, index, scale, n)


def plain(n, block):
    negate[(triton.cdiv(n, block),)](torch.empty(n), torch.randn(n), n, BLOCK=block)


hooked[(1,)](torch.zeros(100), torch.randn(100), 100)
plain(300, 512)
launch(300)
launch(301, index=torch.randperm(301))
launch(302, scale=0.1 if IS_LATER else 0.2)
if IS_LATER:
    plain(300, 512)
    plain(2000, 2048)
    launch(300)
    launch(303)
    launch(304, index=torch.randint(300, (304,)))
    launch(305, x=1e4 * torch.randn(305))
    launch(306, scale=0.0)
    launch(308, x=torch.randn(308).half())
else:
    launch(303, x=torch.zeros(303))
    launch(304, index=torch.randint(8, (304,)))
    launch(305)
    launch(306)
    launch(307)
