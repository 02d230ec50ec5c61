import runpy
import subprocess
from pathlib import Path

import pytest

from ktui.bench.loading.fingerprint import dependencies

HEAD = "import ctypes, functools, logging, types, numpy as np\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"


@pytest.fixture
def used_by(tmp_path):
    def used(text):
        (tmp_path / "problem.py").write_text(HEAD + text)
        return dependencies(runpy.run_path(str(tmp_path / "problem.py"))["f"])

    return used


@pytest.mark.parametrize(
    "text",
    [
        "class K:\n GAIN = 2\n def __call__(self, x): return self.GAIN * x\nf = K()",
        "class Base:\n def run(self, x): return 2 * x\nclass K(Base): pass\nf = K().run.__self__",
        "class K:\n @staticmethod\n def run(x): return 2 * x\ndef f(x): K.run(x)",
        "class K:\n @property\n def gain(self): return 2\nf = K()",
        "class K:\n __slots__ = ('gain',)\n def __call__(self): pass\nf = K(); f.gain = 2",
        "options = types.SimpleNamespace(gain=2)\ndef f(x): return options.gain * x",
        "f = np.vectorize(lambda x: 2 * x)",
    ],
)
def test_an_edit_inside_a_class_or_an_object_shows(used_by, text):
    assert used_by(text).objects == used_by(f"# A comment.\n{text}").objects != used_by(text.replace("2", "3")).objects


def test_plain_functions_and_a_librarys_objects_add_nothing(used_by):
    used = used_by("log = logging.getLogger()\n@functools.cache\ndef g(): pass\ndef f(x): log.info(np.exp(g()))")
    assert (used.imports, used.objects, used.named_files) == ("", "", [])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("def f(): ctypes.CDLL(HERE / 'build' / 'libgain.so')", ["libgain.so"]),
        ("f = np.ctypeslib.load_library('libgain', HERE / 'build').gain", ["libgain.so"]),
        ("def f(): open(f'{HERE}/taps.json'), open(HERE / 'calls.log', 'a'), open('winners.json')", ["taps.json"]),
        ("knobs = (HERE / 'taps.json').read_text()\ndef f(): pass", []),
    ],
)
def test_the_files_that_code_reads_are_found(used_by, tmp_path, text, names):
    (tmp_path / "build").mkdir()
    build = ["cc", "-shared", "-xc", "-", "-o", tmp_path / "build/libgain.so"]
    subprocess.run(build, input=b"void gain(void) {}", check=True)
    for name, content in {"taps.json": "[]", "calls.log": "", "winners.json": '{"version": 1, "ktui": "1"}'}.items():
        (tmp_path / name).write_text(content)
    assert [Path(path).name for path in used_by(text).named_files] == names
