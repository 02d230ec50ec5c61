"""Tables from people's own sweeps and from benchmark tools: a wrong, smaller or slower run never wins."""

import json

import pytest

import ktui
from ktui.core.errors import InputError
from ktui.core.study.revision_verdict import verdict
from ktui.devices.protocol import DeviceOptions
from ktui.devices.replay import open_device
from ktui.formats.load_problem import read_data_problem
from ktui.formats.recordings.detect import read_recordings
from tests.formats.recordings.test_other_tools import times


@pytest.fixture
def write(tmp_path):
    def write(content):
        (tmp_path / "runs").write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / "runs"

    return write


@pytest.fixture
def read(write):
    return lambda content, *knobs: read_recordings(write(content), knobs)


@pytest.mark.parametrize(
    "headings",
    [
        "rows/s,ms_per_call",
        "bytes_per_second,real_time",
        "std_ms,p50_ms",
        "time_ms_std,time_ms_mean",
        "baseline_ms,mine_ms",
        "total_time_ms,kernel_time_ms",
        "compile_time_s,time_millis",
        "speedup_vs_naive,Mine (ms)",
    ],
)
def test_the_kernels_time_is_told_from_other_measurements(read, headings):
    assert times(read(f"ops,{headings}\n1,7,2\n")[0]) == {(1,): 2}


@pytest.mark.parametrize("rate", ["Mine (GB/s)", "MBytes/sec", "items_per_second", "avg_gflops"])
def test_a_rate_is_no_time(read, rate):
    with pytest.raises(InputError, match=r"has the rate .* but no column of times"):
        read(f"R,S,{rate}\n1,3,9.5\n")


@pytest.mark.parametrize(
    ("heading", "good", "bad", "status"),
    [
        ("is_correct", "True", "False", "wrong"),
        ("verified", "1", "0", "wrong"),
        ("check", "PASS", "FAIL", "wrong"),
        ("exit_code", "0", "139", "launch_error"),
        ("error", "", "mismatch at 3", "wrong"),
    ],
)
def test_a_verdict_fails_a_row_that_has_a_time(read, heading, good, bad, status):
    (recording,) = read(f"B,{heading},time_ms\n1,{good},2\n2,{bad},1\n")
    assert (times(recording), recording.records[1].status) == ({(1,): 2, (2,): None}, status)


def test_knobs_that_resemble_verdicts_and_units(read):
    (recording,) = read("two_pass,pass,check,unit,error,time_ms\n0,fwd,0,alu,1e-6,2\n1,bwd,1,tensor,2e-6,1\n")
    assert times(recording) == {(0, "fwd", 0, "alu"): 2, (1, "bwd", 1, "tensor"): 1}
    assert times(read("valid,time_ms\n0,2\n1,1\n", "valid")[0]) == {(0,): 2, (1,): 1}
    assert "statuses in runs are numbers" in read("B,time_ms,status\n1,2,0\n2,1,1\n")[0].warnings[0]


def test_a_column_of_units(read):
    (recording,) = read("B,time,unit\n1,500,us\n2,2,ms\n")
    assert (times(recording), recording.warnings) == ({(1,): 0.5, (2,): 2}, [])


def test_results_with_a_blank_are_not_dropped_as_notes(read):
    with pytest.raises(InputError, match=r"Line 3 .* lacks a knob's value \(C\)"):
        read("B,C,time_ms\n1,1,5\n2,,4\n3,,3\n")


SWEEP = "N,B,time_ms\n128,1,2\n128,2,3\n4096,2,40\n4096,4,30\n"


def test_sizes_are_shapes(read):
    for knobs in ((), ("B",)):
        small, large = read(SWEEP, *knobs)
        assert (small.shape, large.shape, times(large)) == ({"N": 128}, {"N": 4096}, {(2,): 40, (4,): 30})
    assert read(SWEEP.replace("4096", "1e6"))[1].shape == {"N": 1000000}
    assert "the shape is N;" in read(SWEEP)[0].warnings[0]
    assert list(read(SWEEP, "N", "B")[0].knobs) == list(read(SWEEP.replace("4096", "64"))[0].knobs) == ["N", "B"]


def test_a_count_is_no_knob_where_sizes_tell_rows_apart(read):
    rows = "".join(f"{n},{b},1,{n + b}\n" for n in (512, 1024) for b in range(4))
    assert list(read("N,B,time_ms,cycles\n" + rows)[0].knobs) == ["B"]


def test_a_replay_has_the_times_of_its_shape(write):
    problem = read_data_problem(write(SWEEP))
    assert problem.knobs["B"] == [1, 2, 4] and "--shape chooses another: N=4096" in problem.warnings[-1]
    device = open_device(problem, "0", DeviceOptions())
    assert [device.load(None, None, {"B": 2}, {"N": n}, None).time(None).ms for n in (128, 4096)] == [3, 40]
    with pytest.raises(InputError, match=r"not recorded at N=5\. It has N=128; N=4096"):
        device.load(None, None, {"B": 2}, {"N": 5}, None)


def test_the_table_of_cutlasss_profiler(read):
    first, second = read(
        "Problem,Provider,Operation,Disposition,Status,n,h,cta_m,Bytes,Flops/Byte,Runtime,GFLOPs\n"
        "1,P,a,passed,success,8,56,64,100,5,2,7\n1,P,b,incorrect,success,8,56,32,100,5,1,9\n"
        "2,P,a,not_verified,success,8,28,64,50,4,0.5,7\n"
    )
    assert (first.shape, times(first)) == ({"n": 8, "h": 56}, {("P", "a", 64): 2, ("P", "b", 32): None})
    assert times(second) == {("P", "a", 64): 0.5} and len(first.warnings) == 1


def test_google_benchmark(read):
    heading = "Load Average: 1, 2\nname,iterations,real_time,cpu_time,time_unit,bytes_per_second,error_message\n"
    statistics = "f/T:1/8_mean,2,9,9,us,5,\nf/T:1/8_median,2,500,9,us,5,\nf/T:1/8_cv,2,0.1,0.1,,5,\n"
    runs = "f/T:1/8,70,1000,9,us,5,\nf/T:1/8,71,3e+06,9,ns,5,\n"
    (recording,) = read(heading + runs + statistics + "f/T:2/8/manual_time,,,,,,wrong sum\n")
    assert times(recording) == {("f", 1, 8): 2, ("f", 2, 8): None} and list(recording.knobs)[1:] == ["T", "arg2"]
    assert times(read(heading + statistics)[0]) == {("f", 1, 8): 0.5}
    run = {"name": "f/4", "run_name": "f/4", "iterations": 9, "real_time": 2, "cpu_time": 1, "time_unit": "s"}
    document = {"benchmarks": [run, run | {"name": "f/4_most", "aggregate_name": "most", "real_time": 7}]}
    assert times(read(document)[0]) == {("f", 4): 2000}


def test_hyperfine(read):
    heading = "command,mean,stddev,median,user,system,min,max"
    assert times(read(f"{heading},parameter_j\nrun 1,9,1,0.5,1,1,1,9,1\n")[0]) == {(1,): 500}
    run = dict.fromkeys(heading.split(","), 2) | {"times": [1, 3], "exit_codes": [0, 0]}
    (recording,) = read({"results": [run | {"command": "a"}, run | {"command": "b", "exit_codes": [0, 1]}]})
    assert (times(recording), recording.records[0].samples_ms) == ({("a",): 2000, ("b",): None}, [1000, 3000])


def test_kernel_tuners_stored_results(read):
    def entry(size, x, **objective):
        return {"device_name": "Some_GPU", "problem_size": size, "tunable_parameters": {"x": x}, **objective}

    file = {"version_number": "1.0", "kernel_name": "k", "objective": "time", "tunable_parameters": ["x"]}
    flat, square = read(file | {"data": [entry("64", 1, time=2), entry("8x4", 2, time=3)]})
    assert (flat.device, flat.shape, times(flat)) == ("Some GPU", {"size_x": 64}, {(1,): 2})
    assert square.shape == {"size_x": 8, "size_y": 4} and "only the best few" in square.warnings[0]
    with pytest.raises(InputError, match="holds only score"):
        read(file | {"objective": "score", "data": [entry("64", 1, score=2)]})


def test_a_study_of_several_recorded_shapes_tries_each_ones_schedules_and_notices_an_edit(tmp_path):
    path = tmp_path / "sweep.csv"
    path.write_text("N,B,time_ms\n512,1,2\n512,2,3\n4096,2,40\n4096,4,30\n")

    def tune():
        return ktui.tune(path, shape="N=4096", study=tmp_path / "study", strategy="exhaustive").state

    assert [(c.config["B"], c.median_ms) for c in tune().revision.trials] == [(2, 40), (4, 30)]
    path.write_text(path.read_text().replace("40\n", "20\n"))
    state = tune()
    assert (state.revision.number, state.best("N=4096").config, verdict(state.revision)) == (2, {"B": 2}, "kept")


def test_a_files_only_shape_stands_for_another_with_a_warning(tmp_path):
    (tmp_path / "one.csv").write_text("N,B,time_ms\n512,1,2\n512,2,3\n")
    study = ktui.tune(tmp_path / "one.csv", shape="N=64", strategy="exhaustive")
    assert "The times at N=64 were recorded at N=512." in study.winners()["warnings"]
