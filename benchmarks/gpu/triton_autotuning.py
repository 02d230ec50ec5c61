"""Run a program under Triton's own autotuner, and print what that cost and what it picked.

python -m benchmarks.gpu.triton_autotuning PROGRAM [ARGUMENT...]

It imports nothing of ktui's. Its last line of output is JSON, by kernel.
"""

import json
import os
import runpy
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

from triton.runtime.autotuner import Autotuner


def time_on_host(call: Callable[[], object], quantiles: tuple[float, ...]) -> list[float]:
    """A timer for Triton's interpreter, which has none."""
    return [1000 * timeit.timeit(call, number=1)] * len(quantiles)


def main() -> None:
    seconds: dict[Any, float] = {}
    tritons_bench = Autotuner._bench

    def timed_bench(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        """Compile and time one config as Triton does, and add up how long that takes."""
        began = time.perf_counter()
        result = tritons_bench(tuner, *args, **kwargs)
        seconds[tuner] = seconds.get(tuner, 0.0) + time.perf_counter() - began
        return result

    Autotuner._bench = timed_bench
    if os.environ.get("TRITON_INTERPRET") == "1":
        Autotuner.do_bench = staticmethod(time_on_host)
    sys.argv = sys.argv[1:]
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")

    kernels = {}
    for tuner, tuning_s in seconds.items():
        kernels[tuner.base_fn.__name__] = {
            "configs": len(tuner.configs),
            "autotuning_s": tuning_s,
            "config": tuner.best_config.all_kwargs(),
        }
    print(json.dumps(kernels))


if __name__ == "__main__":
    main()
