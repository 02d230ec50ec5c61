"""Inputs and expected results are made once, however many runners need them."""

import math
import shutil
import stat
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from ktui.bench.checking import accuracy, expected_results
from ktui.bench.inputs import shared_files, shared_inputs
from ktui.bench.inputs.argument_layouts import LayoutCache
from ktui.bench.inputs.shared_files import SharedFiles
from ktui.bench.loading.problem_source import ProblemSource
from ktui.bench.protocol import BuiltSchedule, InputSpec, RunnerSetup
from ktui.bench.runner import Runner
from ktui.core.device_info import Build
from ktui.core.problem.program import Program
from ktui.core.study.settings import Settings

PROBLEM = """
import numpy as np, ktui

def note(what):
    with open(__file__ + ".calls", "a") as calls:
        print(what, file=calls)

def kernel(y, x, factor, FAULT):
    y[:] = factor * x
    y[3, 5] += FAULT * 1e-5

def args(rng):
    note("args")
    x = rng.standard_normal((40, 64), np.float32)
    x[3] *= 1e-4
    x = ktui.Strided(x[:, :50])
    return {"y": ktui.Output((40, 50)), "x": x, "factor": np.float32(2)}

def reference(x, factor):
    note("reference")
    return factor * x

problem = ktui.Problem(ktui.Python(kernel), {"FAULT": [0, 1]}, args, reference=reference)
"""
SLOW_S = 10.0


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """A folder in which every value counts as worth saving."""
    monkeypatch.setattr(shared_files, "LEAST_WORK_S", 0)
    monkeypatch.setattr(shared_inputs, "LEAST_WORK_S", 0)
    monkeypatch.setattr(shared_files, "WRITTEN_BYTES_PER_S", math.inf)
    monkeypatch.setattr(expected_results, "MANY_VALUES", 0)
    folder = tmp_path / "scratch"
    folder.mkdir()
    return folder


def new_runner(scratch, text=PROBLEM):
    source = ProblemSource(str(scratch.parent / "p.py"), text)
    setup = RunnerSetup(source, "python", Program(), Settings(samples=1), str(scratch))
    return Runner(setup, "0")


def check(runner, fault=0):
    return runner.check(InputSpec({}), BuiltSchedule("id", {"FAULT": fault}, Build()), 1)


def calls(scratch):
    return (scratch.parent / "p.py.calls").read_text().split()


def test_a_later_runner_makes_nothing_again_and_judges_alike(scratch, monkeypatch):
    first = new_runner(scratch)
    prepared = first.prepare(InputSpec({}))
    assert calls(scratch) == ["args", "reference"]

    with monkeypatch.context() as patch:
        patch.setattr(accuracy, "magnitude_of", None)
        second = new_runner(scratch)
        assert second.prepare(InputSpec({})) == prepared
        assert check(second) is None
        second.release()
        assert check(second) is None
    assert calls(scratch) == ["args", "reference"]
    # Only the small row's own tolerance shows this fault.
    assert check(second, fault=1).reason.startswith("y: 1 of 2,000 values wrong; first at y[3, 5]")
    assert {stat.S_IMODE(path.stat().st_mode) for path in scratch.iterdir()} == {0o600}


def test_a_compile_worker_takes_the_layouts_from_the_runners_inputs(scratch):
    new_runner(scratch).prepare(InputSpec({}))
    problem = ProblemSource(str(scratch.parent / "p.py"), PROBLEM).load()
    layouts = LayoutCache(problem, str(scratch))({"FAULT": 0}, {})
    assert (layouts["x"].shape, layouts["x"].strides) == ((40, 50), (256, 4))
    assert calls(scratch).count("args") == 1


@pytest.mark.parametrize(
    "edits",
    [
        {'note("args")': 'note("args"); global TWO; TWO = 2', "y[:] = factor": "y[:] = TWO"},
        {"np.float32(2)": 'np.float32(2), "hook": lambda: 0', "factor, F": "factor, hook, F"},
    ],
    ids=["sets a global", "returns a function"],
)
def test_an_args_that_gives_more_than_plain_values_is_called_by_each_runner(scratch, edits):
    text = PROBLEM
    for old, new in edits.items():
        text = text.replace(old, new)
    assert check(new_runner(scratch, text)) is None
    assert check(new_runner(scratch, text)) is None
    assert calls(scratch).count("args") == 2


def test_saved_arrays_come_back_as_they_were_and_cannot_be_written(scratch):
    values = np.arange(12.0).reshape(3, 4)
    arrays = [values, values.T, values[:, ::2], values[:0], values.astype(ml_dtypes.bfloat16)]
    files = SharedFiles(str(scratch))
    files.save("key", arrays, SLOW_S)
    loaded = files.load("key")
    for before, after in zip(arrays, loaded, strict=True):
        assert after.dtype == before.dtype and np.array_equal(after, before)
    with pytest.raises(ValueError, match="WRITEABLE"):
        loaded[0].flags.writeable = True


def test_a_file_that_is_cut_short_counts_as_missing(scratch):
    files = SharedFiles(str(scratch))
    files.save("key", np.arange(20), SLOW_S)
    (path,) = scratch.iterdir()
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        assert files.load("key") is None


def test_the_files_leave_most_of_the_disk_free(scratch, monkeypatch):
    def disk_usage(folder):
        used = sum(path.stat().st_size for path in scratch.iterdir())
        return SimpleNamespace(free=100_000 - used)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    files = SharedFiles(str(scratch))
    for key in "abcd":
        files.save(key, np.zeros(10_000, np.uint8), SLOW_S)
    assert [key for key in "abcd" if files.load(key) is not None] == ["a", "b"]


def test_a_disk_that_fills_during_a_write_costs_nothing_but_time(scratch, monkeypatch):
    def fill_up(file, pickled, contents):
        file.write(pickled)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shared_files, "_write", fill_up)
    assert check(new_runner(scratch)) is None
    assert not list(scratch.iterdir())
