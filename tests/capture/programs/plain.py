"""Assertions on applying winners to plain launches, under the interpreter.

Each launch is made several times, since later ones take a shortcut.
"""

import contextlib
import io

import torch
import triton
import triton.language as tl
from handmade import apply_plain
from triton.runtime import interpreter

from ktui.frontends.triton.plain import PlainLaunch

REPEATS = 3
options = {}
"""The keywords of the latest launch, as they reached the interpreter."""


class Executor(interpreter.GridExecutor):
    def __call__(self, *args, **kwargs):
        options.clear()
        options.update(kwargs)
        return super().__call__(*args, **kwargs)


interpreter.GridExecutor = Executor


def make_kernel():
    @triton.jit
    def mark(out, n, BLOCK: tl.constexpr, type: tl.constexpr = 0, v0=None):
        """Write the tile size into each element. The last two names are taken in generated code."""
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, BLOCK + type, mask=i < n)

    return mark


def tiles(n):
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)


def zeros(n, dtype=torch.int32):
    return torch.zeros(n, dtype=dtype)


def ran(kernel, grid, n, *args, dtype=torch.int32, **kwargs):
    """The one value in the output, and the warps, of each of several equal launches."""
    outcomes = set()
    for _ in range(REPEATS):
        out = zeros(n, dtype)
        kernel[grid](out, n, *args, **kwargs)
        [value] = set(out.tolist())
        outcomes.add((value, options.get("num_warps", 4)))
    [outcome] = outcomes
    return outcome


def launch_of(kernel, grid, n, *args, **kwargs):
    return PlainLaunch.of(kernel, (zeros(n), n, *args), kwargs | {"grid": grid, "warmup": False})


def the_key_is_the_same_however_the_values_are_given():
    kernel = make_kernel()
    launches = [
        launch_of(kernel, tiles(60), 60, 16),
        launch_of(kernel, tiles(60), 60, 16, 0, num_warps=4),
        launch_of(kernel, tiles(40), 40, type=0, BLOCK=16, num_stages=3),
    ]
    for launch in launches:
        assert launch.fields() == {
            "type": 0,
            "dtype": "int32+none",
            "tensor_bytes": 256,
            "given_BLOCK": 16,
            "given_num_warps": 4,
            "given_num_stages": 3,
        }
    fixed = launch_of(kernel, (4,), 60, 16)
    assert fixed.kernel.schedule_of(fixed.config) == {"num_warps": 4, "num_stages": 3}
    assert fixed.fields()["BLOCK"] == 16


def a_function_is_in_the_key_by_name_and_is_checked_by_code():
    @triton.jit
    def mapped(out, n, activation: tl.constexpr):
        tl.store(out, activation(n) if activation else n)

    @triton.jit
    def twice(x):
        return 2 * x

    without = launch_of(mapped, (1,), 1, None)
    launch = launch_of(mapped, (1,), 1, twice)
    assert launch.fields().keys() == without.fields().keys()
    apply_plain(launch, num_warps=8)
    assert ran(mapped, (1,), 1, twice) == (2, 8)

    @triton.jit
    def twice(x):
        return 3 * x

    assert ran(mapped, (1,), 1, twice) == (3, 4)


def a_winner_goes_only_to_its_own_key():
    kernel = make_kernel()
    apply_plain(launch_of(kernel, tiles(60), 60, 16), BLOCK=32, num_warps=8)
    assert ran(kernel, tiles(60), 60, 16) == (32, 8)
    assert ran(kernel, tiles(40), 40, BLOCK=16, type=0, num_warps=4) == (32, 8)
    assert ran(kernel, tiles(60), 60, 16, v0=None) == (32, 8)
    assert ran(kernel, tiles(70), 70, 16) == (16, 4), "another rough size"
    assert ran(kernel, tiles(60), 60, 8) == (8, 4), "another tile"
    assert ran(kernel, tiles(60), 60, 16, 1) == (17, 4), "another constexpr"
    assert ran(kernel, tiles(60), 60, 16, num_warps=2) == (16, 2), "other warps"
    assert ran(kernel, tiles(60), 60, 16, num_ctas=2) == (16, 4), "another option"
    assert ran(kernel, tiles(60), 60, 16, v0=1) == (16, 4), "a number in place of None"
    assert ran(kernel, tiles(60), 60, 16, dtype=torch.float32) == (16, 4), "another type"
    assert ran(kernel, (4,), 60, 16) == (16, 4), "a fixed grid"
    assert ran(kernel, tiles(60), 60, 16) == (32, 8)
    assert ran(kernel, lambda meta: (4,), 60, 16) == (16, 4), "a grid that ignores the tile"


def heuristics_see_the_winners_tile():
    @triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
    @triton.heuristics({"num_warps": lambda named: 2})
    @triton.jit
    def even(out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, BLOCK + EVEN, mask=i < n)

    jit = even.fn.fn
    jit.run = lambda *args, **kwargs: PlainLaunch.of(jit, args, kwargs)
    launch = even[tiles(64)](zeros(64), 64, BLOCK=16)
    del jit.run
    apply_plain(launch, BLOCK=32, num_warps=8)
    assert ran(even, tiles(64), 64, BLOCK=16) == (33, 8)
    assert ran(even, tiles(48), 48, BLOCK=16) == (17, 2), "even for 16, and not for 32"


def an_unchecked_winner_and_an_edited_kernel_are_left_alone():
    kernel = make_kernel()
    apply_plain(launch_of(kernel, (4,), 60, 16), is_checked=False, num_warps=8)

    @triton.jit
    def mark(out, n, BLOCK: tl.constexpr, type: tl.constexpr = 0, v0=None):
        tl.store(out + tl.arange(0, 64), 1, mask=tl.arange(0, 64) < n)

    with contextlib.redirect_stderr(io.StringIO()) as said:
        assert ran(kernel, (4,), 60, 16) == (16, 4)
        assert ran(mark, (4,), 60, 16) == (1, 4)
    assert "is not approved and checked" in said.getvalue()
    assert "it has been edited" in said.getvalue()


def the_programs_own_run_stays():
    kernel = make_kernel()
    apply_plain(launch_of(kernel, (4,), 60, 16), num_warps=8)
    assert ran(kernel, (4,), 60, 16) == (16, 8)
    seen = []
    earlier_run = kernel.run

    def run(*args, **kwargs):
        seen.append(kwargs["warmup"])
        return earlier_run(*args, **kwargs)

    kernel.run = run
    assert ran(kernel, (4,), 60, 16) == (16, 8)
    assert seen == [False] * REPEATS


the_key_is_the_same_however_the_values_are_given()
a_function_is_in_the_key_by_name_and_is_checked_by_code()
a_winner_goes_only_to_its_own_key()
heuristics_see_the_winners_tile()
an_unchecked_winner_and_an_edited_kernel_are_left_alone()
the_programs_own_run_stays()
