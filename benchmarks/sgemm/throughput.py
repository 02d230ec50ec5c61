"""Schedules a second: ktui and Kernel Tuner each compile, check and time one CPU SGEMM space.

python -m benchmarks.sgemm.throughput [--size 256] [--quick]

Both run as whole commands, from cold caches, with their default sampling. ktui's time includes its
final.
"""

import argparse
import itertools

from benchmarks.sgemm.common import EXAMPLE, build, cold_folder, run_kernel_tuner, run_ktui, verdict
from ktui.core.schedule import Config
from ktui.devices.host import usable_cores

TARGET = 1.8
SPACE = {
    "MR": [4, 6],
    "NV": [1, 2],
    "LANES": [4],
    "MC": [24, 48, 96],
    "NC": [64, 128, 256],
    "KC": [32, 64, 128, 256],
    "UNROLL": [1],
    "PACK_A": [0, 1],
}
QUICK_SPACE = SPACE | {"MC": [48], "NC": [64], "KC": [64]}
PROBLEM = """
import dataclasses, pathlib, runpy
example = pathlib.Path({example!r})
problem = runpy.run_path(str(example))["problem"]
problem = dataclasses.replace(problem, space={space!r}, folder=example.parent)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument(
        "--quick", action="store_true", help="a few schedules, to see that the benchmark runs"
    )
    options = parser.parse_args()
    space = QUICK_SPACE if options.quick else SPACE
    configs: list[Config] = [
        dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())
    ]
    with cold_folder() as folder:
        problem = folder / "throughput.py"
        problem.write_text(PROBLEM.format(example=str(EXAMPLE), space=space))
        outcomes = {
            "ktui": run_ktui(folder, problem, options.size, "--strategy", "exhaustive"),
            "Kernel Tuner": run_kernel_tuner(folder, problem, options.size, "brute_force"),
        }
        distinct = len({build(config, problem).read_bytes() for config in configs})
    both_tried_all = all(outcome.schedules == len(configs) for outcome in outcomes.values())
    if distinct != len(configs) or not both_tried_all:
        raise SystemExit(
            f"No fair comparison: of {len(configs)} schedules, {distinct} are distinct; {outcomes}"
        )
    print(
        f"{len(configs)} schedules, all with distinct binaries, at M=N=K={options.size} on "
        f"{usable_cores()} cores"
    )
    for tool, outcome in outcomes.items():
        print(
            f"  {tool:13}{outcome.wall_s:6.1f} s  {outcome.schedules / outcome.wall_s:5.2f} "
            "schedules/s"
        )
    ratio = outcomes["Kernel Tuner"].wall_s / outcomes["ktui"].wall_s
    print(f"ratio {ratio:.2f}; target: at least {TARGET}: {verdict(ratio >= TARGET)}")


if __name__ == "__main__":
    main()
