"""A program under Triton's interpreter, from `ktui -- python app.py` to `ktui apply`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import ktui
from ktui.bench.loading.problem_source import read_problem
from ktui.capture.recording.store import Store
from ktui.capture.recording.tally import Entry, Tally
from ktui.capture.writing.folder import write_problems
from ktui.formats.edits import changed_files
from ktui.formats.export import export
from tests import support

PROGRAMS = Path(__file__).with_name("programs")
QUICK = ("--samples=3", "--final-samples=3", "--finalists=2", "--strategy=random")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_capture_tune_steer_apply_and_edit(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    app, kernels = Path(shutil.copy(PROGRAMS / "app.py", project)), tmp_path / "kernels"
    monkeypatch.chdir(project)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    before, program = contents(project), ("--", sys.executable, "app.py")

    tuned = support.ktui("-o", kernels, "--trials=6", *QUICK, *program, 300, 300, 1500)
    assert contents(project) == before
    in_table = re.findall(r"^(\w+) +\d+% .* trials$", tuned.stdout, re.MULTILINE)
    assert in_table == re.findall(r"\d%  (\w+)", tuned.stderr)
    scale, accumulate = (ktui.Study(kernels / f"{name}.py") for name in ("scale", "accumulate"))
    shapes = scale.state.revision.problem.shapes
    assert [(shape.fields["n"], shape.weight) for shape in shapes] == [(300, 2), (1500, 1)]
    assert json.loads(export(accumulate.state))["winners"][0]["best_known"]["config"]["BLOCK"] in (
        32,
        64,
    )
    assert all(trial.ok for study in (scale, accumulate) for trial in study.state.revision.trials)
    assert all(trial.config["BLOCK"] <= 100 for trial in accumulate.state.revision.trials)

    # Triton's stand-in timer would pick each list's first config: 64 and 32.
    support.ktui("exclude", scale.folder, "BLOCK != 128")
    support.ktui("exclude", accumulate.folder, "BLOCK != 64")
    applied = support.ktui("apply", kernels, *program, 300, 300, 1500)
    assert applied.stdout.splitlines() == tuned.stdout.splitlines()[:1]
    assert applied.stderr.count("scale {'BLOCK': 128} accumulate {'BLOCK': 64}") == 3
    scale.refresh()
    assert 'triton.Config({"BLOCK": 128}, num_warps=' in export(scale.state, "triton")
    assert {
        size: config["BLOCK"] for size, config in json.loads(export(scale.state, "vllm")).items()
    } == {
        "300": 128,
        "1500": 128,
    }

    app.write_text(app.read_text().replace("tl.constexpr(2.0)", "tl.constexpr(3.0)"))
    assert changed_files(scale.state.revision.problem) == [str(app)]
    edited = support.ktui("apply", scale.folder, accumulate.folder, *program, 1000, 1000).stderr
    assert edited.count("the winners of scale are not applied: it has been edited") == 1
    assert "scale {'BLOCK': 64} accumulate {'BLOCK': 64}" in edited
    assert (
        "starting revision 2"
        in support.ktui("run", kernels / "scale.py", "--trials=2", *QUICK).stderr
    )


@pytest.mark.slow
def test_questions_about_the_gpu_are_answered_for_the_one_that_is_compiled_for(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    assert (
        "captured 1 kernel"
        in support.ktui(
            "capture", "-o", tmp_path, "--", sys.executable, PROGRAMS / "asking.py"
        ).stderr
    )
    report = support.ktui(
        "check", tmp_path / "persistent.py", "--arch=sm_86", "--schedules=2", "--json"
    )
    assert {
        each["config"]["BLOCK"]: each["status"] for each in json.loads(report.stdout)["schedules"]
    } == {
        64: "ok",
        128: "pruned",
    }


def test_kernels_are_ranked_by_their_time_in_all_calls(tmp_path):
    tally = Tally(tmp_path, pytest.fail)
    for name, calls, seconds in (("slow", 2, 5.0), ("frequent", 30, 1.0)):
        entry = tally.add(name, Entry(name, "jit"))
        for _ in range(calls):
            call = tally.count(entry)
            tally.add_time(entry, call, seconds if call > 1 else 1000.0)  # The first call compiles.
    ranked = [
        (seen.name, seen.calls, seen.share) for seen in write_problems(Store(tmp_path), tmp_path)
    ]
    assert ranked == [("frequent", 30, 0.75), ("slow", 2, 0.25)]


@pytest.fixture(scope="module", params=["newest", "3.6"])
def awkward(request, tmp_path_factory):
    folder, environment = tmp_path_factory.mktemp("awkward"), os.environ | {"TRITON_INTERPRET": "1"}
    if request.param == "3.6":
        support.need(
            old := os.environ.get("KTUI_OLD_TRITON"),
            "needs $KTUI_OLD_TRITON, a folder with Triton 3.6",
        )
        environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [old, os.environ.get("PYTHONPATH")])
        )
    for name in ("awkward.py", "helpers.py"):
        shutil.copy(PROGRAMS / name, folder)

    def python(*words):
        command = [sys.executable, *map(str, words)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    done = python(
        "-m", "ktui", "capture", "-o", "kernels", "--json", "--", sys.executable, "awkward.py"
    )
    seen = {kernel["name"]: kernel for kernel in json.loads(done.stdout)["kernels"]}
    return SimpleNamespace(folder=folder / "kernels", python=python, seen=seen, output=done.stderr)


@pytest.mark.slow
def test_the_output_is_that_of_tritons_own_autotuning(awkward):
    assert awkward.output == awkward.python("awkward.py").stdout


@pytest.mark.slow
def test_every_capture_replays_with_other_schedules(awkward):
    report = json.loads(awkward.python(PROGRAMS / "replay_all.py", "kernels").stdout)
    assert (
        report.pop("unmasked")
        == report.pop("lone")
        == ["ok", "pruned: the author's early_config_prune rules it out"]
    )
    assert [outcome[:11] for outcome in report.pop("by_tile")] == ["ok", "wrong: sums"]
    assert [outcome[:8] for outcome in report.pop("moded")] == ["ok", "wrong: y"]
    assert report.pop("whole_row") == [
        "ok",
        "pruned: the author's tl.static_assert(BLOCK < 128) rules it out",
    ]
    # By its warps.
    assert report.pop("rewritten") == ["ok", "pruned: the author's early_config_prune rules it out"]
    assert report == {name: ["ok"] for name in ("copy", "reduce", "split", "described", "plain")}


def test_what_cannot_be_tuned_is_listed_with_the_reason(awkward):
    untunable = {name for name, kernel in awkward.seen.items() if not kernel["problem"]}
    assert untunable == {"addresses", "homemade"}
    assert "Its autotuner, Homemade, does not derive" in awkward.seen["homemade"]["notes"][0]
    assert awkward.seen["addresses"]["why_not"] == "loads addresses"
    assert awkward.seen["plain"]["plain"] and not awkward.seen["moded"]["plain"]
    assert "loads addresses" in awkward.seen["addresses"]["notes"][0]
    assert awkward.seen["whole_row"]["shapes"][0]["weight"] == 2
    assert awkward.seen["moded"]["shapes"] == [{"n": 40, "dtype": "float32", "weight": 6}]
    assert "One key has more than 4 sets of constants" in awkward.seen["moded"]["notes"][0]


def test_spaces_are_widened_only_where_that_is_safe(awkward, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    knobs = {path.stem: read_problem(path)[0].knobs for path in awkward.folder.glob("*.py")}
    assert (knobs["split"]["BLOCK"], knobs["split"]["SPLIT"]) == ([8, 16, 32, 64], [1, 2])
    assert (knobs["unmasked"]["BLOCK"], knobs["whole_row"]["BLOCK"]) == ([8, 16, 32], [64, 128])
    assert knobs["rewritten"]["BLOCK"] == [1, 8, 16]


def test_an_output_with_a_slot_for_each_tile_keeps_the_authors_tiles(awkward, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    assert read_problem(awkward.folder / "by_tile.py")[0].knobs["BLOCK"] == [16, 32]


@pytest.mark.slow
def test_only_a_hook_that_its_module_names_is_exported_by_name(awkward):
    code = (
        "import ktui, sys; print(*(name for _, name in "
        "ktui.Captured(sys.argv[1]).describe().hooks))"
    )
    assert awkward.python("-c", code, "kernels/split.inputs").stdout.split() == ["PRE_HOOK"]
    assert (
        awkward.python("-c", code, "kernels/described.inputs").stdout.split() == ["set_tiles"] * 2
    )


def test_a_shape_in_bfloat16_does_not_loosen_the_tolerance_of_one_in_float32(awkward, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    assert read_problem(awkward.folder / "copy.py")[0].rtol == {"float32": 1e-3, "bfloat16": 2e-2}


def test_inputs_are_as_they_were_before_the_launch(awkward, monkeypatch):
    import numpy as np
    import torch

    monkeypatch.setenv("TRITON_INTERPRET", "0")
    copy, reduce = (read_problem(awkward.folder / f"{name}.py")[0] for name in ("copy", "reduce"))
    given = {
        shape.fields["weight_"]: copy.args(np.random.default_rng(0), **shape.fields)
        for shape in copy.sizes
    }
    torch.manual_seed(0)
    table, strided = torch.rand(40, 3).numpy(), torch.rand(50, 3).numpy()[1:, 1]
    interleaved = given["interleaved"]["y"].array.reshape(40, 3)
    assert np.array_equal(interleaved[:, ::2], table[:, ::2])
    assert not set(interleaved.ravel()) & set(table[:, 1]), (
        "the column between the two views is not saved"
    )
    assert np.array_equal(given["strided"]["x"].view, strided) and given["strided"][
        "x"
    ].view.strides == (12,)
    assert given["aliased"]["x"] == ktui.Alias("y")
    assert [given[case]["x"].dtype.name for case in ("bfloat16", "float8")] == [
        "bfloat16",
        "float8_e5m2",
    ]
    fresh = copy.args(np.random.default_rng(1), **copy.sizes[0].fields)["x"].view
    assert (fresh < strided).all() and (fresh > 0.7 * strided).all()
    # By reset_to_zero.
    assert reduce.args(np.random.default_rng(0), **reduce.sizes[0].fields)["total"].array == 0
    with pytest.raises(ktui.InputError, match="did not launch reduce with n=7"):
        reduce.args(np.random.default_rng(0), n=7, dtype="float32")


def test_applying_from_inside_a_program(awkward):
    awkward.python(PROGRAMS / "applying.py")


def test_applying_to_plain_launches(awkward):
    awkward.python(PROGRAMS / "plain.py")
