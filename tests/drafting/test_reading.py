"""What a draft takes from the source and the compiler, with no device."""

from importlib.util import find_spec

import pytest

from ktui.core.errors import InputError
from ktui.devices.cuda.limits import nominal_device
from ktui.drafting.draft import Geometry, Role, Route
from ktui.drafting.drafter import Request, draft_problem
from ktui.drafting.files import draft_path, holds_kernel
from ktui.drafting.guesses import marked_guesses, suspects
from ktui.drafting.reading.first_draft import add_python_placeholders, read_kernel
from ktui.drafting.reading.kernels import find_kernel
from ktui.drafting.reading.launch_guesses import plausible_launches
from ktui.drafting.reading.source_reader import SourceReader
from ktui.drafting.space import name_block_sizes
from tests.support import need

SCALE = """
#define UP(a, b) (((a) + (b) - 1) / (b))
__global__ void scale(float* y, const float* x, int rows, int cols) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < rows * cols) y[i] = 2 * x[i];
}
"""
LAUNCHES = {
    "scale<<<(r * c + 255) / 256, 256>>>(y, x, r, c);": (
        "BLOCK_SIZE",
        "cdiv(rows * cols, BLOCK_SIZE)",
    ),
    "int threads = 128; scale<<<(r - 1) / threads + 1, threads>>>(y, x, r, c);": (
        "threads",
        "cdiv(rows, threads)",
    ),
    "dim3 b(32, 8), g(UP(c, b.x), (int)ceil(r / (float)b.y)); scale<<<g, b>>>(y, x, r, c);": (
        "BLOCK_X, BLOCK_Y",
        "cdiv(cols, BLOCK_X), cdiv(rows, BLOCK_Y)",
    ),
    "dim3 g; g.y = r; scale << <g, std::min(c, 64), 0, s>> >(y, x, r, c);": (
        "min(cols, BLOCK_SIZE)",
        "1, rows",
    ),
    "auto m = t.size(0); scale<<<m, 64>>>(t.data_ptr<float>(), x, t.size(0), t.size(1));": (
        "BLOCK_SIZE",
        "rows",
    ),
    "const int t = 32; dim3 b(t), g(UP(r, t)); scale<<<g, b>>>(y, x, r, c);": (
        "t",
        "cdiv(rows, t)",
    ),
    "scale<<<best_grid(r, s), 64>>>(y, x, r, c);": ("BLOCK_SIZE", ""),
    "r = r * r; scale<<<r > 9 ? 1 : 2, 64>>>(y, x, r, c);": ("BLOCK_SIZE", ""),
}


def first_draft(path, text, wanted="", **shape):
    path.write_text(text)
    reader = SourceReader(find_kernel(path, wanted, []), shape)
    add_python_placeholders(reader)
    read_kernel(reader, wanted, nominal_device("sm_80"))
    name_block_sizes(reader.draft)
    return reader.draft


@pytest.mark.parametrize("launch", LAUNCHES)
def test_a_launch_becomes_expressions_of_knobs_and_fields(tmp_path, launch):
    host = f"void run(float* y, float* x, int r, int c) {{ {launch} }}"
    geometry = first_draft(tmp_path / "k.cu", SCALE + host, rows=8, cols=64).geometry
    assert (", ".join(geometry.block), ", ".join(geometry.grid)) == LAUNCHES[launch]


def test_constants_are_sorted_and_types_come_from_the_compiler(tmp_path):
    text = """
    #ifndef TAPS
    #error "define TAPS"
    #endif
    #define N (1 << 10)
    #define MAX_STEPS 50
    #define OTHER_TILE 4
    typedef double real;
    namespace lib {
    constexpr int kUnroll = 2;
    __constant__ float weights[MAX_STEPS];
    template <typename T, int ITEMS, bool FAST = true>
    __global__ void step(T* y, const real* x, size_t count, float eps) {
        for (int i = 0; i < N; i += kUnroll * ITEMS * VEC) y[i] = x[count] * weights[MAX_STEPS - 1];
    }
    void run() { const int PER_THREAD = 4; step<float, PER_THREAD><<<1, 1>>>(y, x, 7, 1e-3f); }
    }"""
    draft = first_draft(tmp_path / "k.cu", text, n=64, TAPS=3)
    assert draft.function == "lib::step<float, PER_THREAD, true>"
    assert draft.values == {"N": 64, "TAPS": 3, "count": 7, "kUnroll": 2, "PER_THREAD": 4, "VEC": 4}
    assert set(draft.routed(Route.OVERRIDE)) == {"N", "kUnroll", "PER_THREAD"}
    assert draft.routed(Route.DEFINE) == ["TAPS", "VEC"] and draft.knobs["VEC"].guess
    assert list(draft.fixed) == ["MAX_STEPS"]
    assert [(each.dtype, each.role, each.expression) for each in draft.arguments] == [
        ("float32", Role.OUTPUT, ""),
        ("float64", Role.INPUT, ""),
        ("uint64", Role.SCALAR, "count"),
        ("float32", Role.SCALAR, "0.001"),
        ("float32", Role.CONSTANT, "50"),
    ]


@pytest.mark.parametrize(
    "call",
    [
        'f = SourceModule(CODE).get_function("fill")\n'
        "f(y, np.int32(size), block=(THREADS, 1, 1), grid=(-(-size // THREADS), 1))",
        'f = cp.RawKernel(CODE, "fill")\nf((math.ceil(size / THREADS),), (THREADS,), (y, size))',
    ],
)
def test_a_python_file_gives_its_string_and_its_launch_without_running(tmp_path, call):
    text = f"""
raise SystemExit("it was run")
THREADS = 128
LANES = 2
size = 5000
CODE = '''__global__ void fill(float%d* y, int n) {{
    int i = blockIdx.x * %d + threadIdx.x;
    if (i < n) y[i].x = 1;
}}''' % (LANES, THREADS)
{call}
"""
    draft = first_draft(tmp_path / "model.py", text)
    assert draft.values == {"n": 5000, "THREADS": 128}
    assert (draft.geometry.block, draft.geometry.grid) == (("THREADS",), ("cdiv(n, THREADS)",))


@pytest.mark.parametrize(
    ("name", "text", "wanted", "words"),
    [
        ("k.cu", "int main() {} // __global__ void k() {}", "", "defines no __global__ function"),
        ("k.cu", SCALE + "__global__ void b() {}", "", "2 kernels: scale, b. Choose one"),
        ("k.cu", SCALE, "scael", "Did you mean scale?"),
        ("k.c", "void k(float* y) {\n y[0] = oops; }", "", "does not compile: k.c:2"),
        ("k.c", '#include "gone.h"\nvoid k(float* y) {}', "", "give its folder with -I"),
        ("k.c", "void k(float** rows) {}", "", "rows of k is an array of pointers"),
        ("k.cu", "__global__ void k(at::PackedTensorAccessor32<float, 2> x) {}", "", "accessors"),
        ("k.py", "print('hello')", "", "holds no CUDA or OpenCL kernel"),
    ],
)
def test_an_unfit_source_gets_its_cause_and_the_next_step(tmp_path, name, text, wanted, words):
    source = tmp_path / name
    source.write_text(text)
    with pytest.raises(InputError) as error:
        draft_problem(Request(source, wanted, {}, []), tmp_path / "draft.py", print)
    assert words in str(error.value)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("side", "knob"),
    [("SETTINGS['tile']", "tile"), ("self.block_size", "self_block_size")],
)
def test_a_blocks_side_may_be_an_entry_or_an_attribute(tmp_path, side, knob):
    text = f"""
SETTINGS = {{'tile': 16}}
CODE = '__global__ void k(float* y) {{ y[threadIdx.y * %(tile)d + threadIdx.x] = 1; }}' % SETTINGS
SourceModule(CODE).get_function("k")(y, block=({side}, {side}, 1))
"""
    draft = first_draft(tmp_path / "model.py", text)
    assert draft.geometry.block == (knob, knob) and draft.knobs[knob].value == 16


def test_one_block_that_strides_over_its_work_is_not_tied_to_the_size(tmp_path):
    text = """__global__ void k(float* y, int n) {
        for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = i;
    }"""
    draft = first_draft(tmp_path / "k.cu", text, n=512)
    launches = plausible_launches(draft, find_kernel(tmp_path / "k.cu", "", []))
    assert launches == [Geometry(("256",), ("1",))]


def test_a_size_must_be_a_whole_number(tmp_path):
    with pytest.raises(InputError, match="rows=many, but that parameter takes a whole number"):
        first_draft(tmp_path / "k.cu", SCALE, rows="many")


def test_pycudas_own_headers_are_found(tmp_path):
    need(find_spec("pycuda"), "needs PyCUDA")
    text = """#include <pycuda-complex.hpp>
    __global__ void k(pycuda::complex<double>* y) { y[threadIdx.x] *= 2.0; }"""
    assert first_draft(tmp_path / "k.cu", text).arguments[0].dtype == "float64"


def test_a_square_tile_with_no_launch_gets_a_thread_for_each_element(tmp_path):
    text = """template <int BLOCK> __global__ void k(float* y, int n) {
        __shared__ float tile[BLOCK * BLOCK];
        y[(blockIdx.y * n + blockIdx.x) * BLOCK] = tile[threadIdx.x];
    }"""
    draft = first_draft(tmp_path / "k.cu", text, n=64)
    launches = plausible_launches(draft, find_kernel(tmp_path / "k.cu", "", []))
    assert draft.values["BLOCK"] == 16
    assert Geometry(("BLOCK * BLOCK",), ("cdiv(n, BLOCK)", "cdiv(n, BLOCK)")) in launches


def test_a_draft_never_takes_the_name_of_the_users_own_script(tmp_path):
    source = tmp_path / "k.cu"
    script = tmp_path / "k.py"
    assert draft_path(source) == script
    script.write_text(f"CODE = '''{SCALE}'''")
    assert draft_path(source) == draft_path(script) == tmp_path / "k_problem.py"
    assert holds_kernel(script)
    for line in ("# problem = Problem(...) from ktui", "import ktui; ktui.load_winners('k.json')"):
        script.write_text(f"{line}\nCODE = '''{SCALE}'''")
        assert draft_path(source) != script and holds_kernel(script)
    script.write_text(f"import os, ktui\nCODE = '''{SCALE}'''\nproblem = make(CODE)")
    assert draft_path(source) == script and not holds_kernel(script)


@pytest.mark.parametrize(
    ("reason", "changed_knobs", "subjects"),
    [
        ("y: 2 of 64 values never written; first at y[62]", [], ["y", "grid"]),
        ("wrote out of bounds, past the end of y; up to 3 elements away", [], ["y", "grid"]),
        ("changed the input x; 4 values, first x[0]; mark it", [], ["x"]),
        ("an illegal memory access", [], ["y", "x", "grid"]),
        ("y: 2 of 64 values wrong; first at y[62]", ["TILE"], ["TILE"]),
    ],
)
def test_a_failure_points_to_the_guesses_that_can_cause_it(reason, changed_knobs, subjects):
    text = """
        "y": ktui.Output(n, np.float32),  # guess: size
        "x": rng.random(n),  # guess: size
        "alpha": np.float32(0.5),  # guess: its value
        grid="n",  # guess: no launch
        "TILE": [8, 16],  # guess: free
    """
    found = suspects(marked_guesses(text), reason, changed_knobs)
    assert [guess.subject for guess in found] == subjects
