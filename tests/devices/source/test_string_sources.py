"""Kernels whose source is a string: in the problem file, or in another Python file."""

import pickle

import pytest

import ktui
from ktui.bench.builder import Builder
from ktui.bench.loading.problem_source import read_problem
from ktui.core.device_info import DeviceInfo
from ktui.devices.source.read_sources import read_program
from ktui.formats.edits import changed_files
from tests.support import ktui as run_ktui
from tests.toy import QUICK

PROBLEM = """\
import numpy as np, ktui
problem = ktui.Problem(
    kernel=ktui.C(code={code}, function="twice"),
    space={{"STEP": [1, 2]}},
    args=lambda rng: {{"y": ktui.Output(64), "x": rng.random(64, np.float32)}},
    reference=lambda x: {{"y": 2 * x}},
)
"""
MODEL = '''\
raise SystemExit("this file must not run")
STEP = 1
body = """
void twice(float* y, const float* x) {
    for (int i = 0; i < 64; i += %(STEP)d)
        for (int j = i; j < i + %(STEP)d; j++) y[j] = FACTOR * x[j];
}""" % {"STEP": STEP}
header = "#include <stddef.h>\\n#define FACTOR 2\\n"
source = header + body
'''


def program_of(folder, code='ktui.source_in("model.py")'):
    (folder / "p.py").write_text(PROBLEM.format(code=code))
    problem, _ = read_problem(folder / "p.py")
    return read_program(problem)


def built(program):
    return Builder(program, DeviceInfo("c", "cpu")).build({"STEP": 2}, {}, None)


def test_an_error_is_shown_at_its_line_of_the_python_file(tmp_path):
    literal = '"""\nvoid twice(float* y, const float* x) {\n    y[0] = oops;\n}"""'
    assert built(program_of(tmp_path, literal)).reason.startswith("p.py:5: 'oops' undeclared")

    (tmp_path / "model.py").write_text(MODEL.replace("x[j]", "oops"))
    build = built(program_of(tmp_path))
    assert build.reason.startswith("model.py:6: 'oops' undeclared")
    assert "model.py:6:" in build.log and "model.py#" not in build.log


@pytest.mark.slow
def test_only_an_edit_to_the_string_starts_a_revision(tmp_path):
    model = tmp_path / "model.py"
    model.write_text(MODEL)
    first = program_of(tmp_path)

    def tuned():
        run_ktui("run", "p.py", "--study", "study", "--trials", 1, *QUICK, cwd=tmp_path)
        return ktui.Study(tmp_path / "study").state

    state = tuned()
    assert [trial.ok for trial in state.revision.trials] == [True]

    model.write_text("# A new line.\n" + MODEL)
    moved = program_of(tmp_path)
    assert (moved.files, moved.launches) == (first.files, first.launches)
    assert changed_files(state.revision.problem) == []

    model.write_text(MODEL.replace("FACTOR 2", "FACTOR 2.0f"))
    assert changed_files(state.revision.problem) == [str(model)]
    assert list(tuned().revisions) == [1, 2]


def test_a_knob_that_python_joins_to_a_word_is_refused(tmp_path):
    (tmp_path / "model.py").write_text('V = 4\ns = f"void k(float{V}* y) {{}}"')
    kernel = ktui.C(code=ktui.source_in(tmp_path / "model.py"), function="k")
    with pytest.raises(ktui.InputError, match=r"model\.py:2 makes V a part of a longer word"):
        read_program(ktui.Problem(kernel, {"V": [2, 4]}, lambda rng: {}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"code": "void k() {}"}, "needs `function`"),
        ({"function": "k"}, "needs a source file"),
        ({"source": "k.cu", "code": "", "function": "k"}, "not both"),
        ({"source": "void k() {\n}", "function": "k"}, "as `code=...`"),
        ({"code": b"", "function": "k"}, "not a bytes"),
    ],
)
def test_a_kernel_needs_a_function_and_one_source(options, message):
    with pytest.raises(ktui.InputError, match=message):
        ktui.Cuda(**options)


def test_a_program_needs_its_python_file_only_where_it_is_read(tmp_path):
    """A cluster's node gets the problem and the program, and may have none of the user's files."""
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "p.py").write_text(PROBLEM.format(code='ktui.source_in("model.py")'))
    problem, source = read_problem(tmp_path / "p.py")
    sent = pickle.dumps(read_program(problem))
    (tmp_path / "model.py").unlink()

    assert source.load().kernel == problem.kernel
    assert built(pickle.loads(sent)).status == "ok"
