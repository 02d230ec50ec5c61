"""Plain `@triton.jit` launches, from their capture to their winners."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import ktui
from ktui.bench.loading.problem_source import read_problem
from ktui.formats.export import export
from tests import support

PROGRAMS = Path(__file__).with_name("programs")
EXAMPLE = Path(__file__).parents[2] / "examples" / "triton_program.py"
QUICK = ("--samples=3", "--final-samples=3", "--finalists=2")


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def capture(folder, program):
    done = support.ktui("capture", "-o", folder, "--json", "--", sys.executable, program)
    return json.loads(done.stdout)["kernels"]


@pytest.mark.slow
def test_a_launch_returns_the_binary_that_the_program_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    command = [sys.executable, PROGRAMS / "plain_binaries.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_of_many_launches_counts_towards_its_own_key(tmp_path):
    kernels = {kernel["plain"]: kernel for kernel in capture(tmp_path, PROGRAMS / "repeating.py")}
    assert kernels[False]["shapes"] == [{"n": 64, "dtype": "float32", "weight": 3000}]
    plain = kernels[True]
    weights = {(key["tensor_bytes"], key["given_BLOCK"]): key["weight"] for key in plain["shapes"]}
    assert weights == {(512, 16): 3000, (4096, 128): 3}

    problem, _ = read_problem(Path(plain["problem"]))
    assert list(problem.knobs) == ["BLOCK", "num_warps", "num_stages"], "the grid ignores ROW"
    assert problem.knobs["BLOCK"] == [4, 8, 16, 32, 64, 128]
    assert list(problem.rules) == ["BLOCK <= given_BLOCK"], "its accesses have no mask"


@pytest.mark.slow
def test_a_plain_kernel_is_tuned_and_verified_and_keeps_its_tile_without_approval(tmp_path):
    kernels = {kernel["name"]: kernel for kernel in capture(tmp_path, EXAMPLE)}
    plain = {name for name, kernel in kernels.items() if kernel["plain"]}
    assert (len(kernels), plain) == (4, {"rms_norm", "add"})
    assert list(read_problem(tmp_path / "rms_norm.py")[0].knobs) == ["num_warps", "num_stages"]

    problem = tmp_path / "add.py"
    text = problem.read_text().replace("[1, 2, 4, 8, 16]", "[4]")
    problem.write_text(text.replace("[64, 128, 256, 512, 1024]", "[256, 1024]"))
    support.ktui("run", problem, *QUICK)
    study = ktui.Study(problem)
    assert [trial.ok for trial in study.state.revision.trials] == [True, True]
    [winner] = json.loads(export(study.state))["winners"]
    assert winner["config"]["BLOCK"] == 256

    verified = support.ktui("verify", problem, "--json", "--", sys.executable, EXAMPLE)
    [add] = json.loads(verified.stdout)["kernels"]
    assert (add["compared"], add["mismatches"]) == (2, 0)
