"""How scripts/test_gpu.sh records its parts. environments.py, beside this, runs it from a pack."""

import dataclasses
import json
import time
from importlib.util import find_spec

import pytest

from benchmarks.gpu import Failed, triton_path
from benchmarks.gpu import __main__ as runner
from benchmarks.gpu.steps import STEPS, Part
from ktui.devices.cuda.find_tools import toolkit_program
from tests import fake_gpu
from tests.support import ROOT, need

PARTS = [part for parts in STEPS.values() for part in parts]


def test_every_file_of_gpu_tests_is_in_one_step_and_faults_come_last():
    files = sorted(part.name for part in PARTS if part.name.startswith("tests/"))
    assert files == sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tests/gpu/test_*.py"))
    assert {"cuda contract", "tests/gpu/test_faults.py"} <= {
        part.name for part in [*STEPS.values()][-1]
    }


@pytest.mark.parametrize(
    ("body", "limit_s", "status", "reason"),
    [
        ("print('a figure')", 60, "passed", ""),
        ("assert False", 60, "failed", "test_it"),
        ("import pytest; pytest.skip('needs nvcc')", 60, "not run", "needs nvcc"),
        ("import time; time.sleep(60)", 1, "failed", ""),
    ],
)
def test_only_a_test_that_ran_and_passed_counts_as_passed(tmp_path, body, limit_s, status, reason):
    (file := tmp_path / "test_one.py").write_text(f"def test_it():\n    {body}\n")
    result = runner.run_part(Part("one", "suite.run", (str(file),)), [], limit_s)
    assert result["status"] == status and reason in result.get("reason", "")
    assert ("a figure" in result.get("printed", [])) == (status == "passed")


def test_steps_add_to_one_file_until_the_gpu_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "ROOT", tmp_path)
    monkeypatch.setenv("OUT", str(tmp_path / "out"))

    def passed_after(step, gpu):
        monkeypatch.setattr(runner.machine, "conditions", lambda: {"gpu": gpu})
        runner.Results(afresh=False).record(step, STEPS[step][0], {"status": "passed"})
        steps = json.loads((tmp_path / "out" / runner.NAME).read_text())["steps"]
        return [
            name
            for name, parts in steps.items()
            for part in parts.values()
            if part["status"] == "passed"
        ]

    assert passed_after("doctor", "A") == ["doctor"]
    assert passed_after("tools", "A") == ["doctor", "tools"]
    assert passed_after("faults", "B") == ["faults"]


def test_torch_has_an_operation_for_every_example():
    need(find_spec("torch"), "needs torch")
    from benchmarks.gpu.vendor import OPERATIONS

    for name in (part.name for part in PARTS if part.function == "figures.winner"):
        shape = (
            {"N": 8}
            if "affine" in name
            else {"M": 4, "N": 8} | ({"K": 2} if "mm" in name or "mul" in name else {})
        )
        assert OPERATIONS[name][1]("cpu", **shape)().shape == ((4, 8) if "M" in shape else (8,))


@pytest.mark.slow
@pytest.mark.parametrize("part", STEPS["triton"], ids=lambda part: part.name)
def test_the_triton_step_passes_under_the_interpreter(part, monkeypatch):
    need(find_spec("torch") and find_spec("triton"), "needs torch and triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    result = runner.run_part(dataclasses.replace(part, framework=""), [], 300)
    assert result["status"] == "passed", result
    assert {kernel["timing_source"] for kernel in result["kernels"].values()} == {"emulated"}
    assert all(kernel["compared"] >= 3 for kernel in result["verified"]["kernels"])


def test_the_triton_step_fails_where_a_winner_did_not_run():
    tuned = {"scale": {"config": {"BLOCK": 64}}}
    verified = {"kernels": [{"name": "scale", "compared": 1, "left_out": {}}]}
    with pytest.raises(Failed, match="and its winner is"):
        triton_path._require_winners_ran(tuned, verified, {"scale": {"BLOCK": 32}})


@pytest.mark.slow
def test_the_step_beside_triton_passes_under_the_interpreter(monkeypatch):
    need(find_spec("torch") and find_spec("triton"), "needs torch and triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    result = runner.run_part(Part("projection", "beside_triton.run", ("projection",)), [], 300)
    assert result["status"] == "passed", result
    assert result["kernels"]["project"]["triton"]["configs"] == 2
    assert 0 < result["triton_autotuning_s"] < result["triton_s"]
    assert 0 < result["ktui_reached_tritons_speed_s"] < result["ktui_s"]


@pytest.mark.slow
def test_the_step_beside_kernel_tuner_passes_on_the_test_gpu(monkeypatch):
    need(find_spec("kernel_tuner") and toolkit_program("nvcc"), "needs kernel_tuner and nvcc")
    fake_gpu.attach(monkeypatch)
    monkeypatch.setenv("KTUI_EMULATED", "1")
    result = runner.run_part(STEPS["beside-kernel-tuner"][0], [], 300)
    assert result["status"] == "passed", result
    for tuner in ("ktui", "kernel_tuner"):
        assert result[tuner]["trials"] == 4 and result[tuner]["winner_ms"] > 0


def test_torchs_profiler_gives_the_kernels_duration_and_not_the_flushs(monkeypatch):
    need(find_spec("torch"), "needs torch")
    import torch

    from benchmarks.gpu import cupti

    monkeypatch.setattr(cupti, "LAUNCHES", 3)
    monkeypatch.setattr(cupti, "FLUSH_BYTES", 1)
    x = torch.ones(8)

    def launch():
        with torch.profiler.record_function("kernel"):
            time.sleep(0.01)
            x.neg_()

    assert cupti._median_duration_us(launch, is_cold=True, device="cpu") >= 10_000
