import json
import sys

from tests import fake_gpu
from tests.support import ktui


def test_a_working_gpu_passes_every_step(monkeypatch):
    fake_gpu.attach(monkeypatch)
    monkeypatch.setenv("KTUI_NCU", sys.executable)  # Any program that has a --version.
    checks = {check["name"]: check for check in json.loads(ktui("doctor", "--json").stdout)["checks"]}
    assert all(checks[name]["ok"] for name in ("LightGBM", "C compiler", "PyCUDA", "NVRTC", "CUDA launch", "NVML"))
    assert "emulated" in checks["CUDA launch"]["detail"]
    assert checks["Nsight Compute"]["detail"] == sys.executable


def test_each_gap_comes_with_its_remedy(monkeypatch, tmp_path):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open shared object file')")
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules.update(pycuda=None, ray=None)")
    (tmp_path / "pyopencl.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-compiler")
    done = ktui("doctor", status=2)
    for remedy in ("apt install libgomp1", "scripts/install_pycuda.py", "no-such-compiler", "'ray' extra", "SIGABRT"):
        assert remedy in done.stdout
    assert "LightGBM" in done.stderr
