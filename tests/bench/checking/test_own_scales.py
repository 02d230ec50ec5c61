"""Parts of a result that differ widely in scale are each held to their own, and no right kernel
fails for that.
"""

import ml_dtypes
import numpy as np
import pytest
from scipy.special import erf

import ktui
from ktui.bench.checking.expected_results import ExpectedResults
from ktui.bench.checking.reference import call_reference
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.protocol import InputSpec
from tests.devices.contract.harness import Harness

F32 = np.float32


class Check:
    """Judges results as a runner does, against `function` in float64, and counts the reference's
    further calls.
    """

    def __init__(self, function, arrays, dtype=F32):
        def reference(**given):
            self.calls += 1
            return function(*(given[f"x{index}"].astype(float) for index in range(len(arrays))))

        self.calls, self.dtype = -1, dtype
        shape = np.shape(function(*(array.astype(float) for array in arrays)))
        args = {"y": ktui.Output(shape, dtype)} | {
            f"x{index}": array for index, array in enumerate(arrays)
        }
        problem = ktui.Problem(
            ktui.C("k.c", "k"), {"V": [0]}, lambda rng: args, reference=reference
        )
        inputs = HostInputs(problem, InputSpec({}))
        self.expected = ExpectedResults(
            inputs, call_reference(inputs, {}), lambda other: call_reference(other, {})
        )

    def __call__(self, actual):
        actual = np.asarray(actual).astype(self.dtype)
        verdict = self.expected.outputs["y"].check(actual)
        while verdict.reason and self.expected.reconsider("y", verdict):
            verdict = self.expected.outputs["y"].check(actual)
        return verdict.reason


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, F32)


def weighted_sum(terms, weights):
    return terms @ weights


PARTS = {
    "three rows of eight": ((8, 256), np.s_[:3]),
    "one row of many": ((2048, 32), np.s_[77]),
    "all rows but one": ((64, 64), np.s_[1:]),
    "a column": ((256, 8), np.s_[:, 5]),
    "a column of many": ((32, 2048), np.s_[:, 5]),
    "a batch": ((4, 32, 32), np.s_[2]),
    "a head": ((2, 4, 32, 16), np.s_[:, 1]),
    "one head of one batch": ((2, 32, 4, 16), np.s_[1, :, 2]),
    "a channel that comes last": ((2, 24, 24, 3), np.s_[..., 1]),
    "a tile": ((256, 256), np.s_[64:128, 64:128]),
    "a row of a flat array": ((40_000,), np.s_[1000:1100]),
    "a column of a flat array": ((40_000,), np.s_[::8]),
    "short rows": ((1000, 3), np.s_[::5]),
    "a few lone sums": ((8,), np.s_[:3]),
}


@pytest.mark.parametrize("scale", [1e-5, 1e-8, 1e-20])
@pytest.mark.parametrize("part", PARTS)
def test_a_small_part_is_held_to_its_own_scale(part, scale):
    shape, where = PARTS[part]
    terms, weights = normal(*shape, 32), normal(32)
    terms[where] *= scale
    check, right = Check(weighted_sum, [terms, weights]), terms @ weights
    assert not check(right)
    for factor in (0, 1.02):
        wrong = right.copy()
        wrong[where] *= factor
        assert "wrong" in check(wrong)
    assert not check(right)


@pytest.mark.parametrize("scale", [1e2, 1e4, 1e12])
@pytest.mark.parametrize("part", PARTS)
def test_a_large_part_may_round_by_its_own_scale_and_loosens_no_other(part, scale):
    shape, where = PARTS[part]
    terms, weights = normal(*shape, 32), normal(32)
    terms[where] *= scale
    check, right = Check(weighted_sum, [terms, weights]), terms @ weights
    assert not check(right)
    wrong = right * 1.02
    wrong[where] = right[where]
    assert "wrong" in check(wrong)


@pytest.mark.parametrize(
    "dtype, error", [(F32, 0.002), (np.float16, 0.03), (ml_dtypes.bfloat16, 0.15)]
)
def test_rows_and_columns_of_every_scale_in_any_order(dtype, error):
    rng, decades = np.random.default_rng(1), 2 if dtype == np.float16 else 6
    a = (normal(128, 256) * 10 ** rng.uniform(-decades, 1, (128, 1))).astype(F32)
    b = (normal(256, 96) * 10 ** rng.uniform(-decades, 1, 96)).astype(F32)
    check, right = Check(np.matmul, [a, b], dtype), a @ b
    assert not check(right)
    for where in (np.s_[np.abs(a).sum(1).argmin()], np.s_[:, np.abs(b).sum(0).argmin()]):
        wrong = right.copy()
        wrong[where] *= 1 + error
        assert "wrong" in check(wrong)


def test_lone_sums_of_every_scale_in_any_order():
    a = (normal(4096, 64) * 10 ** np.random.default_rng(2).uniform(-9, 0, (4096, 1))).astype(F32)
    check, right = Check(np.matmul, [a, normal(64)]), a @ normal(64)
    assert not check(right)
    assert "wrong" in check(np.where(np.abs(right) < 6e-8, 0, right))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention(q, k, v, narrow=lambda p: p):
    scores = np.where(np.tri(len(q), dtype=bool), q @ k.T / 8, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return narrow(powers) @ v / powers.sum(-1, keepdims=True)


def gelu(x):
    return x * (1 + erf(x * 0.5**0.5)) / 2


def centred(x):
    return x - x.mean(-1, keepdims=True)


def distances(points):
    squares = (points * points).sum(-1)
    return squares[:, None] + squares - 2 * points @ points.T


def query_gradient(q, k, v, upstream):
    """Its first row is zero for any inputs, but for rounding."""
    weights = softmax(np.where(np.tri(len(q), dtype=bool), q @ k.T / 8, -np.inf))
    return weights * (upstream @ v.T - (upstream * (weights @ v)).sum(-1, keepdims=True)) @ k


def with_rows(array, where, value):
    array = array.copy()
    array[where] = value
    return array


BASIS = np.linalg.qr(normal(96, 96))[0]
MASK = np.where(np.tri(128, dtype=bool), 0, -1e9).astype(F32)
AWKWARD = {
    "rows that cancel": (
        np.matmul,
        [with_rows(normal(64, 96), np.s_[:9], BASIS[:9]), BASIS[9:].T.copy()],
    ),
    "constant rows, centred": (centred, [with_rows(normal(64, 300), np.s_[::7], 0.1)]),
    "a product that is the identity": (lambda q: q.T @ q, [BASIS]),
    "the spectrum of a pure tone": (
        lambda x: np.abs(np.fft.rfft(x)),
        [np.sin(2 * np.pi * 37 * np.arange(4096) / 4096).astype(F32)],
    ),
    "distances of points to themselves": (distances, [normal(200, 70)]),
    "a row that always cancels": (
        query_gradient,
        [normal(128, 64, seed=seed) for seed in range(4)],
    ),
    "zero rows": (np.matmul, [with_rows(normal(64, 96), np.s_[5:], 0), normal(96, 80)]),
    "masked scores": (
        lambda q, k, mask: q @ k.T + mask,
        [normal(128, 64), normal(128, 64, seed=1), MASK],
    ),
    "clipped sums in large rows": (
        lambda a, b: np.maximum(a @ b, 0),
        [normal(256, 512) * with_rows(np.ones((256, 1), F32), np.s_[::9], 1e6), normal(512, 256)],
    ),
    "dead channels": (gelu, [normal(256, 64) / 4 + with_rows(np.zeros(64, F32), np.s_[::4], -6.5)]),
    "a wide activation": (gelu, [20 * normal(50_000)]),
    "tanh by way of exp": (lambda x: 2 / (1 + np.exp(-2 * x)) - 1, [normal(1 << 20)]),
    "one less a cosine": (lambda x: 1 - np.cos(x), [normal(300, 300)]),
    "a peaked softmax": (softmax, [30 * normal(64, 512)]),
    "running sums": (lambda x: np.cumsum(x, -1), [normal(32, 4096)]),
    "a smooth wave": (lambda x: np.sin(x * 3), [np.linspace(0, 20, 200_000, dtype=F32)]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_values_that_are_small_for_another_reason_pass_and_are_still_checked(name):
    function, arrays = AWKWARD[name]
    check, right = Check(function, arrays), function(*arrays)
    assert right.dtype == F32 and not check(right)
    assert "wrong" in check(np.where(right < -1e8, right, 1.01 * right))


def test_attention_may_round_its_weights_in_heads_of_any_scale():
    def heads(q, k, v, **rounding):
        return np.stack([attention(*head, **rounding) for head in zip(q, k, v, strict=True)])

    q, k, v = (normal(4, 256, 64, seed=seed) for seed in range(3))
    v *= F32([100, 1, 1, 0.003])[:, None, None]
    check = Check(heads, [q, k, v], np.float16)
    right = heads(q, k, v, narrow=lambda p: p.astype(np.float16).astype(F32))
    assert not check(right)
    assert "first at y[3, " in check(right * F32([1, 1, 1, 1.05])[:, None, None])


def test_a_result_that_cancels_everywhere_is_still_told_from_zeros():
    field = np.sin(np.linspace(0, 3, 4096), dtype=F32) + 2
    assert "wrong" in Check(lambda x: np.diff(x, 2), [field])(np.zeros(4094))


def test_an_even_result_has_one_tolerance_and_its_reference_runs_once():
    a, b = normal(128, 256), normal(256, 128)
    check = Check(np.matmul, [a, b])
    assert not check(a @ b) and check(a @ b + 0.002) and check(b.T @ a.T)
    assert check.calls == 0 and isinstance(check.expected.outputs["y"].atol, float)


def test_a_reference_that_refuses_other_inputs_leaves_the_failure_and_names_atol():
    x = with_rows(normal(8, 256), np.s_[:3], 1e-8)

    def picky(given):
        assert np.array_equal(given, x)
        return 2 * given

    assert Check(picky, [x])(with_rows(2 * x, np.s_[:3], 0)).endswith("set `atol`")


@pytest.mark.parametrize("has_reference", [True, False])
def test_a_kernel_may_round_rows_that_cancel_but_not_flush_small_ones(has_reference):
    def kernel(y, x, WAY):
        mean = x.mean(1, dtype=float) if WAY == "exact" else np.cumsum(x, 1)[:, -1] / 300
        y[:] = x - mean[:, None]
        if WAY == "flushed":
            y[np.abs(y) < 6e-8] = 0

    def args(rng):
        x = rng.standard_normal((8, 300), F32)
        x[:2], x[2:4] = 0.7 + 1e-6 * x[:2], 1e-8 * x[2:4]
        return {"y": ktui.Output(x.shape), "x": x}

    reference = (lambda x: centred(x.astype(float))) if has_reference else None
    space = {"WAY": ["exact", "rounded", "flushed"]}
    harness = Harness(ktui.Problem(ktui.Python(kernel), space, args, reference=reference))
    golden = None if has_reference else {"WAY": "exact"}
    assert harness.measure(golden, WAY="rounded").samples_ms
    assert "first at y[2, 0]" in harness.measure(golden, WAY="flushed").reason
    assert harness.measure(golden, WAY="rounded").samples_ms
