"""Float16 matrix multiply on Hopper (sm_90): a pipeline of TMA loads that feeds wgmma."""

import numpy as np

import ktui


def args(rng, M, N, K):
    if K % 8 or N % 2:
        raise ValueError("this kernel needs K to be a multiple of 8, and N to be even")
    return {
        "C": ktui.Output((M, N), np.float16),
        # The kernel takes the maps in place of these two arrays.
        "A": rng.standard_normal((M, K), dtype=np.float32).astype(np.float16),
        "B": rng.standard_normal((N, K), dtype=np.float32).astype(np.float16).T,
        "map_A": ktui.TensorMap("A", box=("BM", "BK"), swizzle="2 * BK", l2_promotion=128),
        "map_B": ktui.TensorMap("B", box=("BK", "BN"), swizzle="2 * BK", l2_promotion=128),
        "M": np.int32(M),
        "N": np.int32(N),
        "K": np.int32(K),
    }


problem = ktui.Problem(
    kernel=ktui.Cuda(
        "hgemm_tma_cuda.cu",
        "hgemm",
        block="128 * CONSUMERS + 32",
        grid="cdiv(M, BM) * cdiv(N, BN)",
        shared_bytes="STAGES * (BM + BN) * BK * 2 + 1024",
        arch="sm_90a",
    ),
    space={
        "BM": [64, 128, 256],
        "BN": [64, 128, 256],
        "BK": [16, 32, 64],
        "STAGES": [2, 3, 4, 5, 6],
        "CONSUMERS": [1, 2],
        "GROUP": [1, 4, 8, 16],
    },
    # A warpgroup computes at least 64 rows, and a thread keeps at most 128 sums.
    rules=["BM >= 64 * CONSUMERS", "BM * BN <= 128 * 128 * CONSUMERS"],
    default={"BM": 64, "BN": 64, "BK": 32, "STAGES": 2, "CONSUMERS": 1, "GROUP": 1},
    shapes=[{"M": 4096, "N": 4096, "K": 4096}],
    edge_shapes=[{"M": 1, "N": 2, "K": 8}, {"M": 131, "N": 70, "K": 200}],
    args=args,
    reference=lambda A, B, **_: {"C": A.astype(np.float64) @ B.astype(np.float64)},
    flops="2 * M * N * K",
    bytes="2 * (M * K + K * N + M * N)",
)
