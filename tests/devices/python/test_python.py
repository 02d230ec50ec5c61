import dataclasses
import math
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

import ktui
from ktui.bench.protocol import InputSpec, Timing
from ktui.core.device_info import Baseline
from ktui.devices.protocol import KernelFailure
from ktui.devices.python.failures import as_failure
from ktui.devices.python.frameworks import open_framework
from tests import support
from tests.devices.contract.harness import Harness
from tests.support import need


def doubling(function, extra=(), **options):
    return ktui.Problem(
        kernel=ktui.Python(function, **options),
        space={"K": [1, 2]},
        shapes=[{"size": 6}],
        args=lambda rng, size: {
            "out": ktui.Output((2, 3)),
            "x": np.float32(rng.random((2, 3))),
            **dict(extra),
        },
        reference=lambda x: {"out": 2 * x},
    )


def in_order(a, b, K):
    a[...] = 2 * b


def by_name(x, size, out, K):
    out[...] = x * size / 3


@pytest.mark.parametrize(
    "function",
    [
        in_order,
        by_name,
        lambda x, K: 2 * x,
        lambda x, K: (2 * x,),
        lambda out, x, K: {"out": 2 * x},
        lambda out, x, **knobs: np.multiply(x, 2 * knobs["K"], out=out),
    ],
)
def test_ways_to_take_arguments_and_give_results(function):
    timing = Harness(doubling(function)).measure(K=1)
    assert isinstance(timing, Timing), timing
    assert timing.metrics["max_abs_error"] < 1e-6


def test_returned_results_are_checked():
    harness = Harness(doubling(lambda x, K: 3 * x if K == 1 else x.T))
    assert "values wrong" in harness.measure(K=1).reason
    assert "wrong shape for out; (3, 2), not (2, 3)" in harness.measure(K=2).reason


def test_an_ignored_result_is_explained(capsys):
    assert "never written" in Harness(doubling(lambda out, x, K: 2 * x)).measure(K=1).reason
    assert "out[...] = result" in capsys.readouterr().out


def test_plain_python_values_pass_through():
    def kernel(out, x, factor, label, K):
        out[...] = x * factor * {"one": 1}[label]

    assert isinstance(Harness(doubling(kernel, {"factor": 2, "label": "one"})).measure(K=1), Timing)


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        (doubling(lambda out, x: None), "knob K has no effect"),
        (
            doubling(lambda out, x, y, z, K: None),
            r"Cannot call <lambda>\(out, x, y, z, K\) with \(out, x, K=...\)",
        ),
        (doubling(lambda x, K: {"uot": x}), "Did you mean out"),
        (doubling("in_order"), "the function itself"),
        (doubling(in_order, framework="pytorch"), "Did you mean torch"),
        (doubling(in_order, device="gpu"), "no device 'gpu'"),
        (doubling(in_order, device="cuda"), "framework='torch'"),
    ],
)
def test_mistakes_in_the_problem_are_bad_input(problem, words):
    with pytest.raises(ktui.InputError, match=words):
        Harness(problem).measure(K=1)


def test_a_missing_device_is_bad_input():
    with pytest.raises(ktui.InputError, match="choose from 0"):
        Harness(doubling(in_order), "3")


@pytest.mark.parametrize(
    ("framework", "command"), [("torch", "pip install torch"), ("cupy", "pip install cupy-cuda")]
)
def test_a_missing_framework_names_its_install_command(framework, command, monkeypatch):
    monkeypatch.setitem(sys.modules, framework, None)
    with pytest.raises(ktui.InputError, match=command):
        Harness(doubling(in_order, framework=framework))


def test_an_exception_fails_the_trial_with_only_the_users_traceback():
    def kernel(out, x, K):
        assert K == 1, "K is too large\nby far"
        sys.exit(3)

    harness = Harness(doubling(kernel))
    failure = harness.measure(K=2)
    assert (failure.status, failure.reason, failure.fatal) == (
        "launch_error",
        "AssertionError: K is too large",
        False,
    )
    assert "in kernel" in failure.log
    assert failure.log.count('  File "') == 1
    assert harness.measure(K=1).reason == "SystemExit: 3"


def test_an_error_that_outlasts_the_call_is_a_fatal_crash():
    def fault():
        raise RuntimeError("CUDA error: an illegal memory access was encountered\nadvice")

    with pytest.raises(KernelFailure) as caught, as_failure(wait=fault):
        fault()
    assert (caught.value.status, caught.value.fatal) == ("crash", True)
    assert (
        caught.value.reason == "RuntimeError: CUDA error: an illegal memory access was encountered"
    )


def test_only_kernels_that_use_an_emulator_are_labelled_emulated(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.delitem(sys.modules, "triton", raising=False)
    assert Harness(doubling(in_order)).info.timing == "measured"


def test_the_first_call_may_outlast_the_launch_timeout_and_is_not_timed(tmp_path):
    (tmp_path / "slow.py").write_text("""
import functools, time
import ktui

@functools.cache
def compiled(K):
    time.sleep(1.5)

def kernel(out, K):
    compiled(K)
    out[...] = 1

problem = ktui.Problem(ktui.Python(kernel), {"K": [1]}, lambda rng: {"out": ktui.Output(4)})
""")
    study = ktui.tune(
        tmp_path / "slow.py", study=tmp_path / "study", timeout_s=1.0, samples=3, final_samples=3
    )
    (trial,) = study.trials().itertuples()
    assert trial.status == "ok"
    assert trial.p95_ms < 1000


class TestTorch:
    @pytest.fixture
    def torch(self):
        need(find_spec("torch"), "needs torch")
        import torch

        return torch

    def test_bfloat16_tensors_and_a_returned_one_that_needs_gradients(self, torch):
        import ml_dtypes

        def kernel(x, K):
            assert x.dtype == torch.bfloat16
            return x.clone().requires_grad_() * 2

        problem = ktui.Problem(
            ktui.Python(kernel, "torch"),
            {"K": [1]},
            lambda rng: {
                "out": ktui.Output(9, "bfloat16"),
                "x": rng.random(9).astype(ml_dtypes.bfloat16),
            },
            reference=lambda x: 2 * x.astype(np.float32),
        )
        assert Harness(problem).measure(K=1).metrics["max_abs_error"] == 0

    def test_asking_for_a_gpu_that_is_not_there(self, torch, monkeypatch):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
        with pytest.raises(ktui.InputError, match="finds no GPU"):
            Harness(doubling(in_order, framework="torch", device="cuda"))

    def test_a_gpu_that_is_counted_but_does_not_open(self, torch, monkeypatch):
        def refuse(index):
            raise RuntimeError("The NVIDIA driver on your system is too old.\nadvice")

        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "set_device", refuse)
        with pytest.raises(ktui.DeviceError, match=r"torch cannot open GPU 0: .* too old\. Look"):
            Harness(doubling(in_order, framework="torch"))

    def test_a_gpu_sample_flushes_then_spins_then_times_only_the_call(self, torch, monkeypatch):
        """Real tensors on the host, with stand-ins for torch.cuda: this checks the order of work,
        and no GPU.
        """
        steps = []
        facts = SimpleNamespace(
            name="G", major=8, minor=0, multi_processor_count=1, total_memory=0, L2_cache_size=64
        )
        stand_ins = {
            "device_count": lambda: 1,
            "set_device": lambda index: None,
            "mem_get_info": lambda: (2**30, 2**30),
            "get_device_properties": lambda index: facts,
            "synchronize": lambda: steps.append("wait"),
            "_sleep": lambda cycles: steps.append("spin"),
            "Event": lambda **_: SimpleNamespace(
                record=lambda: steps.append("event"),
                query=lambda: False,
                elapsed_time=lambda end: 0.0625,
            ),
        }
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        for name in ("zeros", "tensor"):
            real = getattr(torch, name)
            monkeypatch.setattr(torch, name, lambda *a, device, real=real, **k: real(*a, **k))
        assert Harness(doubling(in_order, framework="torch")).measure(K=1).samples_ms == {
            "id": [0.0625] * 3
        }

        problem = dataclasses.replace(
            doubling(in_order, framework="torch"), baseline=lambda x: x.square()
        )
        assert Harness(problem).runner.baseline(InputSpec({"size": 6})) == Baseline(
            0.0625, "PyTorch's GPU events"
        )

        gpu = open_framework("torch", "cuda", 0, cold=True)
        monkeypatch.setattr("ktui.devices.cuda.timing.batched_samples.SAMPLE_S", math.inf)
        timer = gpu.timer(
            lambda: steps.append("stale" if gpu._flush.read(0, 128).any() else "call")
        )
        for launches in (1, 3):
            steps.clear()
            timer(lambda: gpu._flush.fill(0, 128, 1))
            assert steps == ["spin", "event", "call", "event"] * launches + ["wait"]


class TestTriton:
    """Triton's real compiler, which needs no GPU once it is told the target."""

    @pytest.fixture
    def compile_for_gpu(self, tmp_path, monkeypatch):
        need(find_spec("triton") and find_spec("torch"), "needs torch and triton")
        monkeypatch.setenv("TRITON_INTERPRET", "0")
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
        import triton
        from triton.backends.compiler import GPUTarget

        def build(kernel, signature, **constants):
            source = triton.compiler.ASTSource(
                kernel, signature | dict.fromkeys(constants, "constexpr"), constants
            )
            return triton.compile(source, target=GPUTarget("cuda", 80, 32))

        return build

    @pytest.fixture
    def matmul(self, compile_for_gpu):
        import runpy

        kernel = runpy.run_path(str(support.ROOT / "examples/matmul_triton.py"))["matmul_kernel"]
        signature = {"C": "*fp16", "A": "*fp16", "B": "*fp16", "M": "i32", "N": "i32"}
        return lambda **knobs: compile_for_gpu(kernel, signature, K=256, **knobs)

    def test_the_example_compiles_to_tensor_core_instructions(self, matmul):
        assert "mma.sync" in matmul(BM=32, BN=32, BK=32).asm["ptx"]

    def test_a_refused_schedule_is_a_compile_error(self, matmul):
        with pytest.raises(KernelFailure) as caught, as_failure(lambda: None):
            matmul(BM=48, BN=32, BK=32)
        assert caught.value.status == "compile_error"
        assert "power of 2" in caught.value.reason
        assert "tl.arange(0, BM)" in caught.value.log

    def test_too_much_shared_memory_is_a_launch_error(self, compile_for_gpu):
        from triton.runtime.errors import OutOfResources

        with pytest.raises(KernelFailure) as caught, as_failure(lambda: None):
            raise OutOfResources(196608, 101376, "shared memory")
        assert caught.value.status == "launch_error"
        assert "shared memory, Required: 196608, Hardware limit: 101376" in caught.value.reason
