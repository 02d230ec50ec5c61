"""RMSNorm in float16 on a GPU: threads a row, vector width, and staging rows in shared memory."""

import numpy as np

import ktui


def args(rng, M, N):
    return {
        "y": ktui.Output((M, N), np.float16),
        "x": rng.standard_normal((M, N), dtype=np.float32).astype(np.float16),
        "weight": rng.uniform(0.5, 1.5, N).astype(np.float16),
        "epsilon": np.float32(1e-5),
        "rows": np.int32(M),
        "columns": np.int32(N),
    }


def reference(x, weight, epsilon, **_):
    x = x.astype(np.float64)
    return {"y": x * weight / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + epsilon)}


problem = ktui.Problem(
    kernel=ktui.Cuda(
        "rmsnorm_cuda.cu",
        "rmsnorm",
        block=("THREADS", "ROWS"),
        grid="cdiv(M, ROWS)",
        shared_bytes="STAGE * ROWS * N * 2",
    ),
    space={
        "THREADS": [32, 64, 128, 256, 512, 1024],
        "ROWS": [1, 2, 4, 8],
        "VEC": [1, 2, 4, 8],
        "UNROLL": [1, 2, 4],
        "STAGE": [0, 1],
    },
    rules=["THREADS * ROWS <= 1024"],
    default={"THREADS": 256, "ROWS": 1, "VEC": 1, "UNROLL": 1, "STAGE": 0},
    shapes=[{"M": 8192, "N": 4096}],
    edge_shapes=[{"M": 1, "N": 1}, {"M": 7, "N": 333}, {"M": 5, "N": 1032}],
    args=args,
    reference=reference,
    flops="4 * M * N",
    bytes="2 * (2 * M * N + N)",
)
