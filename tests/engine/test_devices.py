"""Several devices on one machine, on the test GPU."""

import contextlib

import psutil
import pytest

import ktui as api
from ktui.core.study.actions import Finish
from ktui.core.study.events import Raced
from ktui.storage.event_log import read_events
from tests import fake_gpu
from tests.support import ktui, wait_for
from tests.toy import QUICK, edit, fresh

SOURCE = (
    "__global__ void scale(float *y, const float *x) { y[threadIdx.x] = 2 * x[threadIdx.x] + "
    "TAG * 1e-30f; }"
)
PROBLEM = """
import numpy as np
import ktui

problem = ktui.Problem(
    kernel=ktui.Cuda("scale.cu", "scale", block=(32,), grid=(1,)),
    space={"TAG": range(2000)},
    args=lambda rng: {
        "y": ktui.Output(32, np.float32), "x": rng.standard_normal(32, dtype=np.float32)
    },
    reference=lambda x, **_: {"y": 2 * x},
)
"""
# The test GPU reads its faults from a file. Each runner gets its own, and one that starts after the
# breakage gets that.
OWN_FAULTS = """import ktui, os, pathlib
here = pathlib.Path(__file__).parent
faults = "faults" if (here / "faults").exists() else f"faults-{os.getpid()}"
os.environ["FAKE_GPU_FAULT_FILE"] = str(here / faults)
"""
NOTES_ITS_GPUS = """import ktui, os, pathlib, sys
from ktui.devices.cuda.driver import device_names
if sys.argv[-1] == "Runner":
    with open(pathlib.Path(__file__).with_name("seen"), "a") as seen:
        models = [name.split()[3] for name in device_names()]
        print(*models, os.environ["CUDA_VISIBLE_DEVICES"], file=seen)
"""
"""While it loads, the problem file asks the driver which models there are, as a tensor at module
level would.
"""


def write_scale(folder):
    (folder / "scale.cu").write_text(SOURCE)
    (folder / "scale.py").write_text(PROBLEM)
    return folder / "scale.py"


@pytest.fixture
def problem(tmp_path, monkeypatch):
    for name, value in fake_gpu.environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("FAKE_GPU_DEVICES", "B,A,A")
    return write_scale(tmp_path)


def run(problem, *options, status=0):
    done = ktui(
        "run", problem, "--study", problem.parent / "study", *QUICK, *options, status=status
    )
    return done.stderr if status else api.Study(problem.parent / "study")


def workers(study):
    return {candidate.trial.worker for candidate in fresh(study).revision.trials}


@contextlib.contextmanager
def busy_search(problem, device):
    """Goes on to its final afterwards.

    With few samples, the first device alone would keep up with the compilers.
    """
    study = run(problem, "--device", device, "--trials", 5000, "--samples", 50, "--detach")
    try:
        wait_for(lambda: len(workers(study)) == 2, "both devices to time something")
        yield study
        study.steer(Finish())
        study.wait()
    finally:
        study.stop()


def finals(study):
    return [
        event
        for event in read_events(study.folder)
        if isinstance(event, Raced) and event.purpose == "final"
    ]


@pytest.mark.slow
def test_all_takes_the_commonest_model_and_runs_the_final_on_one_device(problem):
    with busy_search(problem, "all") as study:
        assert workers(study) == {"cuda:1", "cuda:2"}
    assert "GPU A" in study.state.revision.problem.device.name
    assert [
        note.text.partition(" (")[0] for note in study.state.notes if "left out" in note.text
    ] == ["cuda:0"]
    assert [(final.worker, len(final.standings)) for final in finals(study)] == [("cuda:1", 2)]


@pytest.mark.slow
def test_numbers_follow_cuda_visible_devices_and_a_study_keeps_its_model(problem, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    assert "no device '2'" in run(problem, "--device", "0,2", status=2)
    assert (
        "GPU B" in run(problem, "--device", "1", "--trials", 2).state.revision.problem.device.name
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1,0")
    study = run(problem, "--device", "all", "--trials", 4)
    assert len(study.state.revisions) == 1
    assert [candidate.trial.worker for candidate in study.state.revision.trials] == [
        "cuda:1"
    ] * 2 + ["cuda:2"] * 2


@pytest.mark.slow
def test_the_problem_file_loads_with_only_its_runners_gpu_visible(problem, tmp_path):
    edit(problem, "import ktui\n", NOTES_ITS_GPUS)
    run(problem, "--device", "1,2", "--trials", 2)
    assert set((tmp_path / "seen").read_text().splitlines()) == {"A 1", "A 2"}
    assert "no device '3' for this kernel; choose from 0, 1, 2" in run(
        problem, "--device", "3", status=2
    )


def test_a_problem_file_may_not_move_its_runner_to_another_gpu(problem):
    edit(problem, "import ktui\n", "import ktui, os\nos.environ['CUDA_VISIBLE_DEVICES'] = '1,2'\n")
    assert "takes its runner off GPU 2" in run(problem, "--device", "1", status=2)


@pytest.mark.slow
def test_when_one_device_breaks_the_other_goes_on_and_no_schedule_is_blamed(problem, tmp_path):
    edit(problem, "import ktui\n", OWN_FAULTS)
    with busy_search(problem, "1,2") as study:
        children = psutil.Process(study.engine.pid).children(recursive=True)
        runner = next(
            child for child in children if any("pycuda" in m.path for m in child.memory_maps())
        )
        for name in ("faults", f"faults-{runner.pid}"):
            (tmp_path / name).write_text("broken")
        (note,) = wait_for(
            lambda: [note for note in fresh(study).notes if "is lost" in note.text], "the loss"
        )
        (tmp_path / "faults").unlink()  # The other device's final has a new runner.
        count = study.state.revision.trial_count
        wait_for(lambda: fresh(study).revision.trial_count > count + 3, "the search to go on")
    assert all(candidate.ok for candidate in study.state.revision.trials)
    assert {note.text.split()[0], finals(study)[-1].worker} == {"cuda:1", "cuda:2"}
