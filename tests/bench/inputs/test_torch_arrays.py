"""`args` and `reference` may work in PyTorch's tensors."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

import ktui
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.protocol import InputSpec
from tests.devices.contract.harness import Harness
from tests.support import need


@pytest.fixture
def torch():
    need(find_spec("torch"), "needs torch")
    return import_module("torch")


def inputs_of(args, seed=0):
    problem = ktui.Problem(ktui.Python(lambda *arguments, K: None, "torch"), {"K": [0]}, args)
    return HostInputs(problem, InputSpec({}, seed))


@pytest.mark.parametrize("dtype_name", ["float32", "float16", "bfloat16"])
def test_a_problem_written_all_in_torch_is_checked(torch, dtype_name):
    dtype = getattr(torch, dtype_name)

    def args(rng):
        return {
            "y": ktui.Output((8, 6), dtype),
            "total": ktui.InOut(torch.ones(6, dtype=dtype)),
            "x": torch.randn(6, 8, dtype=dtype, requires_grad=True).T,
            "scale": torch.tensor(2.0, dtype=dtype),
        }

    def kernel(y, total, x, scale, FAULT):
        assert x.stride() == (1, 8) and scale.shape == ()
        y.copy_(torch.softmax(x, 1) * scale + FAULT)
        total += x[0]

    def reference(total, x, scale):
        assert x.dtype == dtype
        total += x[0]
        return {"y": torch.softmax(x, 1) * scale, "total": total}

    launch = ktui.Python(kernel, "torch", "cpu")
    harness = Harness(ktui.Problem(launch, {"FAULT": [0, 1]}, args, reference=reference))
    assert harness.measure(FAULT=0).metrics["max_abs_error"] == 0
    assert harness.measure(FAULT=1).reason.startswith("y: 48 of 48 values wrong")


def test_the_seed_decides_what_torch_draws(torch):
    def args(rng):
        return {"x": torch.randn(5)}

    digests = [inputs_of(args, seed).digest() for seed in (0, 1, 0)]
    assert digests[0] == digests[2] != digests[1]


def test_views_of_a_tensor_are_treated_as_numpys_are(torch):
    def args_from(whole):
        return lambda rng: {
            "kept": ktui.Strided(whole[1:, 2:5]),
            "packed": whole[:, ::2],
            "empty": whole[:0],
        }

    from_torch = inputs_of(args_from(torch.arange(24.0).reshape(4, 6)))
    from_numpy = inputs_of(args_from(np.arange(24, dtype=np.float32).reshape(4, 6)))
    assert from_torch.warnings == from_numpy.warnings and len(from_torch.warnings) == 2
    for name in ("kept", "packed"):
        slot = from_torch.slots[name]
        twin = from_numpy.slots[name]
        assert (slot.shape, slot.strides, slot.origin) == (twin.shape, twin.strides, twin.origin)
        assert np.array_equal(slot.memory, twin.memory)
    assert from_torch.slots["empty"].shape == (0, 6)


def test_a_tensor_that_numpy_cannot_hold_is_refused_by_name(torch):
    with pytest.raises(ktui.InputError, match="The argument x is a sparse"):
        inputs_of(lambda rng: {"x": torch.eye(3).to_sparse()})
    with pytest.raises(ktui.InputError, match=r"x has the dtype torch\.bits8, which NumPy lacks"):
        inputs_of(lambda rng: {"x": torch.empty(3, dtype=torch.bits8)})
