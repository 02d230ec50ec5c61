import os
import signal

import pytest

import ktui
from tests.support import wait_for
from tests.toy import ENDLESS, fresh, write_toy

# OpenBLAS's threads otherwise spin for a tenth of a second in each of the thousands of processes
# that import NumPy.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
# Each of pytest's workers has test GPUs of its own, since only one tuner may use a GPU at a time.
os.environ["FAKE_GPU_SERIAL"] = str(os.getpid())
# Under nohup, children would inherit that the signal is ignored. They do not inherit a handler.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_collection_modifyitems(items):
    """The files with the largest share of slow tests go first, so both workers end together."""
    marks = {}
    for item in items:
        marks.setdefault(item.path, []).append(item.get_closest_marker("slow") is not None)
    items.sort(key=lambda item: -sum(marks[item.path]) / len(marks[item.path]))


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory):
    os.environ["KTUI_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Keep each test's studies and configuration apart from the user's."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("KTUI_HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    return folder


@pytest.fixture
def running(tmp_path):
    """A search that would go on for a long time, a few trials in."""
    problem = write_toy(tmp_path, **ENDLESS)
    options = {
        "trials": 5000,
        "strategy": "random",
        "samples": 3,
        "final_samples": 9,
        "finalists": 2,
    }
    study = ktui.tune(problem, study=tmp_path / "study", detach=True, **options)
    try:
        wait_for(lambda: fresh(study).revision.trial_count >= 6, "the first trials")
        yield study
    finally:
        study.stop()
