"""Patches that put a winner into the source. Real git applies each one."""

import subprocess

import pytest

import ktui
from ktui.core.device_info import DeviceInfo
from ktui.core.problem.shape import Shape
from ktui.core.schedule import schedule_id
from ktui.core.study import events
from ktui.core.study.state import StudyState
from ktui.devices.source.read_sources import read_program
from ktui.formats.export import applies, export, export_file
from tests.support import ktui as run_ktui
from tests.toy import QUICK


class Project:
    """A problem's folder, which is a subfolder of a git repository."""

    def __init__(self, root):
        subprocess.run(["git", "init", "-q", root], check=True)
        self.folder = root / "my kernels"
        self.folder.mkdir()

    def write(self, name, content):
        data = content if isinstance(content, bytes) else content.encode()
        (self.folder / name).write_bytes(data)

    def read(self, name):
        return (self.folder / name).read_bytes().decode(errors="surrogateescape")

    def study(self, kernel, *winners, default=None, rules=()):
        """A study in which the shapes n=64, n=128 and so on have these winners."""
        knobs = {name: list({config[name] for config in winners}) for name in winners[0]}
        shapes = [Shape({"n": 64 << index}) for index in range(len(winners))]
        problem = ktui.Problem(kernel, knobs, lambda rng: {}, shapes=shapes, folder=self.folder)
        log = [
            events.Opened(
                *(1, "key", "k", knobs, shapes, DeviceInfo(kernel.kind, "device")),
                path=str(self.folder / "p.py"),
                program=read_program(problem),
                default=default,
                rules=list(rules),
            )
        ]
        for shape, config in zip(shapes, winners, strict=True):
            log.append(events.Trial(schedule_id(config), shape.key, config, samples_ms=[1]))
        return StudyState(log)

    def apply(self, state, shape=None, where="."):
        """Apply the study's patch, and return its cautions as one text."""
        data, cautions = export_file(state, "patch", shape)
        subprocess.run(["git", "apply"], input=data, cwd=self.folder / where, check=True)
        return " ".join(cautions)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("#define K 16 // rows", 32, "#define K 32 // rows"),
        ("#define K (16)", 32, "#define K (32)"),
        ("#define K \\\n  (2 * 8)", 32, "#define K 32"),
        ("#define K", True, "#define K 1"),
        (
            "constexpr int J = 1, K = 4 * 4; /* K = 2 */",
            8,
            "constexpr int J = 1, K = 8; /* K = 2 */",
        ),
        ("static const float K = 2.f;", 4, "static const float K = 4.0f;"),
        ("constexpr bool K = false;", True, "constexpr bool K = true;"),
        ("enum { K = 2, J };", 4, "enum { K = 4, J };"),
        ("typedef float K;", "double", "typedef double K;"),
        ("using K = float;", "double", "using K = double;"),
    ],
)
def test_an_overridden_value_is_replaced_in_its_own_style(project, before, value, after):
    project.write("k.cpp", f"{before}\nvoid k() {{}}\n")
    project.apply(project.study(ktui.C("k.cpp", "k", overrides=["K"]), {"K": value}))
    assert project.read("k.cpp") == f"{after}\nvoid k() {{}}\n"


@pytest.mark.parametrize(
    "layout",
    [
        b"// a\r\n#ifndef K\r\n#define K %d\r\n#endif\r\n",
        b"\xef\xbb\xbf#ifndef K\n#define K %d\n#endif\n",
        b"#if !defined(K)\n#define K %d\n#endif",
        b"// \xe9\xe9\n#ifndef K\r\n#define K %d // \xbf\xe9\n#endif\x0c\n",
    ],
    ids=["CRLF", "BOM", "no final newline", "mixed line ends and not UTF-8"],
)
@pytest.mark.parametrize("name", ["my sizes.h", "größe.h"])
def test_a_default_in_a_header_is_replaced_and_every_other_byte_stays(project, layout, name):
    project.write(name, layout % 16)
    project.write("k.c", f'#include "{name}"\nint k() {{ return K; }}')
    assert project.apply(project.study(ktui.C("k.c", "k"), {"K": 32})) == ""
    assert (project.folder / name).read_bytes() == layout % 32


def test_a_macro_that_nothing_defines_is_added_below_the_librarys_headers(project):
    source = '#include <stdio.h>\r\nint main() { printf("%d", (int)sizeof(size) * n_items); }\r\n'
    project.write("k.c", source)
    project.apply(project.study(ktui.C("k.c", "main"), {"size": "short", "n_items": 4}))
    assert project.read("k.c").startswith("#include <stdio.h>\r\n#ifndef size\r\n")
    subprocess.run(["cc", "k.c"], cwd=project.folder, check=True)
    assert subprocess.check_output(project.folder / "a.out") == b"8"


TEMPLATE = "template <class T, int BM, int BN%s> __global__ void k(T* y) { y[BM] = BN; }\n"


@pytest.mark.parametrize(
    "host",
    [
        "void f() { const int M = %d, N = %d; dim3 b(M, N); k<float, M, N><<<n / M, b>>>(y); }",
        "const int BM = %d, BN = %d; void f() { k<float, BM, BN><<<n / BM, dim3(BM, BN)>>>(y); }",
        "#define M %d\nconstexpr int N = %d;\n"
        "void f() { dim3 b = dim3(M, N), g(n / b.x); k<float, M, N> <<< g, b >>> (y); }",
    ],
)
def test_a_templates_arguments_are_set_through_the_constants_that_the_launch_uses(project, host):
    project.write("k.cu", TEMPLATE % "" + host % (8, 8))
    kernel = ktui.Cuda("k.cu", "k<float, BM, BN>", block=["BM", "BN"], grid="n // BM")
    assert project.apply(project.study(kernel, {"BM": 32, "BN": 4})) == ""
    assert project.read("k.cu") == TEMPLATE % "" + host % (32, 4)


def test_a_templates_literal_and_default_arguments_are_set(project):
    host = "void f() { k<float, %d><<<1, 1>>>(y); k<int, 2><<<1, 1>>>(z); }"
    project.write("k.cu", TEMPLATE % " = 8" + host % 8)
    project.apply(project.study(ktui.Cuda("k.cu", "k<float, BM, BN>"), {"BM": 32, "BN": 4}))
    assert project.read("k.cu") == TEMPLATE % " = 4" + host % 32


KERNEL = "#define TILE 16\n__global__ void k() { int i = blockIdx.x * TILE; }\n"
TILED = {"function": "k", "block": ["TILE", "TILE"], "grid": "cdiv(n, TILE)"}


@pytest.mark.parametrize(
    "launch",
    [
        "k<<<4, dim3(16, 16)>>>();",
        "dim3 block(TILE, 4 * 4); k<<<n / TILE, block>>>();",
        "int blocks = (n + 15) / 16; k<<<blocks, dim3(TILE, TILE)>>>();",
    ],
)
def test_a_launch_that_does_not_follow_the_winner_stops_the_build(project, launch):
    project.write("k.cu", f"{KERNEL}void f() {{ {launch} }}\n")
    state = project.study(ktui.Cuda("k.cu", **TILED, overrides=["TILE"]), {"TILE": 8})
    said = project.apply(state)
    assert "block (8, 8), grid (cdiv(n, 8)). The launch at k.cu:3 does not follow TILE" in said
    assert project.read("k.cu").startswith("#error ktui: launch k for TILE=8")
    assert "#define TILE 8\n" in project.read("k.cu")


@pytest.mark.parametrize(
    "launch",
    [
        "const int threads = @; k<<<(n + threads - 1) / threads, threads>>>();",
        "int BLOCK = @; k<<<(n + BLOCK - 1) / BLOCK, BLOCK>>>();",
        "dim3 b(@, 1); dim3 g(n / b.x, 1); k<<<g, b>>>();",
        "dim3 b(@); k<<<n / b.x, b, 0, stream>>>();",
    ],
)
def test_a_block_size_is_written_into_this_kernels_launch_alone(project, launch):
    other = "void g() { const int BLOCK = 256; j<<<1, BLOCK>>>(); }"
    text = f"__global__ void k() {{}}\n{other}\nvoid f() {{ {launch} }}"
    project.write("k.cu", text.replace("@", "256"))
    kernel = ktui.Cuda("k.cu", "k", block="BLOCK", grid="cdiv(n, BLOCK)")
    assert project.apply(project.study(kernel, {"BLOCK": 64})) == ""
    assert project.read("k.cu") == text.replace("@", "64")


def test_what_the_patch_cannot_reach_is_told(project):
    project.write("k.cu", f"{KERNEL}#define n 4\n__global__ void other() {{ TILE; }}")
    kernel = ktui.Cuda("k.cu", **TILED, overrides=["TILE", "n"], flags=["-maxrregcount={R}"])
    said = project.apply(project.study(kernel, {"TILE": 8, "R": 64}))
    assert "ktui found no launch" in said
    assert "Compile with -maxrregcount=64" in said
    assert "The source keeps n=4, but the winner was checked at n=64" in said
    assert "Check other:" in said
    assert "#error" not in project.read("k.cu")


PYCUDA = """
kernel = module.get_function("k")
kernel(y, block=(TILE, TILE, 1), grid=((n + TILE - 1) // TILE, 1))
"""
BODY = "__global__ void k() { float a[SIZE]; }"


@pytest.mark.parametrize(
    "holder",
    [
        "TILE = @\ns = '" + BODY.replace("SIZE", "%(SIZE)d") + "' % {'SIZE': TILE * TILE}",
        "TILE, é = @, 1\ns = f'''\n#define TILE {TILE}\n__global__ void k() {{ TILE; }}'''",
        "TILE = @\ns = '/* \\x41 \\\\ */\\n#define TILE @\\n' '" + BODY + "'",
        "TILE = @\nhead = r'''// \\n\n  const int TILE = @;\n'''\nSourceModule(head + '"
        + BODY
        + "')",
    ],
    ids=["percent", "f-string", "escapes", "raw sum"],
)
def test_a_string_and_the_python_that_launches_it_both_get_the_winner(project, holder):
    text = (holder + PYCUDA).replace("\n", "\r\n")
    project.write("model.py", text.replace("@", "16"))
    kernel = ktui.Cuda(code=ktui.source_in("model.py"), **TILED, overrides=["TILE"])
    assert project.apply(project.study(kernel, {"TILE": 8})) == ""
    assert project.read("model.py") == text.replace("@", "8")


def test_a_literal_launch_in_python_stops_the_build(project):
    launch = 'k = cp.RawKernel(s, "k")\nk((4,), (16, 16), (y,))\n'
    project.write("model.py", f"s = {KERNEL!r}\n{launch}")
    kernel = ktui.Cuda(code=ktui.source_in("model.py"), **TILED, overrides=["TILE"])
    assert "model.py:3 does not follow TILE" in project.apply(project.study(kernel, {"TILE": 8}))
    assert "then delete this line\\n#define TILE 8\\n" in project.read("model.py")


def test_a_template_that_python_names_gets_the_winner(project):
    text = (
        "m = RawModule(code='template <int B> __global__ void k() {}', name_expressions=['k<%d>'])"
    )
    project.write("model.py", text % 4)
    project.apply(
        project.study(ktui.Cuda(code=ktui.source_in("model.py"), function="k<B>"), {"B": 8})
    )
    assert project.read("model.py") == text % 8


@pytest.mark.parametrize(
    ("source", "options", "reason"),
    [
        (KERNEL, {}, "k.cu:1 gives TILE a value of its own"),
        ("__global__ void k() {}", {"block": "TILE"}, r"does not reach. Launch k with block \(8\)"),
        ("#define n 4\n" + KERNEL, {"overrides": ["TILE", "n"]}, "n=4, where a rule forbids"),
        ("void f() { k<2>(); k<4>(); }", {"function": "k<TILE>"}, "chooses between k<2>, k<4>"),
    ],
)
def test_a_winner_that_cannot_be_written_points_to_the_header(project, source, options, reason):
    project.write("k.cu", source)
    kernel = ktui.Cuda("k.cu", **{"function": "k", **options})
    with pytest.raises(ktui.KtuiError, match=f"{reason}.* `--format header`"):
        export(project.study(kernel, {"TILE": 8}, rules=["n % TILE == 0"]), "patch")


@pytest.mark.parametrize(
    ("holder", "reason"),
    [
        ("TILE = int(argv[1])\ns = f'__global__ void k() {{ {TILE} }}'", "only as it runs"),
        ("t = 4\ns = f'#define TILE {t}\\n__global__ void k() {{ {t} }}'", "other code than was"),
    ],
)
def test_a_string_that_would_not_come_out_as_tuned_is_refused(project, holder, reason):
    project.write("model.py", holder)
    kernel = ktui.Cuda(code=ktui.source_in("model.py"), function="k", overrides=["TILE"])
    with pytest.raises(ktui.KtuiError, match=reason):
        export(project.study(kernel, {"TILE": 8}), "patch")


def test_several_winners_need_a_shape_and_an_edited_source_is_refused(project):
    project.write("../k.cu", KERNEL)
    kernel = ktui.Cuda("../k.cu", "k", overrides=["TILE"])
    state = project.study(kernel, {"TILE": 16}, {"TILE": 8})
    assert applies(state, "patch") and not applies(state, "triton")
    with pytest.raises(ktui.KtuiError, match=r"2 different winners.*header.*--shape n=64"):
        export(state, "patch")
    data, (note,) = export_file(state, "patch", "n=64")
    assert data == b"" and "already is the winner" in note

    said = project.apply(state, "n=128", where="..")
    assert "the winner at n=128 only" in said and "Run git apply in .. from" in said
    assert project.read("../k.cu") == KERNEL.replace("16", "8")
    with pytest.raises(ktui.KtuiError, match=r"k\.cu has changed since it was tuned"):
        export(state, "patch", "n=128")


@pytest.mark.parametrize("size", ["#define N (TILE * 4)", "#define T TILE\nconst int n = T * 4;"])
def test_a_knob_that_the_programs_size_depends_on_is_not_changed(project, size):
    project.write("k.cu", f"#define TILE 16\n{size}\n__global__ void k(int* y) {{ *y = TILE; }}\n")
    kernel = ktui.Cuda("k.cu", "k", overrides=["TILE"])
    with pytest.raises(ktui.KtuiError, match=r"works out the size [Nn] from TILE"):
        export(project.study(kernel, {"TILE": 8}), "patch")
    project.write("k.cu", "#define TILE 16\n__global__ void k() { const int n = TILE * 4; }\n")
    assert "+#define TILE 8" in export(project.study(kernel, {"TILE": 8}), "patch")


def test_defines_has_an_overridden_macro_under_its_own_name(project):
    project.write("k.c", "#define A 2\n#ifndef B\n#define B 2\n#endif\nconst int C = 2;\n")
    kernel = ktui.C("k.c", "k", overrides=["A", "B", "C"])
    text = export(project.study(kernel, {"A": 4, "B": 8, "C": 1}), "defines")
    assert "\n#define A 4\n#define B 8\n#define K_C 1 " in text
    assert "k.c:1 defines A too" in text and "k.c:5 sets C itself" in text
    assert "defines B too" not in text


PROBLEM = '''
import numpy as np, ktui
SOURCE = """
#define STEP 1
void twice(float* y, const float* x) {
    for (int i = 0; i < 64; i++) y[i] = STEP * x[i];
}"""
problem = ktui.Problem(
    kernel=ktui.C(code=SOURCE, function="twice", overrides=["STEP"]),
    space={"STEP": [1, 2]},
    args=lambda rng: {"y": ktui.Output(64), "x": rng.random(64, np.float32)},
    reference=lambda x: {"y": 2 * x},
)
'''


def test_the_command_writes_a_patch_for_a_file_so_named(project):
    project.write("p.py", PROBLEM)
    run_ktui("run", "p.py", "--trials", 2, *QUICK, cwd=project.folder)
    run_ktui("export", "p.py", "-o", "tuned.patch", cwd=project.folder)
    slip = run_ktui(
        "export", "p.py", "--format", "patch", "-o", "p.py", cwd=project.folder, status=2
    )
    assert "p.py is one of the files that were tuned" in slip.stderr
    assert project.read("p.py") == PROBLEM
    subprocess.run(["git", "apply", "tuned.patch"], cwd=project.folder, check=True)
    assert project.read("p.py") == PROBLEM.replace("STEP 1", "STEP 2")
