"""One engine for a whole program. C kernels stand in for captured ones, since they start sooner."""

import json
import time

import pytest

from ktui.client.program import TunedProgram
from ktui.core.programs.allotment import Claimant, allot
from ktui.core.programs.record import ProgramKernel, ProgramRecord
from ktui.core.study.actions import Finish, Pause, Retime
from ktui.storage.program_files import PROGRESS, RECORD, write_record
from tests import fake_gpu
from tests.engine.test_devices import PROBLEM, SOURCE
from tests.support import ktui, wait_for
from tests.toy import ENDLESS, QUICK, descendants, edit, is_alive, write_toy


def write_program(folder, captured_ms, **terms):
    """A toy kernel for each name in `captured_ms`, and one that cannot be tuned."""
    kernels = []
    for name, ms in captured_ms.items():
        write_toy(folder, **terms).rename(folder / f"{name}.py")
        kernels.append(ProgramKernel(name, 1, ms, f"{name}.py", {"n=64": ms}))
    kernels.append(ProgramKernel("gather", 1, 0.1, why_not="loads addresses"))
    write_record(folder, ProgramRecord(kernels, ["python", "app.py"], str(folder), time.time()))
    return folder


def by_name(document):
    return {kernel["name"]: kernel for kernel in document["kernels"]}


def results(program):
    return {result.kernel.name: result for result in program.present_result().kernels}


@pytest.mark.parametrize(
    ("claimants", "allotted"),
    [
        ([Claimant(100, 4, 9, 0.1, 1.0), Claimant(1, 4, 9, 0.1, 1.0)], [4, 0]),
        ([Claimant(100, 4, 9, 0.0001, 1.0), Claimant(1, 4, 9, 0.1, 1.0)], [0, 4]),
        ([Claimant(100, 4, 9, 0.1, 1000.0), Claimant(1, 4, 9, 0.1, 1.0)], [0, 4]),
        ([Claimant(100, 1, 9, 0.1, 1.0), Claimant(1, 9, 9, 0.1, 1.0)], [1, 3]),
        ([Claimant(10, 4, 9, 0.1, 1.0), Claimant(10, 4, 9, 0.1, 1.0)], [2, 2]),
        ([Claimant(10, 4, 90, 0.002, 1.0), Claimant(1, 1)], [3, 1]),
    ],
)
def test_trials_go_by_share_and_expected_gain_over_cost(claimants, allotted):
    assert allot(claimants, slots=4) == allotted


@pytest.mark.slow
def test_a_failing_kernel_costs_only_itself_and_a_second_run_redoes_only_the_edited_one(tmp_path):
    folder = write_program(tmp_path / "k", {"big": 0.4, "broken": 0.3, "small": 0.2})
    edit(folder / "broken.py", "import ktui", "import ktui, absent_module")
    done = ktui("run", folder, "--json", *QUICK, status=1)
    document = json.loads(done.stdout)
    kernels = by_name(document)
    assert "broken could not be tuned" in done.stderr
    assert {name: kernel["state"] for name, kernel in kernels.items()} == {
        "big": "settled",
        "broken": "failed",
        "small": "settled",
        "gather": "not tunable",
    }
    assert "absent_module" in kernels["broken"]["reason"]
    assert kernels["big"]["new_trials"] == 4
    assert kernels["big"]["winners"][0]["config"]["US"] == 100
    assert kernels["big"]["after_ms"] < kernels["big"]["before_ms"] / 2
    assert sum(kernel["share"] for kernel in kernels.values()) == pytest.approx(1)
    total_after_ms = sum(kernel["after_ms"] for kernel in kernels.values())
    assert document["gain"] == pytest.approx(document["before_ms"] / total_after_ms)

    edit(folder / "broken.py", ", absent_module", "")
    kernels = by_name(json.loads(ktui("run", folder, "--json").stdout))
    assert [kernels[name]["new_trials"] for name in ("big", "broken", "small")] == [0, 4, 0]

    table = ktui("report", folder).stdout
    assert "not tunable: loads addresses" in table and "settled, 4 trials" in table
    assert "US=100" in (folder / "report/report.md").read_text()


@pytest.mark.slow
def test_a_detached_program_is_steered_killed_and_resumed(tmp_path):
    folder = write_program(tmp_path / "k", {"big": 0.4, "small": 0.39}, **ENDLESS)
    ktui("run", folder, "--time", "1h", "--detach", *QUICK)
    program = TunedProgram(folder)
    try:
        wait_for(lambda: min(results(program)[name].trials for name in ("big", "small")) > 3)
        children = descendants(program.engine.pid)
        assert [child.cmdline()[-1] for child in children].count("SearchServer") == 1
        assert program.studies["big"].engine.pid == program.engine.pid

        program.skip("small", True)
        small = program.studies["small"]
        wait_for(lambda: not small.engine, "the skipped kernel's study to stop")
        skipped_at = results(program)["small"].trials
        # A request to a kernel that has stopped is served by the engine that holds the device.
        leader = small.state.revision.trials[0]
        position = small.steer(Retime([leader.id], leader.shape))
        small.wait(position)
        assert small.state.revision.races
        assert not (small.folder / "engine.log").exists()

        program.add_time(60)
        program.steer(Pause())
        activity = next(program.watch())
        assert (activity.phase, activity.budget_s) == ("paused", 3660)
        assert results(program)["big"].state == "paused"

        children = descendants(program.engine.pid)
        children[0].kill()
        wait_for(lambda: not any(map(is_alive, children)), "the engine's children to end")
        before = results(program)["big"].trials
        ktui("run", folder, "--detach")
        wait_for(lambda: results(program)["big"].trials > before, "the search to go on")
        assert next(program.watch()).budget_s == 3660
        program.steer(Finish())
        program.wait()
    finally:
        program.stop()
    found = results(program)
    assert (found["big"].state, found["small"].state) == ("finished", "skipped")
    assert found["big"].study.final("n=64") and found["small"].trials == skipped_at


@pytest.mark.slow
def test_time_that_has_run_out_starts_no_more_kernels(tmp_path):
    folder = write_program(tmp_path / "k", {"big": 0.4, "small": 0.3}, **ENDLESS)
    kernels = by_name(json.loads(ktui("run", folder, "--time", "1ms", "--json", *QUICK).stdout))
    assert kernels["big"]["trials"] >= 1
    assert kernels["small"]["state"] == "not reached"
    assert "--time" in kernels["small"]["warnings"][0]


@pytest.mark.slow
def test_a_programs_kernels_share_several_gpus(tmp_path, monkeypatch):
    fake_gpu.attach(monkeypatch)
    monkeypatch.setenv("FAKE_GPU_DEVICES", "2")
    (tmp_path / "scale.cu").write_text(SOURCE)
    names = ("first", "second", "third")
    for name in names:
        (tmp_path / f"{name}.py").write_text(PROBLEM)
    kernels = [ProgramKernel(name, 1, 1.0, f"{name}.py", {"": 1.0}) for name in names]
    write_record(tmp_path, ProgramRecord(kernels))
    ktui("run", tmp_path, "--device", "all", "--trials", 6, *QUICK)

    studies = [result.study for result in results(TunedProgram(tmp_path)).values()]
    assert [study.revision.trial_count for study in studies] == [6, 6, 6]
    assert {study.final("").worker for study in studies} == {"cuda:0", "cuda:1"}


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        (RECORD, '{"kernels": 3}', "Capture the program again"),
        (RECORD, '{"version": 2}', "needs a newer ktui"),
        (PROGRESS, "{", "Delete it"),
    ],
)
def test_a_damaged_file_of_the_program_is_named(tmp_path, file, text, said):
    folder = write_program(tmp_path / "k", {"big": 1.0})
    (folder / file).write_text(text)
    done = ktui("run", folder, status=2)
    assert file in done.stderr and said in done.stderr
