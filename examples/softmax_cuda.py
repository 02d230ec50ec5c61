"""Row softmax on a GPU: threads a row, vector width, and the online form against three passes."""

import numpy as np

import ktui


def args(rng, M, N):
    return {
        "y": ktui.Output((M, N), np.float32),
        "x": rng.standard_normal((M, N), dtype=np.float32),
        "rows": np.int32(M),
        "columns": np.int32(N),
    }


def reference(x, **_):
    powers = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return {"y": powers / powers.sum(axis=1, keepdims=True)}


problem = ktui.Problem(
    kernel=ktui.Cuda("softmax_cuda.cu", "softmax", block=("THREADS", "ROWS"), grid="cdiv(M, ROWS)"),
    space={
        "THREADS": [32, 64, 128, 256, 512, 1024],
        "ROWS": [1, 2, 4, 8],
        "VEC": [1, 2, 4],
        "UNROLL": [1, 2, 4],
        "ONLINE": [0, 1],
    },
    rules=["THREADS * ROWS <= 1024"],
    default={"THREADS": 256, "ROWS": 1, "VEC": 1, "UNROLL": 1, "ONLINE": 0},
    shapes=[{"M": 4096, "N": 4096}],
    edge_shapes=[{"M": 1, "N": 1}, {"M": 7, "N": 333}, {"M": 5, "N": 1028}],
    args=args,
    reference=reference,
    flops="5 * M * N",
    bytes="8 * M * N",
)
