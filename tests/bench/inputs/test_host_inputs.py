import numpy as np
import pytest

import ktui
from ktui.bench.inputs.host_inputs import HostInputs
from ktui.bench.protocol import InputSpec


def host_inputs(args):
    return HostInputs(ktui.Problem(ktui.C("f.c", "f"), {"SPLIT": [2, 3]}, args), InputSpec({"n": 5}))


@pytest.mark.parametrize("shape", [("SPLIT", "n"), ["SPLIT", 5], lambda SPLIT, n: (SPLIT, n)])
def test_a_scratch_buffer_is_sized_by_knobs(shape):
    first, second = (host_inputs(lambda rng, n: {"w": ktui.Scratch(shape, np.float32)}) for _ in range(2))
    assert first.resolve("w", {"SPLIT": 3}).shape == (3, 5) and first.digest() == second.digest()


def test_arguments_cannot_depend_on_a_knob():
    with pytest.raises(ktui.InputError, match="takes the knob SPLIT"):
        host_inputs(lambda rng, n, SPLIT: {})
