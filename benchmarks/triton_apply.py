"""What `ktui.apply` adds to a launch after the first, beside Triton's own autotuner in the same process.

The autotuner is the real one, and the kernel below it does nothing, so only the host's time is measured.
"""

import itertools
import json
import os
import tempfile
import timeit
import types
from pathlib import Path

CALLS, ROUNDS = 5000, 40


def main() -> None:
    os.environ["TRITON_INTERPRET"] = "1"
    import torch
    import triton
    import triton.language as tl

    import ktui
    from ktui.capture.source.identity import kernel_digest
    from ktui.devices.python.frameworks import triton_device_name
    from ktui.devices.triton.internals import Autotuned

    def small(c, a, b, M, N, K, BLOCK: tl.constexpr):
        pass

    def large(c, a, b, M, N, K, bias, scale, cm, cn, am, ak, bk, bn, heads, group, pad, flags, BLOCK: tl.constexpr):
        pass

    def launcher(function, sizes, arguments):
        configs = [triton.Config({"BLOCK": size}) for size in sizes]
        tuner = triton.autotune(configs, ["M", "N", "K"], do_bench=lambda *_, **__: [1.0] * 3)(triton.jit(function))
        tuner.fn.run = lambda *_, **__: None
        return tuner, lambda: tuner[(1,)](*arguments)

    x = torch.zeros(1)
    few = (x, x, x, 64, 64, 64)
    for (function, arguments), sizes in itertools.product(
        [(small, few), (large, (*few, x, x, *range(10)))], ([16, 32], [16])
    ):
        untouched = types.FunctionType(function.__code__, function.__globals__, "untouched")
        (tuner, applied), (_, plain) = (launcher(each, sizes, arguments) for each in (function, untouched))
        shape = {"M": 64, "N": 64, "K": 64, "dtype": "float32"}
        document = {
            "version": 1,
            "winners": [{"shape": shape, "config": {"BLOCK": 64}, "median_ms": 1.0}],
            "triton": {"kernel": function.__name__, "digest": kernel_digest(Autotuned.of(tuner))},
            "device": {"name": triton_device_name(interpreted=True)},
        }
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "winners.json")).write_text(json.dumps(document))
            ktui.apply(path)
        rounds = [[timeit.timeit(call, number=CALLS) / CALLS * 1e6 for call in (plain, applied)] for _ in range(ROUNDS)]
        assert tuner.best_config.kwargs == {"BLOCK": 64}
        before, after = map(min, zip(*rounds, strict=True))
        print(
            f"{len(arguments)} arguments, {len(sizes)} in the author's list: "
            f"{before:.2f} us a launch, {after:.2f} applied, {after - before:+.2f}"
        )


if __name__ == "__main__":
    main()
