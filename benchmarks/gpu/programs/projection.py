"""A half-precision matrix product at two lengths that share one key, after a warm-up on zeros.

With --many-configs the kernel has 36 configs, as a library's often does, and otherwise a few.
"""

# Triton gives annotations a meaning, so a kernel's pointers and sizes have none.
# mypy: allow-subclassing-any, disable-error-code="no-untyped-def, untyped-decorator"

import itertools
import sys

import torch
import triton
import triton.language as tl
from common import DEVICE, IS_INTERPRETED, print_configs  # type: ignore[import-not-found]

WIDTH = 64 if IS_INTERPRETED else 4096
LENGTHS = (96, 40) if IS_INTERPRETED else (4096, 1000)
TILES = [(32, 32), (16, 32)] if IS_INTERPRETED else [(64, 64), (128, 64), (128, 128)]
CONFIGS = [triton.Config({"BM": bm, "BN": bn, "BK": 32}) for bm, bn in TILES]
if "--many-configs" in sys.argv:
    CONFIGS = []
    for bm, bn, bk, warps in itertools.product((32, 64, 128), (64, 128, 256), (32, 64), (4, 8)):
        CONFIGS.append(triton.Config({"BM": bm, "BN": bn, "BK": bk}, num_warps=warps))


@triton.autotune(CONFIGS, key=["N", "K"])
@triton.jit
def project(c, a, b, M, N, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    sums = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        left = tl.load(a + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K), other=0.0)
        right = tl.load(
            b + k[:, None] * N + columns, mask=(k[:, None] < K) & (columns < N), other=0.0
        )
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * N + columns, sums.to(tl.float16), mask=(rows < M) & (columns < N))


def projected(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    length = len(x)
    result = torch.empty_like(x)

    def grid(meta: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(length, meta["BM"]), triton.cdiv(WIDTH, meta["BN"])

    project[grid](result, x, weight, length, WIDTH, WIDTH)
    return result


torch.manual_seed(0)
weight = (torch.randn(WIDTH, WIDTH, device=DEVICE) / WIDTH**0.5).half()
projected(torch.zeros(1, WIDTH, device=DEVICE).half(), weight)
for length in LENGTHS * 2:
    x = torch.randn(length, WIDTH, device=DEVICE).half()
    torch.testing.assert_close(
        projected(x, weight).float(), x.float() @ weight.float(), rtol=1e-2, atol=1e-2
    )
print_configs(project)
