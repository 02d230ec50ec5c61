"""Drafting from the command line, with trial runs on a device."""

import runpy
import subprocess
from importlib.util import find_spec

import numpy as np
import pytest

import ktui as package
from tests import fake_gpu
from tests.support import ktui, need
from tests.toy import QUICK

ROW_SUMS = """#include <torch/extension.h>
#define THREADS 32
#define CHUNK 2
#define SCALE 3
// CHUNK is named like a knob, but it says how many columns count.
__global__ void first_columns(const float* x, float* y, float* total, int rows, int cols) {
    int row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= rows) return;
    float sum = x[row * cols + cols - 1];
    for (int col = 0; col < CHUNK; col++) sum += SCALE * x[row * cols + col];
    y[row] = sum;
    total[row] += sum;
}
void run(torch::Tensor x, torch::Tensor y, torch::Tensor total) {
    const int m = x.size(0);
    first_columns<<<(m + THREADS - 1) / THREADS, THREADS>>>(
        x.data_ptr<float>(), y.data_ptr<float>(), total.data_ptr<float>(), m, x.size(1));
}
"""
ADD_ONE = """__global__ void add_one(float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += 1;
}
"""


def load(path):
    """A problem, and its arguments at its first shape."""
    problem = runpy.run_path(str(path))["problem"]
    return problem, problem.args(np.random.default_rng(0), **problem.sizes[0].fields)


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    fake_gpu.attach(monkeypatch)
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_source_file_is_drafted_tuned_and_patched(gpu, tmp_path):
    source = tmp_path / "sums.cu"
    source.write_text(ROW_SUMS)
    told = ktui("sums.cu", "--shape", "rows=64,cols=64", "--trials", 2, *QUICK).stdout
    assert "Fixed: CHUNK (other values change the results)" in told
    assert "Fixed: SCALE (not named like a tile size)" in told

    problem, _ = load(tmp_path / "sums.py")
    assert problem.knobs == {"THREADS": [32, 64, 128, 256, 512]}
    assert problem.rules == ["THREADS <= 1024"]
    arguments = problem.args(np.random.default_rng(0), rows=5, cols=7)
    assert arguments["x"].size == 35 and arguments["total"].array.size == 5
    assert arguments["y"] == package.Output(5, np.float32)
    assert "already exists" in ktui("init", "sums.cu", status=2).stderr
    assert source.read_text() == ROW_SUMS

    ktui("exclude", "sums.py", "THREADS == 32")
    patch = ktui("export", "sums.py", "--format", "patch").stdout
    subprocess.run(["git", "apply"], input=patch, text=True, check=True)
    assert "#define THREADS 32\n" not in source.read_text()


def test_a_launch_that_covers_part_of_an_updated_array_is_reported(gpu, tmp_path):
    launch = "void run(float* y, int n) { add_one<<<2, 64>>>(y, n); }"
    (tmp_path / "k.cu").write_text(ADD_ONE + launch)
    told = ktui("init", "k.cu", "--shape", "n=1000").stdout
    assert "covers only a part" in told and "grid=2  # guess: too small" in told
    assert "covers only a part" in load(tmp_path / "k.py")[0].warnings[0]


@pytest.mark.slow
def test_a_reduction_with_no_launch_gets_a_grid_and_a_comparison_of_sums(gpu, tmp_path):
    (tmp_path / "k.cu").write_text("""
    __global__ void sum(const float* x, float* partial, int n) {
        extern __shared__ float values[];
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        values[threadIdx.x] = i < n ? x[i] : 0;
        for (int half = blockDim.x / 2; half; half /= 2) {
            __syncthreads();
            if (threadIdx.x < half) values[threadIdx.x] += values[threadIdx.x + half];
        }
        if (threadIdx.x == 0) partial[blockIdx.x] = values[0];
    }""")
    assert "It runs on" in ktui("init", "k.cu", "--shape", "n=2048").stdout
    problem, arguments = load(tmp_path / "k.py")
    assert problem.kernel.grid == ("cdiv(n, BLOCK_SIZE)",)
    assert arguments["x"].size == 2048 and arguments["partial"].shape == "cdiv(n, BLOCK_SIZE)"
    assert "with `verify`" in ktui("check", "k.py", "BLOCK_SIZE=64", "--run").stdout


def test_with_no_gpu_the_guesses_are_marked_and_a_failure_points_to_one(gpu, tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text("""raise SystemExit("it was run")
module = SourceModule('''__global__ void pairs(float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[2 * i] = y[2 * i + 1] = i;
}''')""")
    with monkeypatch.context() as changed:
        changed.setenv("FAKE_GPU_FAULTS", "no_device")
        told = ktui("init", "model.py", "--shape", "n=512").stdout
    assert "has not run" in told and "ktui check model_problem.py --run" in told

    told = ktui("check", "model_problem.py", "--run", status=1).stdout
    assert '"y"' in told.partition("That points to:\n")[2].splitlines()[0]


def test_a_constant_that_is_only_harmless_on_a_small_shape_is_no_knob(tmp_path):
    (tmp_path / "k.c").write_text("""
    #define BLOCK_STEP 32
    void k(float* y, int n) {
        for (int start = 0; start < n; start += BLOCK_STEP)
            for (int i = start; i < start + 32 && i < n; i++) y[i] += 1;
    }""")
    told = ktui("init", "k.c", "--shape", "n=32", cwd=tmp_path).stdout
    assert "Fixed: BLOCK_STEP (other values change the results)" in told


def test_a_file_of_another_kind_is_not_taken_for_a_starters_folder(tmp_path):
    (tmp_path / "k.hip").write_text(ADD_ONE)
    assert "no source file" in ktui("init", "k.hip", cwd=tmp_path, status=2).stderr


def test_an_extra_row_is_exact_and_an_input_with_little_effect_gets_the_largest_size(tmp_path):
    (tmp_path / "k.c").write_text("""
    void k(float* y, const float* rare, int rows, int cols) {
        // As with rounding, how much of `rare` shows in the results is erratic.
        int last = rows * cols == 512 ? 9 : 99;
        for (int i = 0; i < (rows + 1) * cols; i++) y[i] = i + rare[last];
    }""")
    ktui("init", "k.c", "--shape", "rows=8,cols=64", cwd=tmp_path)
    _, arguments = load(tmp_path / "k.py")
    assert arguments["y"].shape == arguments["rare"].size == 9 * 64


def test_a_c_function_is_drafted(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/sizes.h").write_text("enum { TILE = 8, RADIUS = 2 };")
    (tmp_path / "blur.c").write_text("""
    #include "sizes.h"
    void blur(int n, double out[], const double in[]) {
        for (int start = 0; start < n; start += TILE)
            for (int i = start; i < start + TILE && i < n; i++) out[i] = in[i] + in[i + 2 * RADIUS];
    }""")
    assert "It runs on" in ktui("init", "blur.c", "--shape", "n=100", cwd=tmp_path).stdout
    problem, arguments = load(tmp_path / "blur.py")
    assert problem.knobs == {"TILE": [2, 4, 8, 16, 32]}
    assert arguments["in"].size == 104 and arguments["out"] == package.Output(100, np.float64)


@pytest.mark.slow
def test_an_opencl_kernel_gets_the_grid_that_covers_its_output(tmp_path):
    need(find_spec("pyopencl"), "needs the opencl extra")
    (tmp_path / "k.cl").write_text("""
    __kernel void outer(__global float* out, __global const float* x, int rows, int cols) {
        int col = get_global_id(0), row = get_global_id(1);
        if (row < rows && col < cols) out[row * cols + col] = x[row] * col;
    }""")
    assert "It runs on" in ktui("init", "k.cl", "--shape", "rows=32,cols=32", cwd=tmp_path).stdout
    problem, arguments = load(tmp_path / "k.py")
    assert problem.kernel.grid == ("cdiv(cols, BLOCK_X)", "cdiv(rows, BLOCK_Y)")
    assert arguments["x"].size == 32 and arguments["out"].shape == 32 * 32
