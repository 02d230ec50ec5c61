"""The benchmarks use internal modules, and no other test would notice when one of those changes under them."""

import subprocess
import sys
from importlib.util import find_spec

from tests.support import ROOT, need


def test_every_benchmark_imports():
    need(find_spec("kernel_tuner"), "needs the bench extra")
    names = sorted(path.stem for path in ROOT.glob("benchmarks/[a-z]*.py"))
    script = "".join(f"import benchmarks.{name}\n" for name in names)
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert names and done.returncode == 0, done.stderr
