"""An array library's check of a launch agrees with the host's, and moves no array when it passes.

The arrays are NumPy's and PyTorch's on the CPU. Only allocation and transfers are stood in for.
"""

import weakref
from importlib import import_module
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest

import ktui
from ktui.bench.checking.accuracy import ExpectedOutput
from ktui.bench.checking.compare_on_device import DeviceChecks
from ktui.bench.checking.stray_writes import check_bands, check_unchanged
from ktui.bench.checking.verdict import check_written
from ktui.bench.inputs.arrays import Slot, is_float, raw_bytes
from ktui.bench.inputs.guarded_array import GuardedArray
from ktui.devices import python
from ktui.devices.protocol import DeviceWithBuffers
from ktui.devices.python import array_checker
from ktui.devices.python.frameworks import TorchHost
from ktui.devices.python.gpu import GpuBuffer
from tests.devices.contract.harness import Harness
from tests.gpu.test_verdicts import (
    FLOAT8,
    LAYOUTS,
    PLAIN,
    SHAPES,
    STRUCT,
    TOLERANCES,
    actual_values,
    expected_values,
    reason_of,
    slot_for,
)
from tests.support import need


class Memory(DeviceWithBuffers):
    """Hands out a GPU's kind of buffer in a library's CPU arrays, and counts the bytes moved."""

    info = None

    def __init__(self, library):
        self.library = library
        self.moved_bytes = 0
        self._arrays = []

    def allocate(self, size):
        array = self.library.zeros(size, dtype=self.library.uint8)
        self._arrays.append(weakref.ref(array))
        return GpuBuffer(self, array)

    def holds_arrays(self):
        return any(array() is not None for array in self._arrays)

    def upload(self, data):
        self.moved_bytes += len(data)
        return self.library.asarray(data.copy())

    def download(self, data):
        self.moved_bytes += len(data)
        return np.asarray(data).copy()

    def free_bytes(self):
        return 2**32


@pytest.fixture
def torch():
    """PyTorch on one thread, since on a busy machine its threads wait long for each other."""
    need(find_spec("torch"), "needs torch")
    torch = import_module("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield torch
    torch.set_num_threads(threads)


@pytest.fixture(params=["numpy", "torch"])
def device(request):
    if request.param == "numpy":
        return Memory(np)
    return Memory(request.getfixturevalue("torch"))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def holding(device, slot, values):
    array = GuardedArray(device, "y", slot, 0)
    memory = np.zeros(slot.size_bytes, np.uint8)
    slot.view(memory)[...] = values
    array.write(memory)
    return array


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_a_verdict_is_the_hosts_or_is_left_to_the_host(device):
    """Most arrays are tiny, so that single values at the edge of the tolerance decide."""
    dtypes = [*PLAIN, *"eeffdd", ml_dtypes.bfloat16, *FLOAT8[:3], STRUCT]
    shapes = [(), (0,), (1,), (1,), (2,), (3, 2), (37,)]
    layouts = ["output", "output", "rows", "columns", "columns", "gaps"]
    passed = 0
    left_to_host = 0
    for seed in range(400):
        rng = np.random.default_rng(seed)
        dtype = np.dtype(pick(rng, dtypes))
        slot = slot_for(pick(rng, layouts), pick(rng, shapes), dtype)
        with np.errstate(all="ignore"):
            expected = expected_values(rng, dtype, int(np.prod(slot.shape))).reshape(slot.shape)
            rtol = pick(rng, TOLERANCES)
            output = ExpectedOutput("y", expected, dtype, rtol, pick(rng, TOLERANCES))
            output.hold_parts_to_their_own_scale()
            array = holding(device, slot, actual_values(rng, output, dtype).reshape(slot.shape))
        checks = DeviceChecks(device)
        checks.checksum_backups([array])
        verdict = checks.examine([array], {"y": output}).verdicts.get("y")
        if verdict is None:
            left_to_host += 1
        else:
            passed += 1
            assert verdict == output.check(array.read()), seed
        if is_float(dtype):
            verdict = checks.examine([array], {"y": None}).verdicts.get("y")
            assert verdict in (None, check_written("y", array.read())), seed
    assert passed > 100 and left_to_host > 100


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [*"efd", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, "i1", "i8"])
def test_right_values_pass_on_the_device_and_one_wrong_value_does_not(
    device, dtype, order, monkeypatch
):
    monkeypatch.setattr(array_checker, "CHUNK", 5000)
    dtype = np.dtype(dtype)
    expected = 20 * np.random.default_rng(0).standard_normal((90, 130))
    expected[3] *= 1e-3
    if is_float(dtype):
        expected[5, :7] = -np.inf
    output = ExpectedOutput("y", expected, dtype, None, None)
    output.hold_parts_to_their_own_scale()
    slot = Slot.holding("inout", np.zeros(expected.shape, dtype, order))
    actual = expected.astype(dtype)
    array = holding(device, slot, actual)
    checks = DeviceChecks(device)
    checks.checksum_backups([array])
    assert checks.examine([array], {"y": output}).verdicts == {"y": output.check(actual)}
    for position in [(0, 0), (3, 64), (89, 129)]:
        wrong = actual.copy()
        wrong[position] = 100
        array = holding(device, slot, wrong)
        assert checks.examine([array], {"y": output}).verdicts == {}


def test_the_verdicts_on_inputs_gaps_and_bands_are_equal(device):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        role = pick(rng, ["input", "inout"])
        slot = slot_for(pick(rng, LAYOUTS), pick(rng, SHAPES), np.dtype(pick(rng, "BhfD")), role)
        array = GuardedArray(device, "x", slot, int(rng.integers(40)))
        checks = DeviceChecks(device)
        checks.checksum_backups([array])
        edge = pick(rng, [0, array.body.start, array.body.stop])
        offset = int(edge + rng.integers(-9, 9)) % array.size_bytes
        array.buffer.write(offset, array.buffer.read(offset, 1) ^ np.uint8(1 << rng.integers(8)))
        findings = checks.examine([array], {})
        assert ("x" in findings.intact_bands) == (not reason_of(check_bands, array, False))
        within = findings.changes.get("x", range(0))
        on_host = reason_of(check_unchanged, array, array.body)
        assert reason_of(check_unchanged, array, within) == on_host
        assert bool(within) == bool(on_host)


def test_a_checksum_notices_order_signs_and_a_last_odd_byte(device, monkeypatch):
    monkeypatch.setattr(array_checker, "CHUNK", 4)
    values = np.arange(1, 9, dtype=np.float32)
    variants = [
        values,
        values[[1, 0, 2, 3, 4, 5, 6, 7]],
        np.roll(values, 4),
        values * np.float32([1, -1, 1, -1, 1, 1, 1, 1]),
    ]
    checksums = set()
    for variant in variants:
        for last_byte in (0, 1):
            buffer = device.allocate(33)
            buffer.write(0, np.append(raw_bytes(variant), np.uint8(last_byte)))
            checksums.add(buffer.checker(None).checksum(buffer, 33)())
    assert len(checksums) == 2 * len(variants)


class TestATorchTrial:
    COUNT = 1 << 16

    @pytest.fixture
    def memory(self, torch, monkeypatch):
        memory = Memory(torch)
        framework = TorchHost()
        framework.allocate = memory.allocate
        monkeypatch.setattr(python, "open_framework", lambda *_, **__: framework)
        return memory

    @pytest.fixture
    def harness(self, memory):
        def kernel(y, ranks, x, FAULT):
            y.copy_(2 * x)
            first_written = 1 if FAULT == 2 else 0
            ranks[first_written:] = 7
            if FAULT == 1:
                y[5] = 3
            if FAULT == 3:
                x[9] = 3

        def args(rng):
            outputs = {"y": ktui.Output(self.COUNT, "bfloat16"), "ranks": ktui.Output(99, "int32")}
            return outputs | {"x": rng.random(self.COUNT).astype(ml_dtypes.bfloat16)}

        def reference(x):
            return {"y": 2 * x.astype(float), "ranks": np.full(99, 7)}

        kernel = ktui.Python(kernel, "torch", "cpu")
        return Harness(ktui.Problem(kernel, {"FAULT": range(4)}, args, reference=reference))

    def test_a_passing_one_moves_no_array(self, harness, memory):
        assert harness.measure(FAULT=0).metrics["repeatable"] == 1
        memory.moved_bytes = 0
        assert harness.measure(FAULT=0).samples_ms
        assert memory.moved_bytes == 0

    def test_a_released_runner_holds_no_buffer_and_still_serves(self, harness, memory):
        assert harness.measure(FAULT=0).samples_ms
        assert memory.holds_arrays()
        harness.runner.release()
        assert not memory.holds_arrays()
        assert harness.measure(FAULT=0).samples_ms
        assert "values wrong" in harness.measure(FAULT=1).reason

    @pytest.mark.parametrize(
        "fault, reason, moved_bytes",
        [
            (1, "y: 1 of 65,536 values wrong; first at y[5]", 2 * COUNT),
            (2, "ranks: 1 of 99 values never written", 4 * 99),
            (3, "changed the input x; 1 value, first x[9]", 2 * COUNT),
        ],
    )
    def test_a_failing_one_downloads_only_the_array_at_fault(
        self, harness, memory, fault, reason, moved_bytes
    ):
        assert harness.measure(FAULT=0).samples_ms
        memory.moved_bytes = 0
        assert harness.measure(FAULT=fault).reason.startswith(reason)
        assert memory.moved_bytes == moved_bytes

    def test_the_host_takes_over_when_the_library_runs_out_of_memory(
        self, harness, memory, monkeypatch, capsys
    ):
        def refuse(*_):
            raise RuntimeError("CUDA out of memory.\nadvice")

        monkeypatch.setattr(memory.library, "isfinite", refuse)
        assert harness.measure(FAULT=0).samples_ms
        assert "values wrong" in harness.measure(FAULT=1).reason
        assert capsys.readouterr().err.count("checked on the host") == 1
