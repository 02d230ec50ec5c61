"""Assertions on `ktui.apply` under the interpreter, for each version of Triton."""

import contextlib
import io
import json
from pathlib import Path

import torch
import triton
import triton.language as tl

import ktui
from ktui.capture.source.identity import kernel_digest
from ktui.devices.python.frameworks import triton_device_name
from ktui.devices.triton.internals import Autotuned

timed = []


def autotuned(*sizes, **options):
    def within_n(configs, named, **_):
        assert named["n"] != 950 or configs[-1].kwargs["BLOCK"] != 512, "pruning that knows only its own configs"
        return [config for config in configs if config.kwargs["BLOCK"] <= named["n"]] or configs[:1]

    @triton.autotune(
        [triton.Config({"BLOCK": size}, **options) for size in sizes],
        key=["n"],
        reset_to_zero=["total"],
        prune_configs_by={"early_config_prune": within_n},
        do_bench=lambda call, quantiles: timed.append(call) or [1.0] * 3,
    )
    @triton.jit
    def count(total, n, BLOCK: tl.constexpr):
        tl.atomic_add(total, BLOCK)

    return count


def launch(kernel, n, dtype=torch.int32):
    """The block size that ran, plus 1000 unless the total was reset; and whether Triton timed anything."""
    timed.clear()
    kernel[(1,)](total := torch.tensor([1000], dtype=dtype), n)
    return total.item(), bool(timed)


def apply(device=None, **more):
    blocks = {100: 64, 1000: 512, 4000: 256}
    document = {
        "version": 1,
        "winners": [
            {"shape": {"n": n, "dtype": "int32"}, "config": {"BLOCK": block}, "median_ms": 1}
            for n, block in blocks.items()
        ],
        "triton": {"kernel": "count", "digest": kernel_digest(Autotuned.of(early))},
        "device": {"name": device or triton_device_name(interpreted=True)},
    }
    Path("winners.json").write_text(json.dumps(document | more))
    ktui.apply("winners.json")


early, wrapped, seen = autotuned(2, 4), autotuned(2), []
wrapped.run = lambda *args, run=wrapped.run, **kwargs: seen.append(args[1]) or run(*args, **kwargs)
assert launch(early, 100) == (2, True)
apply(device="another GPU")
with contextlib.redirect_stderr(io.StringIO()) as warned:
    assert launch(early, 100) == (2, True)
assert "not applied: they are for another device: another GPU" in warned.getvalue()

apply(rules=["n % 7 != 0 or BLOCK < 512"])
for kernel in (early, autotuned(2, 4)):
    assert launch(kernel, 100) == (64, False)
    assert launch(kernel, 100) == (1064, False)
    assert launch(kernel, 900) == (512, False), "the nearest"
    assert launch(kernel, 500) == (64, False), "the nearest is pruned"
    assert launch(kernel, 1400) == (256, False), "the nearest breaks a rule"
    assert launch(kernel, 950) == (256, False), "the nearest makes the pruning fail"
    assert launch(kernel, 10) == (2, True), "all are pruned"
    assert launch(kernel, 100, torch.int64) == (2, True), "another type"

single = autotuned(2)
assert [launch(single, n) for n in (100, 1000, 10)] == [(1064, False), (1512, False), (1002, False)]
assert [launch(single, n) for n in (10, 1000, 100)] == [(1002, False), (1512, False), (1064, False)], "from memory"
assert single.best_config.kwargs == {"BLOCK": 64} and launch(single, 100, torch.int64) == (1002, False)

hooked = []
with_hook = autotuned(2, pre_hook=lambda named: hooked.append((named["n"], named["BLOCK"])))
assert [launch(with_hook, 100) for _ in range(2)] == [(1064, False)] * 2 and hooked == [(100, 64)] * 2

cut, grown = autotuned(2, 4), autotuned(2)
cut.configs.pop()
grown.configs.append(triton.Config({"BLOCK": 4}))
assert len(grown.configs) == 2
assert (launch(cut, 100), launch(grown, 100)) == ((1064, False), (64, False)), "configs changed after the decorator"
assert launch(wrapped, 100) == (1064, False) and seen == [100], "the program's own wrapper stays"

stored_configs, stored_times = {100: triton.Config({"BLOCK": 2})}, []


class Storing(type(early)):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.cache = stored_configs

    def run(self, total, n, **kwargs):
        self.nargs = {"total": total, "n": n}
        if n not in self.cache:
            (self.cache[n],) = self.prune_configs(kwargs)
            stored_times.append(self._bench(total, n, config=self.cache[n], **kwargs))
        return self.fn.run(total, n, **kwargs, **self.cache[n].all_kwargs())


storing = Storing(early.fn, early.arg_names, early.configs, ["n"], None, None, do_bench=early.do_bench)
assert [launch(storing, 100)[0] for _ in range(2)] == [1064] * 2, "a subclass with a store of its own"
assert stored_configs[100].kwargs == {"BLOCK": 2} and stored_times == [[1.0] * 3], "which gets nothing made up"
