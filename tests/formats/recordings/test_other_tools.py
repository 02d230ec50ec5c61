"""Files laid out as other tools write them: units and objectives are read, and guesses are shown."""

import json

import pytest

from ktui.core.errors import InputError, did_you_mean
from ktui.formats.recordings.detect import read_recordings
from tests.support import ktui

KTT = "Kernel name,Computation duration (us),Global size,Local size,WG,UNROLL,{},warps_eligible,Registers count\n"
NVBENCH = """\
Benchmark,Device,Device Name,T,Items (pow2),Items,Skipped,Reads,Samples,CPU Time (sec),Noise,GPU Time (sec),Noise,Lanes
scan,0,Some GPU,F32,2^2,4,No,16,70,0.009,2.5,0.002,0.1,
scan,0,Some GPU,F32,2^3,8,Yes,,,,,,,
scan,0,Some GPU,F32,2^4,16,No,64,71,0.003,2.1,0.001,0.2,
"""


@pytest.fixture
def read(tmp_path):
    def read(content, knobs=(), all=False):
        (path := tmp_path / "runs").write_text(content if isinstance(content, str) else json.dumps(content))
        return read_recordings(path, knobs) if all else read_recordings(path, knobs)[0]

    return read


def times(recording):
    return {tuple(record.config.values()): record.time_ms for record in recording.records}


def t4(name, unit, runtimes=(40,), **top):
    measured = {"objectives": [name], "measurements": [{"name": name, "value": 40, "unit": unit}]}
    results = [
        {"configuration": {"WG": "16"}, "invalidity": "runtime", "times": {"compilation": 3000}},
        {"configuration": {"WG": "32"}, "times": {"runtimes": list(runtimes)}, **measured},
    ]
    return {"results": results, **top}


def test_the_unit_of_a_t4_objective_holds_for_the_whole_file(read):
    recording = read(t4("KernelDuration", "Microseconds"))
    assert (times(recording), recording.warnings) == ({(16,): None, (32,): 0.04}, [])
    assert (recording.records[0].compile_ms, recording.records[1].samples_ms) == (3, [0.04])
    assert "names no unit" in read(t4("time", "")).warnings[0]


def test_another_objective_is_named(read):
    assert "objective of runs is energy" in read(t4("energy", "J", metadata={"timeunit": "ms"})).warnings[0]
    with pytest.raises(InputError, match=r"objective of .* is energy, and it has no times"):
        read(t4("energy", "J", runtimes=()))
    cache = {"1": {"x": 1, "time": 2, "GB/s": 7}, "2": {"x": 2, "GB/s": "CompilationFailedConfig"}}
    recording = read({"tune_params_keys": ["x"], "objective": "GB/s", "cache": cache})
    assert "objective of runs is GB/s" in recording.warnings[0] and recording.records[1].status == "compile_error"


@pytest.mark.parametrize("mark", [1e20, 3.4028235e38, 2**64 - 1, 1.7976931348623157e308])
def test_a_huge_time_marks_a_failure(read, mark):
    cache = {"1": {"x": 1, "time": 2}, "2": {"x": 2, "time": mark}}
    assert times(read({"tune_params_keys": ["x"], "cache": cache})) == {(1,): 2, (2,): None}
    assert times(read(f"x,time_ns\n1,2000000\n2,{mark}\n")) == {(1,): 2, (2,): None}


@pytest.mark.parametrize(
    "headings", ["Run1 (us),Run2 (us),Run3 (us)", "t1_us,t2_us,t3_us", "rep 1 us,rep 2 us,rep 3 us"]
)
def test_numbered_columns_are_samples(read, headings):
    recording = read(f"T1,T2,{headings}\n1,1,1000,9000,8000\n1,2,3000,,5000\n2,2,1000,crash,1000\n")
    assert times(recording) == {(1, 1): 8, (1, 2): 4, (2, 2): None}
    assert [record.samples_ms for record in recording.records] == [[1, 9, 8], [3, 5], []]


def test_a_summary_beside_samples_is_the_time(read):
    (record,) = read("B,run1_ms,run2_ms,run3_ms,mean_ms\n1,1,2,6,3\n").records
    assert (record.time_ms, record.samples_ms) == (3, [1, 2, 6])


@pytest.mark.parametrize("counter", ["dram_write_transactions", "smsp__inst_executed.sum"])
def test_ktts_table(read, counter):
    recording = read(KTT.format(counter) + "k,500,64,8,8,1,7,1,24\nk,250,32,8,8,2,7,2,24\n")
    assert times(recording) == {(8, 1): 0.5, (8, 2): 0.25}
    assert "knobs are taken to be WG, UNROLL;" in recording.warnings[0] and counter in recording.warnings[0]


def test_nvbenchs_table(read):
    recording = read(NVBENCH)
    assert (recording.device, times(recording)) == ("Some GPU", {("scan", "F32", 4): 2, ("scan", "F32", 16): 1})


def test_knobs_that_only_some_variants_have(read):
    recording = read("kind,A,B,time_ms\nrows,1,,4\nrows,2,,3\ncols,,1,2\n")
    assert times(recording) == {("rows", 1, "none"): 4, ("rows", 2, "none"): 3, ("cols", "none", 1): 2}
    assert "leave A, B blank" in recording.warnings[0]
    with pytest.raises(InputError, match=r"Line 2 .* lacks a knob's value \(B\)"):
        read("A,B,C,time_ms\n1,,2,4\n2,3,,3\n")


def test_whole_numbers_after_the_time_are_measurements_unless_they_tell_rows_apart(read):
    rows = [f"{n},{n + 1},{1000 + 7 * n}\n" for n in range(8)]
    assert list(read("B,time_ms,cycles\n" + "".join(rows)).knobs) == ["B"]
    assert list(read("B,time_ms,seed\n" + "".join("1" + row[1:] for row in rows)).knobs) == ["B", "seed"]


def test_the_guess_can_be_overridden(tmp_path):
    (table := tmp_path / "runs.csv").write_text("Block size,occupancy,bank,time_ms\n8,1,5,2\n8,2,6,1\n16,1,5,3\n")
    assert "ignored: occupancy" in ktui("space", table).stderr
    assert "Did you mean occupancy?" in ktui("space", table, "--knobs", "ocupancy", status=2).stderr
    done = ktui("run", table, "--knobs", "Block size, occupancy", "--study", tmp_path / "study")
    assert "Block_size=8 occupancy=2\n" in done.stdout and "taken to be" not in done.stderr
    assert "Block_size=8 occupancy=2\n" in ktui("run", tmp_path / "study").stdout


def test_what_tune_kernel_returns(read):
    results = [
        {"x": 1, "time": 2.5, "times": [2, 3], "benchmark_time": 9, "timestamp": "Monday", "score": 0.4},
        {"x": 2, "__error__": "CompilationFailedConfig", "benchmark_time": 0, "timestamp": "Monday"},
        {"x": 3, "time": "RuntimeFailedConfig", "benchmark_time": 0, "timestamp": "Monday"},
    ]
    recording = read([results, {"device_name": "Some GPU", "problem_size": [8, 4]}])
    assert [record.status for record in recording.records] == ["ok", "compile_error", "launch_error"]
    assert (recording.device, recording.shape) == ("Some GPU", {"size_x": 8, "size_y": 4})
    assert (recording.knobs, recording.records[0].samples_ms) == ({"x": [1, 2, 3]}, [2, 3])
    assert read(results).records == recording.records and "no unit" not in " ".join(read(results).warnings)
    assert times(read([{"config": {"a": 1, "b": "nt"}, "latency_us": 500}])) == {(1, "nt"): 0.5}


def test_cltunes_kernels_stay_apart(read):
    results = [
        {"kernel": "Slow", "time": 2, "parameters": {"W": 1}},
        {"kernel": "Fast", "time": 1, "parameters": {"V": 4}},
    ]
    slow, fast = read({"arg_m": "64", "arg_alpha": "2.00", "device": "Some GPU", "results": results}, all=True)
    assert (slow.name, slow.shape, times(slow), times(fast)) == ("Slow", {"arg_m": 64}, {(1,): 2}, {(4,): 1})


def test_names_that_are_equally_close_are_all_offered():
    assert did_you_mean("KO", ["K0", "K1", "BLOCK", "K2"]) == "Did you mean K0, K1 or K2?"
    assert did_you_mean("BLOK", ["K0", "BLOCK", "BLOCKS"]) == "Did you mean BLOCK?"
