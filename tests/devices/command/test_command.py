"""ktui.Command, with real builds and programs. Each program prints made-up times, so the right winner is known."""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import ktui
from ktui.core.problem.command import filled
from ktui.devices import compile_cache
from ktui.devices.command.child import Ended
from ktui.devices.command.output import samples_of
from ktui.devices.command.sources import read_program
from ktui.devices.protocol import KernelFailure
from tests import fake_gpu
from tests.support import ROOT, need
from tests.support import ktui as cli

BENCH = '#include <stdio.h>\nint main(void) { printf("time=%d\\nPASSED\\n", COST * TILE); }\n'
MAKEFILE = "OUT = .\n$(OUT)/bench: bench.c\n\tcc -DTILE=$(TILE) bench.c -o $@\n"
QUICK = ["--samples", 3, "--final-samples", 4]


def project(folder, space=None, more="", **command):
    (folder / "bench.c").write_text(BENCH.replace("COST", "10"))
    (folder / "Makefile").write_text(MAKEFILE)
    command = {"time": r"time=(\S+)", "passed": "PASSED", "sources": ["*.c", "Makefile"]} | command
    text = f"import ktui\nproblem = ktui.Problem(ktui.Command(**{command!r}), {space or {'TILE': [3, 1, 2]}!r}, {more})"
    (folder / "p.py").write_text(text)
    return folder / "p.py"


def trials(problem, knob="TILE"):
    return {row[knob]: row for row in csv.DictReader(cli("export", problem, "--format", "csv").stdout.splitlines())}


def winners(problem):
    return json.loads(cli("export", problem).stdout)


def test_without_out_each_schedule_is_still_timed_on_its_own_build(tmp_path, monkeypatch):
    # Make would find the first schedule's program up to date for all the others.
    monkeypatch.setenv("MAKEFLAGS", "s -- ARGS=1")  # As under `make -s run ARGS=1`.
    problem = project(tmp_path, build="make -s TILE={TILE}", run="./bench")
    cli("run", problem, *QUICK, "--device", "0,1")
    rows = trials(problem)
    assert {tile: (row["median_ms"], row["p95_ms"]) for tile, row in rows.items()} == {
        t: (f"{t}0.0",) * 2 for t in "123"
    }
    (winner,) = winners(problem)["winners"]
    assert (winner["config"], winner["median_ms"], winner["verified"]) == ({"TILE": 1}, 10, "command")
    assert "Its own check passed" in cli("check", problem, "--run").stdout


@pytest.mark.slow
def test_a_build_with_no_knob_runs_once_and_again_when_its_command_changes(tmp_path):
    (tmp_path / "build.sh").write_text("echo >> builds; make -s TILE=$1")
    for tile in (2, 1):
        problem = project(tmp_path, {"X": [1, 2, 3]}, build=f"sh build.sh {tile}", run="./bench {X}")
        done = cli("run", problem, *QUICK, "--device", "0,1")
        assert tile == 1 or (tmp_path / "builds").read_text() == "\n"
    assert "Revision 2 is kept. Against revision 1: 2.00x" in done.stdout


def test_a_build_that_keeps_an_old_program_is_refused(tmp_path):
    build = "sh -c 'test -e bench || cc -DTILE={TILE} bench.c -o bench'"
    cli("run", problem := project(tmp_path, more="default={'TILE': 3}", build=build, run="./bench"), *QUICK)
    rows = trials(problem)
    assert rows["3"]["median_ms"] == "30.0" and all("changed no file" in rows[tile]["reason"] for tile in "12")


FAULTS = """\
case "$1" in
    hang) setsid sleep 600 & echo $! > hang.pid; echo waiting; wait;;
    silent) echo PASSED; exit;;
    child) setsid sleep 600 & echo $! > child.pid;;
    exit) echo Error: no licence >&2; echo Bye; exit 3;;
    wrong) echo time=1; echo NOT PASSED; exit;;
esac
echo time=5 PASSED
"""


@pytest.mark.slow
def test_each_fault_costs_one_trial_and_keeps_its_log(tmp_path):
    (tmp_path / "run.sh").write_text(FAULTS)
    (tmp_path / "build.sh").write_text("[ $1 != slow ] || { echo linking; sleep 600; }; [ $1 != bad ] || cc missing.c")
    space = {"MODE": ["slow", "hang", "silent", "child", "exit", "wrong", "bad", "fine"]}
    problem = project(tmp_path, space, build="sh build.sh {MODE} {out}", run="sh run.sh {MODE} {out}")
    study = ktui.tune(problem, strategy="exhaustive", samples=3, final_samples=5, timeout=2, compile_timeout=3)
    found = {c.config["MODE"]: (c.status, f"{c.reason} | {c.trial.log}") for c in study.state.revision.trials}
    expected = {
        "hang": ("timeout", "waiting"),
        "silent": ("launch_error", "printed no time"),
        "child": ("launch_error", "left sleep running"),
        "exit": ("crash", "exit status 3; it printed 'Error: no licence'"),
        "wrong": ("wrong", "did not print 'PASSED'"),
        "bad": ("compile_error", "missing.c: No such file"),
        "slow": ("compile_error", "linking"),
        "fine": ("ok", ""),
    }
    assert {mode: (status, expected[mode][1] in text) for mode, (status, text) in found.items()} == {
        mode: (status, True) for mode, (status, _) in expected.items()
    }, found
    for name in ("hang.pid", "child.pid"):
        assert not Path("/proc", (tmp_path / name).read_text().strip()).exists()


def test_a_value_is_one_word_whatever_it_holds(tmp_path):
    values = ["a b", "; touch injected", "$(touch injected)", "'\"", "{N}", "", "*"]
    script = "import json, os, sys; print(json.dumps([os.environ['V'], *sys.argv[1:]]), file=open('seen', 'a'))"
    (tmp_path / "see.py").write_text(script)
    run = f"V={{V}} {sys.executable} -S see.py {{V}} --n={{N}}"
    problem = project(tmp_path, {"V": values}, "shapes={'N': 4}", run=run, time=None, passed=None)
    cli("run", problem, "--samples", 1, "--finalists", 1, "--final-samples", 2)
    seen = {tuple(json.loads(line)) for line in (tmp_path / "seen").read_text().splitlines()}
    assert seen == {(value, value, "--n=4") for value in values} and not (tmp_path / "injected").exists()
    assert winners(problem)["winners"][0]["verified"] == "none"


@pytest.mark.slow
def test_an_edit_is_a_revision_that_races_the_earlier_build(tmp_path):
    problem = project(tmp_path, build="make -s TILE={TILE} OUT={out}", run="{out}/bench")
    assert "TILE=1\n  10.00 ms" in cli("run", problem, *QUICK).stdout and not (tmp_path / "bench").exists()
    (tmp_path / "bench.c").write_text(BENCH.replace("COST", "5"))
    assert "source has changed" in winners(problem)["warnings"][0]
    assert "Revision 2 is kept. Against revision 1: 2.00x" in cli("run", problem).stdout
    assert ktui.Study(problem).state.revision.judged.interleaved

    # Once the cache has dropped a build, the folder's sources cannot stand in for its own.
    builds = [path.parent.parent for path in compile_cache.cache_folder().glob("*/out/bench")]
    for entry in builds:
        os.utime(entry, (0, 0))
    (tmp_path / "bench.c").write_text(BENCH.replace("COST", "20"))
    cli("check", problem, env=os.environ | {"KTUI_CACHE_MB": "0"})
    assert len(builds) >= 6 and not any(entry.exists() for entry in builds)
    assert "Revision 3 is reverted. Against revision 2: 0.25x" in cli("run", problem).stdout
    assert not ktui.Study(problem).state.revision.judged.interleaved


def test_an_edit_during_the_search_stops_it(tmp_path):
    build = ["make -s TILE={TILE} OUT={out}", "sh -c 'echo >> bench.c'"]
    done = cli("run", project(tmp_path, build=build, run="{out}/bench"), status=2)
    assert "bench.c changed during the search" in done.stderr


def test_each_device_is_the_only_one_that_its_runs_see(tmp_path, monkeypatch):
    for name, value in (fake_gpu.environment() | {"FAKE_GPU_DEVICES": "3", "CUDA_VISIBLE_DEVICES": "2,1"}).items():
        monkeypatch.setenv(name, value)
    # Neither run ends until both devices are in use.
    wait = "touch on$CUDA_VISIBLE_DEVICES; until [ -e on1 -a -e on2 ]; do sleep 0.05; done; echo time={TILE} PASSED"
    (problem := project(tmp_path, run=f"sh -c '{wait}'", device="gpu"))
    cli("run", problem, *QUICK, "--device", "all", "--timeout", "60s")
    assert sorted(path.name for path in tmp_path.glob("on*")) == ["on1", "on2"]
    assert winners(problem)["timing_source"] == "emulated"


def test_the_cmake_example(tmp_path):
    need(shutil.which("cmake"), "needs cmake")
    options = ["--study", tmp_path / "study", "--trials", 2, "--shape", "N=200", *QUICK]
    assert "2 trials" in (done := cli("run", ROOT / "examples/stencil_cmake.py", *options)).stdout
    assert "Winner at N=200" in done.stdout and "failed" not in done.stdout and "Warning" not in done.stdout


@pytest.mark.parametrize(
    ("time", "output", "expected"),
    [
        (r"t=([\d.]+)", "t=2\nt=1.5e-03\ntook t=4.", [2, 0.0015, 4]),
        (r"^(?P<unit>\w+) (\S+)$", "us 1,500.0\ns 1D-3", [1.5, 1]),
        (r"(fast|slow): (?P<time>\d+)", "fast: 3", [3]),
        (r"([\d.]+) ms", "1.5e-03 ms", [0.0015]),
        (r"t=\s*([\d.]+)", "t= 1.25D-03\nt=1.25E-0003\nt=2e-05s", [0.00125, 0.00125, 0.02]),
        (r"t.*(\d) ", "t 12.5 \nt....125 ", [12.5, 125]),
        (r"took ([\d.]+)", "took 950.5µs\ntook 1.5s\ntook 2 (seconds)\ntook 3 s=4", [0.9505, 1500, 2000, 3]),
        (r"took (\S+)", "took 950µs", [0.95]),
        (r"took ([\d.]+)", "took 1m2.5s\ntook 59.5s", [62500, 59500]),
        (r"([\d.]+)s", "real\t0m0.250s\n1h0m1s", [250, 3601000]),
        (r"([\d.]+) ns/iter", "bench: 1,250 ns/iter\nbench: 2,000.50 ns/iter", [0.00125, 0.0020005]),
        (r"([\d,]+) ns", "2,000.50 ns", [0.0020005]),
        (r"^\d+,([\d.]+)", "64,128.5", [128.5]),
        (r"([\d.]+)$", "8,64,2.5", [2.5]),
        (r"([\d.]+)$", "64,128.5", "'64,128.5', which is not a plain number"),
        (r"t=([\d.]+)", "t=1,5 ms", "decimal comma"),
        (r"([\d.]+) ms", "t=-1 ms", "the time -1"),
        (r"t=(\S+)", "t=1,5", "not a plain number"),
        (r"t=(\S+)", "t=0.000", "more digits"),
        (r"t=(\S+)", "t=nan", "not a plain number"),
        (r"(\d+) (?P<unit>\w+)", "3 cycles", "'cycles', which is not"),
    ],
)
def test_times_are_read_whole_or_not_at_all(time, output, expected):
    arguments = Ended(0, output), ktui.Command("bench", time=time), 1
    if isinstance(expected, list):
        assert samples_of(*arguments) == pytest.approx(expected)
    else:
        with pytest.raises(KernelFailure, match=expected):
            samples_of(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"build": "cmake . && make"}, "has a &&, but no shell"),
        ({"run": "./bench > log"}, "has a >"),
        ({"run": "./bench 'open"}, "no closing quotation"),
        ({"run": ["./bench", "4"]}, "one string"),
        ({"run": " "}, "is empty"),
        ({"time": "(a)(b)"}, "several groups"),
        ({"time": "(a"}, "not a valid regular expression"),
        ({"unit": "cycles"}, "not one of time"),
    ],
)
def test_a_bad_command_is_refused(options, message):
    with pytest.raises(ktui.InputError, match=message):
        ktui.Command(**{"run": "./bench"} | options)


def test_what_a_revision_depends_on_and_what_it_may_miss(tmp_path):
    def program(*texts, **options):
        return read_program(ktui.Problem(ktui.Command(*texts, **options), space={"T": [1]}, folder=tmp_path))

    (tmp_path / "target").mkdir()
    for name in ("k.F95", "target/CACHEDIR.TAG", "target/bench"):
        (tmp_path / name).write_text("MODULE k\n")
    assert list(program("./b", sources=".").files) == [str(tmp_path / "k.F95")]
    assert "no `sources`" in program("cargo run").warnings[0]
    assert ".mod files" in program("{out}/b", "fc k.F95 -o {out}/b").warnings[-1]
    assert not program("{out}/b", "fc -J{out} k.F95 -o {out}/b", sources="k.F95").warnings


def test_a_complaint_may_go_on_to_the_next_line():
    with pytest.raises(KernelFailure, match="panicked at here: odd tile"):
        samples_of(Ended(101, "panicked at here:\nodd tile\nnote"), ktui.Command("bench"), 1)


def test_mistakes_are_named_before_tuning(tmp_path):
    assert filled("sh -c 'a && ${TILE} {print}' {TILE}", {"TILE": True}) == ["sh", "-c", "a && ${TILE} {print}", "1"]
    warnings = cli("check", project(tmp_path, run="./bench {TILES}")).stdout
    assert "Did you mean TILE?" in warnings and "The knob TILE changes nothing" in warnings
    assert "Did you mean bench.c?" in cli("run", project(tmp_path, run="x", sources="bnch.c"), status=2).stderr
    with pytest.raises(ktui.InputError, match="needs `args`"):
        ktui.Problem(ktui.C("k.c", "k"), {"TILE": [1]})
