"""A CMake project, tuned through its own build and benchmark: ktui examples/stencil_cmake.py"""

import ktui

problem = ktui.Problem(
    kernel=ktui.Command(
        build=[
            "cmake -S cmake_stencil -B {out} -DCMAKE_BUILD_TYPE=Release"
            " -DTILE_X={TILE_X} -DTILE_Y={TILE_Y} -DUNROLL={UNROLL}",
            "cmake --build {out}",
        ],
        run="{out}/bench {N}",
        time=r"time_ms=([\d.]+)",
        passed="PASSED",
        sources=["cmake_stencil"],
        device="cpu",
    ),
    space={"TILE_X": [8, 32, 128, 512, 2048], "TILE_Y": [1, 4, 16, 64], "UNROLL": [1, 2, 4]},
    default={"TILE_X": 32, "TILE_Y": 16, "UNROLL": 1},
    shapes=[{"N": 2048}],
    edge_shapes=[{"N": 37}],
    flops="5 * (N - 2) ** 2",
    bytes="8 * N * N",
)
