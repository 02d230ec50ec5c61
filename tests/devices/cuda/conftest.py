import importlib.util

import pytest

from tests import fake_gpu
from tests.support import need


@pytest.fixture(autouse=True)
def nvrtc():
    need(importlib.util.find_spec("cuda"), "needs the nvrtc extra")


@pytest.fixture
def inject(monkeypatch, tmp_path):
    """Attaches the test GPU, and gives a function that sets its faults from now on."""
    fake_gpu.attach(monkeypatch)
    monkeypatch.setenv("FAKE_GPU_FAULT_FILE", str(tmp_path / "faults"))
    return lambda faults: (tmp_path / "faults").write_text(faults)
