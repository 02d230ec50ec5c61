"""A few steps of a small gated MLP, on four Triton kernels. The program checks its own results.

    ktui -- python triton_program.py

`matmul` and `swiglu` have `@triton.autotune`; `rms_norm` and `add` are plain `@triton.jit`.
With no GPU, set TRITON_INTERPRET=1: the sizes are then tiny, and the times say nothing of a GPU.
"""

import os

import torch
import triton
import triton.language as tl

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
DTYPE = torch.float32 if INTERPRETED else torch.float16
TOKENS = 16 if INTERPRETED else 4096
WIDTH = 64 if INTERPRETED else 2048
HIDDEN = 128 if INTERPRETED else 5632
STEPS = 2 if INTERPRETED else 20
EPSILON = 1e-5
TOLERANCE = 2e-2


def autotune(configs, key):
    """`@triton.autotune`. Under the interpreter, which has no timer, the first config wins."""
    if INTERPRETED:
        return triton.autotune(configs, key, do_bench=lambda call, quantiles: [0.0, 0.0, 0.0])
    return triton.autotune(configs, key)


@autotune(
    [
        triton.Config({"BLOCK_M": 32, "BLOCK_N": 32, "BLOCK_K": 32}, num_warps=2),
        triton.Config({"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 32}, num_warps=4),
    ],
    key=["M", "N", "K"],
)
@triton.jit
def matmul(out, a, b, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        a_tile = tl.load(a + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K), other=0.0)
        b_mask = (k[:, None] < K) & (columns < N)
        b_tile = tl.load(b + k[:, None] * N + columns, mask=b_mask, other=0.0)
        total += tl.dot(a_tile, b_tile)
    tl.store(out + rows * N + columns, total, mask=(rows < M) & (columns < N))


@autotune([triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 512})], key=["n"])
@triton.jit
def swiglu(out, gate, up, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gates = tl.load(gate + i, mask=i < n).to(tl.float32)
    ups = tl.load(up + i, mask=i < n)
    tl.store(out + i, gates * tl.sigmoid(gates) * ups, mask=i < n)


@triton.jit
def rms_norm(out, x, weight, width, epsilon, ROW: tl.constexpr):
    """One program for each row. `ROW` has to hold a whole row, so it is no free tile size."""
    columns = tl.arange(0, ROW)
    mask = columns < width
    start = tl.program_id(0) * width
    values = tl.load(x + start + columns, mask=mask, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / width + epsilon)
    weights = tl.load(weight + columns, mask=mask)
    tl.store(out + start + columns, values * scale * weights, mask=mask)


@triton.jit
def add(out, x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


def linear(x, weight):
    M, K = x.shape
    N = weight.shape[1]
    out = x.new_empty(M, N)

    def grid(meta):
        return triton.cdiv(M, meta["BLOCK_M"]), triton.cdiv(N, meta["BLOCK_N"])

    matmul[grid](out, x, weight, M, N, K)
    return out


def elementwise(kernel, x, y, **constexprs):
    out = torch.empty_like(x)
    n = x.numel()
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](out, x, y, n, **constexprs)
    return out


def step(x, norm, gate, up, down):
    normed = torch.empty_like(x)
    rms_norm[(TOKENS,)](normed, x, norm, WIDTH, EPSILON, ROW=triton.next_power_of_2(WIDTH))
    hidden = elementwise(swiglu, linear(normed, gate), linear(normed, up))
    return elementwise(add, x, linear(hidden, down), BLOCK=256)


def step_in_pytorch(x, norm, gate, up, down):
    normed = torch.nn.functional.rms_norm(x, (WIDTH,), norm, EPSILON)
    return x + (torch.nn.functional.silu(normed @ gate) * (normed @ up)) @ down


def random(*shape, scale=1.0):
    return (scale * torch.randn(shape, device=DEVICE)).to(DTYPE)


def main():
    torch.manual_seed(0)
    weights = {
        "norm": 1 + random(WIDTH, scale=0.1),
        "gate": random(WIDTH, HIDDEN, scale=WIDTH**-0.5),
        "up": random(WIDTH, HIDDEN, scale=WIDTH**-0.5),
        "down": random(HIDDEN, WIDTH, scale=HIDDEN**-0.5),
    }
    x = random(TOKENS, WIDTH)
    for _ in range(STEPS):
        expected = step_in_pytorch(x, **weights)
        x = step(x, **weights)
        torch.testing.assert_close(x, expected, rtol=TOLERANCE, atol=TOLERANCE)
    print(f"All {STEPS} steps agree with PyTorch.")


if __name__ == "__main__":
    main()
