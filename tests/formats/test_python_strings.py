"""Reading kernel source out of Python files. Running the file gives the right answer."""

# ruff: noqa: E501
import pytest

from ktui import InputError, source_in
from ktui.formats.python_strings.finding import chosen_string, read_file, source_strings

PRELUDE = """\
import string, textwrap
from string import Template
compiled = []
def SourceModule(source, **_): compiled.append(source)
def RawKernel(code, name): compiled.append(code)
def load_inline(name, cpp_sources, cuda_sources):
    compiled.append(cuda_sources if isinstance(cuda_sources, str) else "\\n".join(cuda_sources))
"""
HOLDERS = {
    "unnamed": 'SourceModule("""\n__global__ void k() {}\n""")',
    "raw": "RawKernel(r'''__global__ void k() { printf(\"\\n\\\\\"); }''', 'k')",
    "escapes": "é = 1; SourceModule(\"// é \\x41\\u00e9\\101 \\d\\n\"  # note\n '__global__ \\\nvoid k() {}')",
    "percent": 'N = 4\nSourceModule("__global__ void k() { a[%d] = i %% %s * %.2f; }" % (N, N * 2, 0.5))',
    "percent keys": 'T = 2\nB = T\nt = "__global__ void k() { %(B)s + %(M)d; }"\n'
    "code = t % {'B': B, 'M': -3}\nSourceModule(code)",
    "locals": 'def f():\n    n, m = 3, 4\n    SourceModule("__global__ void k(){%(m)s}" % locals())\nf()',
    "template": 'p = dict(T="float")\nt = string.Template("__global__ void k(${T} x) { $N; $$ }")\n'
    "SourceModule(t.substitute(p, N=2**4))",
    "format": 'SourceModule("__global__ void k() {{ {} {n:3d} }}".format(1, n=int(8 / 2)))',
    "f-string": "N = 8\nSourceModule(f'''\n__global__ void k() {{\n {N} {N // 2:02d} {\"x\"} }}''' '{}')",
    "replace": 'SourceModule("__global__ void k() { @N@ }".replace("@N@", str(5)))',
    "sum": 'b = "__global__ void k() {}"\na = "#include <torch/extension.h>\\n"\n'
    'print("source: " + b)\nload_inline("m", "int f();", cuda_sources=a + b)',
    "list": 'a = "int x;"\nb = "__global__ void k() {}"\nload_inline("m", "", [a, b])',
    "cache key": 's = "__global__ void k() {}"\nkey = s + "-O3"\nSourceModule(s)\n'
    "class A:\n    def f(self): self.calls += 1",
    "choice": 'fast = False\nSourceModule("__global__ void k() {%s}" % ("a" if fast else "b"))',
    "steps": 's = "int x;"\ns += "__global__ void k() {%d}"\ns = s % 3\nSourceModule(s)',
    "dedent": 'class A:\n    S = textwrap.dedent("""\n      __global__ void k() {\n        }\n    """)\n'
    "    def f(self): SourceModule(self.S.strip())\nA().f()",
}


@pytest.fixture
def model(tmp_path):
    def write(text):
        path = tmp_path / "model.py"
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize("holder", HOLDERS)
def test_the_string_is_what_running_the_file_would_compile(model, holder):
    text = PRELUDE + HOLDERS[holder]
    namespace = {}
    exec(text, namespace)
    (found,) = source_strings(model(text))
    assert [found.code] == namespace["compiled"]
    assert not found.missing
    assert "__global__" in text.split("\n")[found.line - 1]


@pytest.mark.parametrize(
    "setting",
    [
        "n = int(sys.argv[1])",
        "n = 1\nif big:\n    n = 2",
        "n = 1\ndef f():\n    global n\n    n = 2",
        "from sizes import n",
        "for n in (1, 2):\n    pass",
    ],
)
def test_a_value_that_only_running_gives_is_asked_for(model, setting):
    file = read_file(model(setting + '\nSourceModule(f"__global__ void k() {{ {n + 1} }}")'))
    with pytest.raises(InputError, match=r"takes n, .* values=\{'n': \.\.\.\}"):
        chosen_string(file, source_in(file.path), "k", {})
    found = chosen_string(file, source_in(file.path, values={"n": 4}), "k", {})
    assert found.code == "__global__ void k() { 5 }"


def test_the_numbers_in_a_string_are_listed_by_the_variables_that_set_them(model):
    (found,) = source_strings(model(HOLDERS["percent keys"]))
    assert (found.name, found.numbers) == ("code", {"T": 2, "M": -3})


def test_one_of_several_strings_is_chosen_by_function_name_or_line(model):
    kernels = ["a = '__global__ void k() {}'", "b = '__global__ void k() {;}'"]
    file = read_file(model("\n".join([*kernels, "c = '__global__ void j() {}'"])))
    assert chosen_string(file, source_in(file.path), "j", {}).name == "c"
    assert chosen_string(file, source_in(file.path, "b"), "k", {}).name == "b"
    assert chosen_string(file, source_in(file.path, line=1), "k", {}).name == "a"
    with pytest.raises(InputError, match=r"Several .* a at line 1, b at line 2"):
        chosen_string(file, source_in(file.path), "k", {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "No string in model.py defines k"),
        ("print 'old'", "model.py:1 is not valid Python 3"),
        (
            "s = '__global__ void k() {}'\nfor i in r:\n    s += 'x'\nSourceModule(s)",
            "with a loop",
        ),
        ("s = 'ab' \n" + "s = s + s\n" * 30, "the limit"),
        ("s = 'ab'\n" + "s += 'c'\n" * 2000, "too many steps"),
    ],
    ids=["no kernel", "Python 2", "loop", "huge", "long"],
)
def test_a_string_that_cannot_be_read_is_refused_with_the_cause(model, text, message):
    path = model(text)
    with pytest.raises(InputError, match=message):
        chosen_string(read_file(path), source_in(path), "k", {})
