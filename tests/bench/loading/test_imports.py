import runpy
import sys

import pytest

from ktui.bench.loading.fingerprint import dependencies

FILES = {
    "shop/__init__.py": "",
    "shop/kernels.py": "def run():\n    from . import tiles\n",
    "shop/tiles.py": "import numpy\nfrom shop.deep.sizes import SIZE\n",
    "shop/deep/sizes.py": "SIZE = 1\n",
    "shop/unused.py": "SIZE = 1\n",
    "knob_lists.py": "SPACE = [1]\n",
}


@pytest.fixture
def digest_of(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)

    def digest(text):
        (tmp_path / "problem.py").write_text(text)
        try:
            return dependencies(runpy.run_path(str(tmp_path / "problem.py"))["f"]).imports
        finally:
            for name in [name for name in sys.modules if name.startswith(("shop", "knob_lists"))]:
                del sys.modules[name]

    return digest


@pytest.mark.parametrize(
    "text",
    [
        "import shop.kernels\ndef f(): shop.kernels.run()",
        "from shop import kernels as k\ndef f(): k.run()",
        "from shop.kernels import run\ndef f(): run()",
        "def f():\n    def inner():\n        import shop.kernels",
        "import importlib\ndef f(kind): importlib.import_module(f'shop.ker{kind}')",
        "def f(): __import__('shop.tiles')",
    ],
)
def test_a_change_anywhere_in_the_imports_shows_and_no_other_does(digest_of, tmp_path, text):
    text = f"from knob_lists import SPACE\n{text}"
    before = digest_of(text)
    (tmp_path / "shop/deep/sizes.py").write_text("# A comment.\nSIZE = 1\n")
    (tmp_path / "shop/unused.py").write_text("SIZE = 22\n")
    (tmp_path / "knob_lists.py").write_text("SPACE = [1, 2]\n")
    assert digest_of(text) == before
    (tmp_path / "shop/deep/sizes.py").write_text("SIZE = 22\n")
    assert digest_of(text) != before


def test_libraries_and_missing_modules_add_nothing(digest_of):
    assert (
        digest_of("import numpy\ndef f():\n    import json, no_such.module\n    from . import x\n    numpy.ones(1)")
        == ""
    )
